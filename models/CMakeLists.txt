add_subdirectory(import)

add_library(podring_models STATIC
  files/new_head.cc files/optimizer_state.cc files/pickle.cc files/safetensors.cc
  files/safetensors_format.cc
  files/saved_model.cc files/torch_weights.cc files/version1.cc files/zip.cc
  graph/batch_totals.cc graph/builder.cc graph/calls.cc graph/freeze.cc graph/index_inputs.cc
  graph/lookups.cc graph/model.cc graph/operations.cc graph/parameter_groups.cc graph/pass_size.cc
  graph/weights.cc
  metrics/scoring.cc metrics/summary.cc metrics/tally.cc
  zoo/tabular.cc zoo/tcn.cc zoo/zoo.cc)
target_link_libraries(podring_models PUBLIC podring_common absl::flat_hash_map
                                     PRIVATE absl::flat_hash_set Crc32c::crc32c LibArchive::LibArchive
                                             nlohmann_json::nlohmann_json)

add_library(podring_checkpoints STATIC files/checkpoint.cc files/checkpoint_folder.cc)
target_link_libraries(podring_checkpoints PUBLIC podring_storage PRIVATE Crc32c::crc32c)

add_library(podring_output_folder STATIC files/output_folder.cc files/trained_model.cc)
target_link_libraries(podring_output_folder PUBLIC podring_storage
                                            PRIVATE podring_checkpoints podring_models
                                                    absl::cleanup Crc32c::crc32c)

add_subdirectory(export)
