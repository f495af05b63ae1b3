podring_test(record_formats_test SOURCES csv_test.cc packed_test.cc tfrecord_test.cc
                                 LIBRARIES podring_data ZLIB::ZLIB)
# Protobuf's headers annotate repeated fields, but its library, which fills them, does not.
set_tests_properties(record_formats_test PROPERTIES
                     ENVIRONMENT ASAN_OPTIONS=detect_container_overflow=0)

podring_test(array_formats_test SOURCES array_formats_test.cc image_codec_test.cc
             LIBRARIES podring_data libjpeg-turbo::turbojpeg PNG::PNG
                       ZLIB::ZLIB)
