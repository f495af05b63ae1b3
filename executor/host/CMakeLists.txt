add_library(podring_host STATIC affinity.cc limits.cc)
target_link_libraries(podring_host PUBLIC podring_common)
