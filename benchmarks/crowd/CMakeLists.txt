add_executable(crowd_benchmark driver.cc executors.cc main.cc
                               ${PROJECT_SOURCE_DIR}/tests/simulation/toy_trainer.cc)
target_link_libraries(crowd_benchmark PRIVATE podring_bench_report podring_coordinator
                                              podring_recovery absl::cleanup)
