add_library(podring_source STATIC batch.cc cells.cc columns.cc source.cc)
target_link_libraries(podring_source PUBLIC podring_common PRIVATE podring_storage)

add_library(podring_image_codec STATIC
  images/blobs.cc images/bmp.cc images/codec.cc images/gif.cc images/jpeg.cc
  images/orientation.cc images/png.cc images/pnm.cc images/raw_bytes.cc images/tiff.cc
  images/webp.cc)
target_link_libraries(podring_image_codec PUBLIC podring_source
                                          PRIVATE GIF::GIF PNG::PNG libjpeg-turbo::jpeg
                                                  TIFF::TIFF WebP::webp WebP::webpdemux)

add_library(podring_record_formats STATIC
  csv/csv.cc csv/fields.cc csv/label.cc csv/layout.cc csv/lines.cc csv/records.cc csv/rows.cc
  csv/table_layout.cc csv/table_writer.cc csv/text_table.cc csv/text_values.cc csv/writer.cc
  packed/packed.cc
  tfrecord/features.cc tfrecord/framing.cc tfrecord/tfrecord.cc tfrecord/writer.cc)
target_link_libraries(podring_record_formats
  PUBLIC podring_source podring_storage
  PRIVATE podring_image_codec Crc32c::crc32c FastFloat::fast_float)

# Links nothing of podring's; see arrow/module.h.
add_library(podring_parquet MODULE
arrow/cells.cc arrow/csv.cc arrow/encoder.cc arrow/module.cc arrow/raw.cc)
target_include_directories(podring_parquet PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(podring_parquet PRIVATE Parquet::parquet_shared absl::status_macros
                                              absl::statusor absl::strings)
target_link_options(podring_parquet PRIVATE LINKER:--no-undefined)

add_library(podring_array_formats STATIC
  array/file.cc array/source.cc
  cifar/cifar.cc
  idx/header.cc idx/idx.cc
  images/files.cc images/folder.cc images/listed.cc images/masks.cc
  numpy/names.cc numpy/npy_header.cc numpy/npz_archive.cc numpy/npz_writer.cc numpy/numpy.cc
  parquet/columns.cc parquet/parquet.cc)
target_link_libraries(podring_array_formats
  PUBLIC podring_source podring_storage
PRIVATE podring_image_codec podring_record_formats
          Crc32c::crc32c LibArchive::LibArchive nlohmann_json::nlohmann_json
          utf8_range::utf8_validity)
add_dependencies(podring_record_formats podring_parquet)
