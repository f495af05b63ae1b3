add_subdirectory(formats)

add_library(podring_sampler STATIC sampling/sampler.cc)
target_link_libraries(podring_sampler PUBLIC podring_common)

add_library(podring_data STATIC
  arrangement.cc dataset.cc fields.cc glance.cc labels.cc own_inputs.cc schema.cc unlabelled.cc
  discovery/find.cc discovery/logged_tables.cc discovery/manifest.cc discovery/masked_layout.cc
  discovery/open_files.cc
  discovery/partitions.cc discovery/prepared_layout.cc discovery/split_names.cc
  encodings/column_reader.cc encodings/encoded_source.cc encodings/encoder.cc encodings/lists.cc
  inspect/contact_sheet.cc inspect/read_timer.cc inspect/statistics.cc
  photos/image_chooser.cc photos/probe.cc photos/resample.cc photos/resizer.cc photos/view.cc
  prepare/publish.cc prepare/survey.cc prepare/tables.cc prepare/write_parts.cc
  sampling/checksums.cc sampling/feed.cc sampling/load.cc sampling/resized_split.cc
  sampling/split.cc
  series/calendar.cc series/columns.cc series/load_series.cc series/series_dataset.cc
  series/series_table.cc series/time_column.cc series/time_parser.cc series/time_zone.cc
  series/windows.cc
  tables/census.cc tables/column_census.cc tables/fit.cc tables/list_lengths.cc tables/rules.cc
  tables/stored_rows.cc tables/typed_columns.cc
  transforms/augmentation.cc transforms/batcher.cc transforms/color_jitter.cc
  transforms/normalization.cc)
target_link_libraries(podring_data PUBLIC podring_sampler podring_source podring_storage
                                          absl::flat_hash_map
                                   PRIVATE podring_array_formats podring_output_folder
                                           podring_image_codec podring_record_formats
                                           absl::cleanup absl::crc32c Crc32c::crc32c zimg::zimg
                                           absl::flat_hash_set absl::time
                                           utf8_range::utf8_validity)
target_compile_options(podring_data PRIVATE -fopenmp-simd)

add_library(podring_fetch STATIC fetch/download.cc fetch/fetch.cc)
target_link_libraries(podring_fetch PUBLIC podring_data
                                    PRIVATE CURL::libcurl OpenSSL::Crypto ZLIB::ZLIB)
