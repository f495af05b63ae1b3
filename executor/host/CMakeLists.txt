add_library(podring_host STATIC arena.cc resident_memory.cc scheduling.cc)
target_link_libraries(podring_host PUBLIC podring_common)
