add_library(podring_common STATIC
  logging.cc tensor_type.cc
  os/limits.cc os/modules.cc os/open_files.cc os/parallel.cc os/spool.cc os/subprocess.cc
  rpc/bulk.cc rpc/credentials.cc rpc/rpc.cc)
target_include_directories(podring_common PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(podring_common PUBLIC PODRING_VERSION="${PROJECT_VERSION}")
target_link_libraries(podring_common PUBLIC podring_proto absl::absl_check absl::cord absl::status
                                            absl::statusor
                                            absl::status_macros absl::strings absl::time spdlog::spdlog
                                     PRIVATE Crc32c::crc32c OpenSSL::SSL absl::log_initialize
                                             nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
