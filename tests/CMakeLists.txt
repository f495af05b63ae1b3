find_package(GTest CONFIG REQUIRED)

# podring_test(NAME SOURCES ... LIBRARIES ...): one GoogleTest program, run by CTest as one test.
function(podring_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  # Tests are compiled far more often than they are run.
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock_main)
  if(CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
    target_sources(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/thread_sanitizer.cc)
  endif()
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(bench)
add_subdirectory(data)
add_subdirectory(driver)
add_subdirectory(executor)
add_subdirectory(fuzz)
add_subdirectory(k8s)
add_subdirectory(models)
add_subdirectory(spark)
add_subdirectory(simulation)
