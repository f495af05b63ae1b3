# The ways to watch a job: its page, metrics, events and trace.
add_library(podring_watch STATIC journal.cc page.cc prometheus.cc redaction.cc server.cc
                                 tensorboard.cc trace.cc)
target_include_directories(podring_watch PUBLIC ../include)
target_link_libraries(podring_watch
                      PUBLIC podring_common absl::synchronization
                      PRIVATE podring_record_formats httplib::httplib nlohmann_json::nlohmann_json
                              prometheus-cpp::core)
podring_embed(podring_watch page/index.html page/base.css page/job.css page/elements.js
              page/executors.js page/facts.js page/main.js page/plots.js page/scores.js
              ${UPLOT_DIR}/LICENSE ${UPLOT_DIR}/dist/uPlot.iife.min.js ${UPLOT_DIR}/dist/uPlot.min.css)
