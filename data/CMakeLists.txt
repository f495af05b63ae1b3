add_library(podring_data STATIC sampler.cc)
target_link_libraries(podring_data PUBLIC podring_common)
