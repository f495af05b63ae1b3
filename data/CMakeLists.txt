add_subdirectory(storage)
add_subdirectory(formats)

add_library(podring_data STATIC byte_stream.cc dataset.cc files.cc idx_file.cc idx_folder.cc
                                labels.cc output_folder.cc sampler.cc)
target_link_libraries(podring_data PUBLIC podring_common ZLIB::ZLIB PRIVATE absl::cleanup)

# Apart, so that executors do not load libcurl.
add_library(podring_fetch STATIC download.cc fetch.cc)
target_link_libraries(podring_fetch PUBLIC podring_data PRIVATE CURL::libcurl OpenSSL::Crypto)
