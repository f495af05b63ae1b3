podring_test(driver_test SOURCES context_test.cc log_relay_test.cc
                                 recipe_test.cc settings_test.cc remote_files_test.cc
                         LIBRARIES podring_driver podring_coordinator podring_data podring_k8s
                                   podring_models)
add_dependencies(driver_test podring-executor)

podring_test(coordinator_test SOURCES coordination_test.cc coordinator_test.cc
                              LIBRARIES podring_coordinator OpenSSL::Crypto)
