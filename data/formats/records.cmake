add_library(
  podring_record_formats STATIC
  csv.cc
  csv_fields.cc
  csv_label.cc
  csv_layout.cc
  csv_lines.cc
  csv_rows.cc
  csv_writer.cc
  packed.cc
  tfrecord.cc
  tfrecord_framing.cc
  tfrecord_schema.cc
  tfrecord_writer.cc)
target_link_libraries(podring_record_formats PUBLIC podring_source podring_storage
                      PRIVATE podring_image_codec Crc32c::crc32c
                              FastFloat::fast_float)
