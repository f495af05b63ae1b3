podring_test(collective_test SOURCES all_reduce_test.cc grpc_port_test.cc port_test.cc
                             LIBRARIES podring_collective podring_peer_proto)

podring_test(executor_test SOURCES limits_test.cc passes_test.cc probe_test.cc train_step_test.cc
                           LIBRARIES podring_executor)
podring_loads_torch(executor_test)

# The two sanitizers exclude each other.
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES "sanitize=thread")
  podring_test(arena_test SOURCES arena_test.cc ${PROJECT_SOURCE_DIR}/executor/host/arena.cc)
  target_include_directories(arena_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(arena_test PRIVATE PODRING_ADDRESS_SANITIZER)
  target_compile_options(arena_test PRIVATE -fsanitize=address)
  target_link_options(arena_test PRIVATE -fsanitize=address)
endif()

# oneDNN and LibTorch take their instruction set once, so each level needs a process.
podring_test(stages_test SOURCES stages_test.cc strided_test.cc
                         LIBRARIES podring_engine podring_import)
podring_loads_torch(stages_test)
foreach(isa avx2 portable)
  add_test(NAME stages_test_${isa} COMMAND stages_test)
  set_tests_properties(stages_test_${isa} PROPERTIES ENVIRONMENT PODRING_MAX_ISA=${isa})
endforeach()

# A symbol outside an instruction set's namespace could replace the baseline's copy when linking,
# and run on a CPU that lacks its instructions.
foreach(isa avx2 avx512)
  if(TARGET podring_kernels_${isa})
    add_test(NAME kernels_${isa}_are_contained COMMAND sh -c
      "'${CMAKE_NM}' --extern-only --defined-only --print-file-name \"$@\" | awk '!/kernels[0-9]${isa}/ { bad = 1 } bad && !seen++ { print } END { exit bad || !NR }'"
      nm $<TARGET_OBJECTS:podring_kernels_${isa}> COMMAND_EXPAND_LISTS)
  endif()
endforeach()

add_executable(engine_probe probe.cc)
target_compile_options(engine_probe PRIVATE -O0)
target_link_libraries(engine_probe PRIVATE podring_executor CLI11::CLI11)
podring_loads_torch(engine_probe)
