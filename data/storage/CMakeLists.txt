add_library(podring_storage STATIC byte_stream.cc local.cc posix.cc storage.cc uri.cc)
target_link_libraries(podring_storage PUBLIC podring_common
                                      PRIVATE absl::cleanup Threads::Threads ZLIB::ZLIB)
