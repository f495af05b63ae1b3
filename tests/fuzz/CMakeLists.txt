add_library(podring_fuzz_readers STATIC readers.cc)
target_link_libraries(podring_fuzz_readers PUBLIC podring_data podring_models
                                                  Crc32c::crc32c ZLIB::ZLIB)

podring_test(fuzz_test SOURCES mutation_test.cc LIBRARIES podring_fuzz_readers)
target_compile_definitions(fuzz_test PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/models/fixtures"
                                             IMAGES="${PROJECT_SOURCE_DIR}/tests/photos/fixtures")

# Guided by coverage. Configure with Clang and -fsanitize=address,undefined,fuzzer-no-link.
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzz_readers readers.cc)
  target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzz_readers PRIVATE podring_fuzz_readers)
endif()
