add_subdirectory(host)
add_subdirectory(engine)

add_library(podring_collective STATIC
  collective/all_gather.cc collective/all_reduce.cc collective/operands.cc collective/probe.cc
  collective/row_sum.cc collective/schedule.cc collective/shared_memory_port.cc
  collective/topology.cc
  collective/grpc/frame_codec.cc collective/grpc/port.cc collective/grpc/socket.cc
  collective/grpc/stream.cc collective/grpc/tls_connection.cc)
target_compile_options(podring_collective PRIVATE -fopenmp-simd)
target_link_libraries(podring_collective PUBLIC podring_host absl::cord
                                         PRIVATE absl::cleanup OpenSSL::SSL nghttp2::nghttp2)

# An executor's part in the protocol of training. It is free of the engine, and can be simulated.
add_library(podring_recovery STATIC
  recovery/group_member.cc recovery/plateau.cc recovery/step_log.cc recovery/training_loop.cc)
target_link_libraries(podring_recovery
                      PUBLIC podring_checkpoints podring_collective podring_sampler
                      PRIVATE podring_models)

add_library(podring_executor STATIC
  data_cache.cc driver_stream.cc executor.cc host_share.cc preparer.cc working_folder.cc
  training/batch_totals.cc training/compiled_model.cc training/evaluate.cc training/explain.cc
  training/mask_painter.cc training/moments.cc
  training/model_trainer.cc training/scorer.cc training/step_trace.cc training/tiling.cc 
  training/train_step.cc training/workspace.cc)
target_link_libraries(podring_executor PUBLIC podring_data podring_engine podring_recovery
                                              absl::synchronization
                                       PRIVATE podring_image_codec)
target_compile_options(podring_executor PRIVATE -fopenmp-simd)
target_compile_definitions(podring_executor PUBLIC PODRING_TORCH_VERSION="${Torch_VERSION}")

add_executable(podring-executor import_command.cc main.cc)
target_link_libraries(podring-executor PRIVATE podring_executor podring_import CLI11::CLI11)
podring_loads_torch(podring-executor)
