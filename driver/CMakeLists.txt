add_subdirectory(coordination)
add_subdirectory(watch)

add_library(podring_coordinator STATIC control_server.cc coordinator.cc)
target_link_libraries(podring_coordinator PUBLIC podring_coordination)

add_library(podring_driver STATIC
  binding.cc carried_recipe.cc cluster_spec.cc context.cc data_glance.cc fit.cc fit_request.cc
  importer.cc inference.cc job_spec.cc kubernetes_cluster.cc launcher.cc local_cluster.cc
  loss_spec.cc model_source.cc network.cc optimizer_spec.cc recipe_text.cc reports.cc resume.cc
  s3_environment.cc scale_socket.cc session.cc)
target_include_directories(podring_driver PUBLIC include)
target_link_libraries(podring_driver
                      PUBLIC absl::status absl::statusor
                      PRIVATE podring_coordinator podring_data podring_job_files podring_k8s
                              podring_models podring_output_folder podring_watch
                              absl::cleanup absl::time
                              nlohmann_json::nlohmann_json utf8_range::utf8_validity)

# The tracer travels inside the program, so that a user's Python needs nothing but torch.
podring_embed_package(podring_driver ${PROJECT_SOURCE_DIR}/python/podring/_tracing)

# The same for users' programs, which then need to know of no library but Abseil.
add_library(podring_library SHARED $<TARGET_OBJECTS:podring_driver>)
add_library(podring::podring ALIAS podring_library)
# Its structs may grow with any minor release, so a program loads only the one it was built with.
set_target_properties(podring_library PROPERTIES
  OUTPUT_NAME podring EXPORT_NAME podring
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_sources(podring_library PUBLIC FILE_SET HEADERS BASE_DIRS include
                                      FILES include/podring/podring.h)
target_compile_features(podring_library PUBLIC cxx_std_20)
target_link_libraries(podring_library PUBLIC absl::status absl::statusor PRIVATE podring_driver)
target_link_options(podring_library
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  # An older compiler links against its own libstdc++, and the program then runs with podring's.
  INTERFACE LINKER:--allow-shlib-undefined)
add_dependencies(podring_library podring-executor)

add_library(podring_job_files STATIC job_files.cc)
target_link_libraries(podring_job_files
                      PUBLIC podring_common
                      PRIVATE podring_storage absl::cleanup LibArchive::LibArchive
                              utf8_range::utf8_validity)

add_subdirectory(bench)
add_subdirectory(spark)

add_executable(podring
  bench/suite.cc bench/trial.cc
  cli/apply.cc cli/bench.cc cli/bench_flags.cc cli/cluster_mode.cc cli/command_line.cc
  cli/completion.cc cli/doctor.cc cli/explain.cc cli/export.cc cli/flags.cc cli/help.cc
  cli/inherited_launch.cc cli/inspect.cc cli/interrupts.cc cli/job.cc cli/job_file.cc
  cli/job_output.cc cli/launch_flags.cc cli/main.cc cli/manage.cc cli/model_errand.cc
  cli/model_flags.cc cli/outcome.cc cli/prediction_file.cc cli/prepare.cc cli/progress_display.cc
  cli/scale.cc cli/script.cc cli/script_bundle.cc cli/submission.cc cli/submit.cc cli/text_table.cc
  cli/train.cc cli/version.cc cli/watch_flags.cc)
target_link_libraries(podring PRIVATE podring_driver podring_fetch podring_job_files podring_k8s
                                      podring_models podring_onnx podring_spark podring_bench_report
                                      CLI11::CLI11 CURL::libcurl OpenSSL::Crypto)
