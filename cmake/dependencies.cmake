find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(LibArchive REQUIRED)
find_package(CURL REQUIRED)
find_package(httplib CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(AWSSDK CONFIG REQUIRED COMPONENTS s3)
find_package(libnfs CONFIG REQUIRED)
find_package(Parquet CONFIG REQUIRED)
find_package(GIF REQUIRED)
find_package(PNG REQUIRED)
find_package(libjpeg-turbo CONFIG REQUIRED)
find_package(TIFF REQUIRED)
find_package(WebP CONFIG REQUIRED)
find_package(Crc32c CONFIG REQUIRED)
find_package(FastFloat CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(dnnl CONFIG REQUIRED)
find_package(Torch CONFIG REQUIRED)

# See abseil_mutex.cc.
include(CheckCXXSourceCompiles)
block()
  set(CMAKE_REQUIRED_LIBRARIES absl::synchronization)
  check_cxx_source_compiles([[
    #undef NDEBUG
    #include <absl/synchronization/mutex.h>
    int main() { absl::Mutex mutex; }
  ]] PODRING_ABSEIL_LINKS_WITHOUT_NDEBUG)
endblock()

# Gives NAME::NAME, for a library whose usual builds come without a CMake package.
function(find_plain_library name header)
  string(TOUPPER ${name} upper)
  find_path(${upper}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${upper}_LIBRARY ${name} REQUIRED)
  add_library(${name}::${name} UNKNOWN IMPORTED)
  set_target_properties(${name}::${name} PROPERTIES
    IMPORTED_LOCATION ${${upper}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${upper}_INCLUDE_DIR})
endfunction()

find_plain_library(nghttp2 nghttp2/nghttp2.h)
find_plain_library(zimg zimg.h)
