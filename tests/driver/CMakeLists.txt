podring_test(driver_test
  SOURCES context_test.cc coordinator_test.cc remote_files_test.cc
  LIBRARIES podring::podring podring_data OpenSSL::Crypto)
add_dependencies(driver_test podring-executor)
