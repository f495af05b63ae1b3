add_library(podring_models STATIC graph_builder.cc model.cc weights.cc zoo.cc)
target_link_libraries(podring_models PUBLIC podring_common PRIVATE absl::flat_hash_set)
