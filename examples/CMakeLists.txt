add_executable(podring-example train_lenet.cc)
target_link_libraries(podring-example PRIVATE podring::podring absl::status_macros)

add_executable(podring-network-example custom_network.cc)
target_link_libraries(podring-network-example PRIVATE podring::podring absl::status_macros)

add_executable(podring-installed-example installed/main.cc)
target_link_libraries(podring-installed-example PRIVATE podring::podring)
