podring_test(record_formats_test SOURCES csv_test.cc packed_test.cc tfrecord_test.cc
                                 LIBRARIES podring_record_formats ZLIB::ZLIB)
