add_library(podring_import STATIC
  convert.cc exported_program.cc lower.cc model_file.cc rewrite.cc tuned_ops.cc zip.cc)
target_link_libraries(podring_import PUBLIC podring_models
                                     PRIVATE LibArchive::LibArchive nlohmann_json::nlohmann_json)
