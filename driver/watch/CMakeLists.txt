# The ways to watch a job: its page, metrics, events and trace.
add_library(podring_watch STATIC journal.cc page.cc prometheus.cc server.cc tensorboard.cc trace.cc)
target_include_directories(podring_watch PUBLIC ../include)
target_link_libraries(podring_watch
                      PUBLIC podring_common absl::synchronization
                      PRIVATE podring_record_formats httplib::httplib nlohmann_json::nlohmann_json
                              prometheus-cpp::core)
podring_embed(podring_watch page/index.html page/script.js page/style.css ${UPLOT_DIR}/LICENSE
              ${UPLOT_DIR}/dist/uPlot.iife.min.js ${UPLOT_DIR}/dist/uPlot.min.css)
