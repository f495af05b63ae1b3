add_library(podring_k8s_api STATIC client.cc configuration.cc credentials.cc exec_plugin.cc http.cc
                                   kubeconfig.cc pod_attach.cc pod_log.cc session.cc small_file.cc
                                   syntax.cc url.cc watch.cc websocket.cc yaml.cc)
target_link_libraries(podring_k8s_api PUBLIC podring_common nlohmann_json::nlohmann_json absl::time
                                      PRIVATE CURL::libcurl yaml-cpp::yaml-cpp)
