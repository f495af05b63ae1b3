add_subdirectory(import)

add_library(podring_models STATIC
  batch_totals.cc graph_builder.cc model.cc operations.cc parameter_groups.cc program.cc
  safetensors.cc safetensors_format.cc saved_model.cc shapes.cc weights.cc zoo.cc)
target_link_libraries(podring_models PUBLIC podring_common
                                     PRIVATE absl::flat_hash_set Crc32c::crc32c
                                             nlohmann_json::nlohmann_json)

add_subdirectory(onnx)
