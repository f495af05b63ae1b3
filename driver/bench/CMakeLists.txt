# What `podring bench` makes of its figures. suite.cc and trial.cc take them, within the program.
add_library(podring_bench_report STATIC json.cc page.cc plots.cc results.cc tables.cc verdict.cc)
target_link_libraries(podring_bench_report PUBLIC podring_common
                                           PRIVATE nlohmann_json::nlohmann_json)
podring_embed(podring_bench_report ${PROJECT_SOURCE_DIR}/driver/watch/page/base.css page.css)
