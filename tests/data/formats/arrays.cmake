podring_test(array_formats_test SOURCES array_formats_test.cc image_codec_test.cc
             LIBRARIES podring_array_formats podring_image_codec libjpeg-turbo::turbojpeg PNG::PNG
                       ZLIB::ZLIB)
