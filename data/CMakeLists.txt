add_subdirectory(formats)

add_library(podring_sampler STATIC sampler.cc)
target_link_libraries(podring_sampler PUBLIC podring_common)

add_library(podring_data STATIC
  arrangement.cc augmentation.cc batch.cc checksums.cc contact_sheet.cc dataset.cc feed.cc find.cc
  label_summary.cc labels.cc load.cc logged_tables.cc manifest.cc normalization.cc open_files.cc
  own_inputs.cc read_timer.cc split.cc split_names.cc statistics.cc
  prepare/layout.cc prepare/publish.cc prepare/survey.cc prepare/write_parts.cc)
target_link_libraries(podring_data PUBLIC podring_sampler podring_source podring_storage
                                   PRIVATE podring_array_formats podring_output_folder
                                           podring_record_formats
                                           absl::cleanup absl::crc32c Crc32c::crc32c PNG::PNG)
target_compile_options(podring_data PRIVATE -fopenmp-simd)

add_library(podring_fetch STATIC download.cc fetch.cc)
target_link_libraries(podring_fetch PUBLIC podring_data
                                    PRIVATE CURL::libcurl OpenSSL::Crypto ZLIB::ZLIB)
