add_subdirectory(coordination)
add_subdirectory(watch)

add_library(podring_driver STATIC
  clusters/cluster_spec.cc clusters/kubernetes_cluster.cc clusters/launcher.cc
  clusters/local_cluster.cc clusters/s3_environment.cc clusters/scale_socket.cc
  job/binding.cc job/carried_recipe.cc job/continuation.cc job/data_glance.cc job/image_options.cc
  job/import_cache.cc job/importer.cc job/warm_importer.cc job/job_spec.cc
  job/loss_spec.cc job/model_source.cc job/network.cc job/optimizer_spec.cc job/recipe_text.cc
  job/requested_fields.cc job/resume.cc job/schema_file.cc job/settings.cc job/table_survey.cc
  job/padded_lists.cc job/series_source.cc job/tabular_source.cc
  session/context.cc session/fit.cc session/fit_request.cc session/inference.cc session/reports.cc
  session/forecasts.cc session/predict_to_file.cc session/prediction_file.cc session/scores.cc
  session/job_facts.cc session/session.cc)
target_include_directories(podring_driver PUBLIC include)
target_link_libraries(podring_driver
                      PUBLIC absl::status absl::statusor
                      PRIVATE podring_coordinator podring_data podring_job_files podring_k8s
                              podring_models podring_output_folder podring_watch
                              absl::cleanup absl::flat_hash_set absl::time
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

add_library(podring_job_files STATIC clusters/job_files.cc)
target_link_libraries(podring_job_files
                      PUBLIC podring_common
                      PRIVATE podring_storage absl::cleanup LibArchive::LibArchive
                              utf8_range::utf8_validity)

add_subdirectory(bench)
add_subdirectory(spark)

add_executable(podring
  bench/suite.cc bench/trial.cc
  cli/command_line.cc cli/job.cc cli/main.cc cli/submit.cc
  cli/commands/apply.cc cli/commands/bench.cc cli/commands/doctor.cc cli/commands/explain.cc
  cli/commands/export.cc cli/commands/import.cc cli/commands/inspect.cc
  cli/commands/inspect_table.cc cli/commands/job_output.cc cli/commands/mask_folder.cc
  cli/commands/manage.cc cli/commands/prepare.cc cli/commands/scale.cc
  cli/commands/status_report.cc cli/commands/train.cc cli/commands/version.cc
  cli/console/interrupts.cc cli/console/outcome.cc cli/console/progress_display.cc
  cli/console/text_table.cc
  cli/flags/bench_flags.cc cli/flags/completion.cc cli/flags/flags.cc cli/flags/help.cc
  cli/flags/job_file.cc cli/flags/launch_flags.cc cli/flags/model_flags.cc cli/flags/watch_flags.cc
  cli/submission/cluster_mode.cc cli/submission/inherited_launch.cc cli/submission/model_command.cc
  cli/submission/script.cc cli/submission/script_bundle.cc cli/submission/session_command.cc
  cli/submission/streamed_files.cc cli/submission/submission.cc
  live/channel.cc live/fit_call.cc live/folders.cc live/messages.cc live/server.cc)
target_link_libraries(podring PRIVATE podring_driver podring_fetch podring_job_files podring_k8s
                                      podring_models podring_onnx podring_spark podring_bench_report
                                      CLI11::CLI11 CURL::libcurl OpenSSL::Crypto)
