add_library(podring_source STATIC samples.cc source.cc)
target_link_libraries(podring_source PUBLIC podring_common)

add_library(podring_image_codec STATIC image_codec.cc raw_bytes.cc)
target_link_libraries(podring_image_codec PUBLIC podring_source
                                          PRIVATE PNG::PNG libjpeg-turbo::turbojpeg)

add_library(podring_record_formats STATIC
  csv.cc csv_fields.cc csv_label.cc csv_layout.cc csv_lines.cc csv_rows.cc csv_writer.cc packed.cc
  tfrecord.cc tfrecord_framing.cc tfrecord_schema.cc tfrecord_writer.cc)
target_link_libraries(podring_record_formats
  PUBLIC podring_source podring_storage
  PRIVATE podring_image_codec Crc32c::crc32c FastFloat::fast_float)

# Links nothing of podring's; see parquet/module.h.
add_library(podring_parquet MODULE parquet/cells.cc parquet/encoder.cc parquet/module.cc)
target_include_directories(podring_parquet PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(podring_parquet PRIVATE Parquet::parquet_shared absl::status_macros
                                              absl::statusor absl::strings)
target_link_options(podring_parquet PRIVATE LINKER:--no-undefined)

add_library(podring_array_formats STATIC
  array_file.cc array_source.cc array_values.cc idx.cc idx_header.cc image_folder.cc npy_header.cc
  npz_archive.cc npz_writer.cc numpy.cc numpy_names.cc parquet.cc parquet_layout.cc
  parquet_rows.cc)
target_link_libraries(podring_array_formats
  PUBLIC podring_source podring_storage
  PRIVATE podring_image_codec Crc32c::crc32c LibArchive::LibArchive nlohmann_json::nlohmann_json
          utf8_range::utf8_validity)
add_dependencies(podring_array_formats podring_parquet)
