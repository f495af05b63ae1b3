add_subdirectory(host)
add_subdirectory(engine)

add_library(podring_ring STATIC
  ring/all_reduce.cc ring/grpc/socket.cc ring/grpc/stream.cc ring/grpc/tls_connection.cc
  ring/grpc_link.cc ring/shared_memory_link.cc)
target_compile_options(podring_ring PRIVATE -fopenmp-simd)
target_link_libraries(podring_ring PUBLIC podring_common absl::cord
                                   PRIVATE absl::cleanup OpenSSL::SSL nghttp2::nghttp2)

# An executor's part in the protocol of training. It is free of the engine, and can be simulated.
add_library(podring_training STATIC training/course.cc training/member.cc training/step_log.cc)
target_link_libraries(podring_training PUBLIC podring_checkpoints podring_ring podring_sampler)

add_library(podring_executor STATIC
  batch_totals.cc data_cache.cc driver_stream.cc evaluate.cc executor.cc explain.cc model_learner.cc
  preparer.cc probe.cc runner.cc scorer.cc seat.cc step_trace.cc targets.cc trainer.cc
  working_folder.cc workspace.cc)
target_link_libraries(podring_executor PUBLIC podring_data podring_engine podring_training
                                              absl::synchronization)

add_executable(podring-executor import_command.cc main.cc)
target_link_libraries(podring-executor PRIVATE podring_executor podring_import CLI11::CLI11)
target_compile_definitions(podring-executor PRIVATE PODRING_TORCH_VERSION="${Torch_VERSION}")
podring_loads_torch(podring-executor)
