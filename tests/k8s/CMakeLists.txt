add_subdirectory(api)
podring_test(k8s_test SOURCES pods_test.cc LIBRARIES podring_k8s)
