add_subdirectory(storage)
add_subdirectory(formats)

podring_test(data_test SOURCES dataset_test.cc files_test.cc sampler_test.cc
                       LIBRARIES podring_fetch Threads::Threads ZLIB::ZLIB)
