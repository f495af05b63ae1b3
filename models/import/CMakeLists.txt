add_library(podring_import STATIC
  convert.cc cuts.cc exported_program.cc loss_calls.cc model_file.cc rewrite.cc split_means.cc
  whole_batch.cc)
target_link_libraries(podring_import PUBLIC podring_models
                                     PRIVATE absl::absl_check nlohmann_json::nlohmann_json)
