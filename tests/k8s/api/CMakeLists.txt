podring_test(k8s_api_test SOURCES client_test.cc configuration_test.cc yaml_test.cc
                          LIBRARIES podring_k8s_api Threads::Threads)
