add_subdirectory(storage)
add_subdirectory(formats)

podring_test(data_test SOURCES feed_test.cc files_test.cc idx_dataset_test.cc sampler_test.cc
                       LIBRARIES podring_fetch Threads::Threads ZLIB::ZLIB)
