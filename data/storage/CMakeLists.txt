add_library(podring_storage STATIC
  byte_stream.cc local.cc posix.cc read_log.cc retry.cc storage.cc uri.cc
  nfs.cc nfs_address.cc nfs_connection.cc nfs_pool.cc
  s3.cc s3_credentials.cc s3_errors.cc s3_sdk.cc s3_service.cc s3_settings.cc s3_writer.cc)
target_link_libraries(podring_storage
  PUBLIC podring_common
  PRIVATE absl::cleanup AWS::aws-crt-cpp aws-cpp-sdk-core aws-cpp-sdk-s3 libnfs::nfs
          Threads::Threads ZLIB::ZLIB)
