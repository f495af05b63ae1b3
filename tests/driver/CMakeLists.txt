podring_test(driver_test
  SOURCES context_test.cc coordination_test.cc coordinator_test.cc recipe_test.cc
          remote_files_test.cc
  LIBRARIES podring::podring podring_coordination podring_data podring_k8s podring_models OpenSSL::Crypto)
add_dependencies(driver_test podring-executor)
