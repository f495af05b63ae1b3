podring_test(record_formats_test SOURCES csv_test.cc packed_test.cc tfrecord_test.cc
                                 LIBRARIES podring_data ZLIB::ZLIB)

podring_test(array_formats_test SOURCES array_formats_test.cc image_codec_test.cc
             LIBRARIES podring_data libjpeg-turbo::turbojpeg PNG::PNG
                       ZLIB::ZLIB)
