add_library(podring_storage STATIC
  byte_stream.cc posix.cc read_log.cc retry.cc storage.cc uri.cc
  local/backend.cc
  nfs/address.cc nfs/backend.cc nfs/connection.cc nfs/pool.cc
  s3/backend.cc s3/credentials.cc s3/errors.cc s3/sdk.cc s3/service.cc s3/settings.cc s3/writer.cc)
target_link_libraries(podring_storage
  PUBLIC podring_common
  PRIVATE absl::cleanup AWS::aws-crt-cpp aws-cpp-sdk-core aws-cpp-sdk-s3 libnfs::nfs
          Threads::Threads ZLIB::ZLIB)
