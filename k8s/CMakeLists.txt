add_library(podring_k8s STATIC
  diagnosis.cc job_list.cc job_status.cc log_relay.cc own_pod.cc owner_job.cc permissions.cc
  pod_group.cc pod_watcher.cc
  objects/names.cc objects/objects.cc)
target_link_libraries(podring_k8s PUBLIC podring_k8s_api podring_pod_template absl::time)

add_subdirectory(api)

add_library(podring_pod_template STATIC
  objects/pod_flags.cc objects/pod_shape.cc objects/pod_template.cc objects/pod_volumes.cc)
target_link_libraries(podring_pod_template PUBLIC podring_common nlohmann_json::nlohmann_json
                                           PRIVATE podring_k8s_api utf8_range::utf8_validity)
