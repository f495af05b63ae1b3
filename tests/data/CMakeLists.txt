add_subdirectory(formats)

podring_test(data_test
  SOURCES batch_test.cc checkpoint_test.cc checksums_test.cc download_test.cc feed_test.cc
          idx_dataset_test.cc load_test.cc sampler_test.cc
  LIBRARIES podring_checkpoints podring_fetch absl::crc32c Crc32c::crc32c PNG::PNG
            Threads::Threads ZLIB::ZLIB)

add_executable(batch_probe batch_probe.cc)
target_compile_options(batch_probe PRIVATE -O0)
target_link_libraries(batch_probe PRIVATE podring_data)
