podring_test(storage_test SOURCES storage_test.cc LIBRARIES podring_storage ZLIB::ZLIB)

# For the Python tests here.
add_executable(storage_probe probe.cc)
target_link_libraries(storage_probe PRIVATE podring_storage)
