add_library(podring_image_codec STATIC image_codec.cc)
target_link_libraries(podring_image_codec PUBLIC podring_source
                                          PRIVATE PNG::PNG libjpeg-turbo::turbojpeg)
