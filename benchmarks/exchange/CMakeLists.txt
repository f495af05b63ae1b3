add_library(exchange_rendezvous STATIC rendezvous.cc)
target_link_libraries(exchange_rendezvous PUBLIC podring_common CLI11::CLI11
                                          PRIVATE nlohmann_json::nlohmann_json)

add_executable(swap_rank grpc_library.cc swap.cc swap_rank.cc tls_socket.cc)
target_link_libraries(swap_rank PRIVATE exchange_rendezvous OpenSSL::SSL)

add_executable(delay_switch switch.cc)
target_link_libraries(delay_switch PRIVATE absl::absl_check absl::strings CLI11::CLI11)

add_executable(all_reduce_rank all_reduce_rank.cc)
target_link_libraries(all_reduce_rank PRIVATE exchange_rendezvous podring_collective)

add_executable(count_traffic count_traffic.cc)
target_link_libraries(count_traffic PRIVATE podring_collective CLI11::CLI11
                                            nlohmann_json::nlohmann_json)
