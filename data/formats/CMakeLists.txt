add_library(podring_source STATIC samples.cc source.cc)
target_link_libraries(podring_source PUBLIC podring_common)

include(records.cmake)
include(arrays.cmake)
