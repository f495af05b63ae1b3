add_executable(podring-example train_lenet.cc)
target_link_libraries(podring-example PRIVATE podring::podring absl::status_macros)
