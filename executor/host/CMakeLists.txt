add_library(podring_host STATIC scheduling.cc)
target_link_libraries(podring_host PUBLIC podring_common)
