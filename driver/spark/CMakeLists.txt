add_library(podring_spark STATIC application.cc configuration.cc keys.cc options.cc pods.cc
                                 properties.cc s3.cc submit.cc units.cc)
# For ContextOptions alone, which needs nothing of the driver's library.
target_include_directories(podring_spark PUBLIC ../include)
target_link_libraries(podring_spark PUBLIC podring_common absl::time
                                    PRIVATE podring_k8s_api podring_pod_template
                                            utf8_range::utf8_validity)
