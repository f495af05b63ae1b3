add_library(podring_engine STATIC
  arena.cc backends.cc isa.cc loss.cc mixed_backend.cc optimizer.cc peak.cc plan.cc
  rate_schedule.cc workers.cc
  kernels/dispatch.cc
  tuned/average_pool.cc tuned/backend.cc tuned/bf16_product.cc tuned/chain.cc tuned/concat.cc
  tuned/conv.cc tuned/conv_geometry.cc tuned/conv_gradient.cc tuned/cropped_filters.cc
  tuned/depthwise.cc tuned/dropout.cc tuned/group_norm.cc tuned/linear.cc tuned/linear_factors.cc
  tuned/linear_gradient.cc tuned/matmul.cc tuned/pooled_conv.cc tuned/scale_channels.cc
  tuned/winograd.cc)
target_link_libraries(podring_engine PUBLIC podring_host podring_models
                                     PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)

# The kernels, once for each instruction set. They rely on loops being unrolled into registers,
# so they are optimized in every build type.
function(podring_kernels isa)
  add_library(podring_kernels_${isa} OBJECT kernels/table.cc)
  target_include_directories(podring_kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(podring_kernels_${isa} PRIVATE PODRING_ISA=${isa})
  target_compile_options(podring_kernels_${isa} PRIVATE -O3 -fno-math-errno ${ARGN})
  target_link_libraries(podring_engine PRIVATE podring_kernels_${isa})
endfunction()

podring_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  podring_kernels(avx2 -march=x86-64-v3)
  podring_kernels(avx512 -march=x86-64-v4 -mprefer-vector-width=512)
endif()

# Takes podring's own symbols from the program that loads it, so that protobuf sees each message
# type once. Such a program calls podring_loads_torch.
add_library(podring_torch MODULE
  torch/draws.cc torch/examine.cc torch/module.cc torch/operation.cc torch/program_stage.cc
  torch/script.cc torch/separable.cc torch/stage.cc torch/tensors.cc)
target_link_libraries(podring_torch PRIVATE torch_cpu)
target_include_directories(podring_torch PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(podring_torch SYSTEM PRIVATE
  $<TARGET_PROPERTY:podring_proto,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(podring_torch PRIVATE protobuf::libprotobuf)
add_dependencies(podring_torch podring_proto)

function(podring_loads_torch program)
  set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(${program} podring_torch)
endfunction()
