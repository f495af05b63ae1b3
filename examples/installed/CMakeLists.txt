# A project of its own. With PODRING_GIT it builds podring from that repository.
cmake_minimum_required(VERSION 3.25)
project(trainer LANGUAGES CXX)

if(PODRING_GIT)
  include(FetchContent)
  FetchContent_Declare(podring GIT_REPOSITORY ${PODRING_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(podring)
else()
  find_package(podring 0.1 REQUIRED)
endif()

add_executable(trainer main.cc)
target_link_libraries(trainer PRIVATE podring::podring)
