add_subdirectory(api)
podring_test(k8s_test SOURCES pod_group_test.cc pods_test.cc LIBRARIES podring_k8s)
