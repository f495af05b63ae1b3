add_library(podring_k8s_api STATIC small_file.cc yaml.cc)
target_link_libraries(podring_k8s_api PUBLIC podring_common nlohmann_json::nlohmann_json
                                      PRIVATE CURL::libcurl yaml-cpp::yaml-cpp)
