cmake_minimum_required(VERSION 3.25)
project(podring VERSION 0.2.0 LANGUAGES C CXX)

option(PODRING_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(PODRING_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The compiler may not fuse or reorder arithmetic: the source alone decides the bits of a result.
add_compile_options(-fno-fast-math -ffp-contract=off)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers
                    $<$<BOOL:${PODRING_WERROR}>:-Werror>)

# A project that includes podring and names no build type still gets a fast one.
add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")

# Programs name their sources as the repository does, wherever they were built.
add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)
include(cmake/uplot.cmake)

add_subdirectory(proto)
# gRPC's headers need it, and every program links this library last.
if(NOT PODRING_ABSEIL_LINKS_WITHOUT_NDEBUG)
  target_sources(podring_proto PRIVATE cmake/abseil_mutex.cc)
endif()
add_subdirectory(common)
add_subdirectory(storage)
add_subdirectory(models)
add_subdirectory(data)
add_subdirectory(executor)
add_subdirectory(k8s)
add_subdirectory(driver)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(examples)
endif()
include(cmake/install.cmake)

if(PODRING_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks/crowd)
  add_subdirectory(benchmarks/exchange)
endif()
