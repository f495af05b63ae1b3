add_subdirectory(host)
add_subdirectory(engine)

add_library(podring_ring STATIC ring/all_reduce.cc ring/grpc_link.cc ring/shared_memory_link.cc)
target_compile_options(podring_ring PRIVATE -fopenmp-simd)
target_link_libraries(podring_ring PUBLIC podring_common absl::time)

add_library(podring_executor STATIC
  driver_stream.cc evaluate.cc executor.cc explain.cc fit.cc preparer.cc probe.cc runner.cc
  scorer.cc targets.cc trainer.cc validator.cc working_folder.cc workspace.cc)
target_link_libraries(podring_executor PUBLIC podring_data podring_engine podring_ring
                                              absl::synchronization
                                       PRIVATE absl::crc32c)

add_executable(podring-executor import_command.cc main.cc)
target_link_libraries(podring-executor PRIVATE podring_executor podring_import CLI11::CLI11)
podring_loads_torch(podring-executor)
