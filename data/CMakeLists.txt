add_library(podring_data STATIC byte_stream.cc dataset.cc files.cc idx_file.cc idx_folder.cc
                                labels.cc sampler.cc)
target_link_libraries(podring_data PUBLIC podring_common PRIVATE ZLIB::ZLIB)
