add_library(podring_engine STATIC
  isa.cc lifetimes.cc loss.cc row_gradients.cc torch_module.cc workers.cc
  kernels/dispatch.cc kernels/peak.cc
  ops/activations.cc ops/average_pool.cc ops/chain.cc ops/concat.cc ops/dropout.cc ops/embedding.cc
  ops/group_norm.cc ops/index_map.cc ops/op.cc ops/registry.cc ops/reorder.cc ops/scale_channels.cc
  ops/view.cc
  ops/conv/conv.cc ops/conv/cropped_filters.cc ops/conv/depthwise.cc
  ops/conv/geometry.cc ops/conv/gradient.cc ops/conv/pooled.cc ops/conv/winograd.cc
  ops/fused/lowering.cc ops/fused/program.cc ops/fused/stage.cc
  ops/linear/factors.cc ops/linear/gradient.cc ops/linear/large_batch.cc ops/linear/linear.cc
  ops/linear/matmul.cc
  optim/idle_steps.cc optim/optimizer.cc optim/rate_schedule.cc optim/table_optimizer.cc
  optim/update_rules.cc
  passes/fusion.cc passes/layouts.cc passes/memory.cc passes/plan.cc passes/strided_runs.cc)
target_link_libraries(podring_engine PUBLIC podring_host podring_models
                                     PRIVATE podring_strided DNNL::dnnl OpenMP::OpenMP_CXX)

add_library(podring_strided OBJECT
  strided/places.cc strided/schedule.cc strided/stages.cc
  strided/ir/loops.cc strided/ir/op.cc strided/ir/view.cc
  strided/lowering/attention.cc strided/lowering/builder.cc strided/lowering/elementwise_rules.cc
  strided/lowering/layer_rules.cc strided/lowering/layers.cc strided/lowering/lowering.cc
  strided/lowering/reduction_rules.cc strided/lowering/rule.cc strided/lowering/shape_rules.cc
  strided/lowering/channels.cc strided/lowering/images.cc strided/lowering/resampling_rules.cc
  strided/lowering/window_rules.cc
  strided/ops/attention.cc strided/ops/bf16_linear.cc strided/ops/conv1d.cc strided/ops/conv2d.cc
  strided/ops/imports.cc strided/ops/linear.cc strided/ops/map.cc strided/ops/matmul.cc
  strided/ops/recurrence.cc strided/ops/resample.cc strided/ops/rows.cc strided/ops/windows.cc
  strided/ops/winograd.cc)
target_compile_options(podring_strided PRIVATE -fopenmp-simd)
target_link_libraries(podring_strided PRIVATE podring_models DNNL::dnnl)

# The kernels, once for each instruction set. They rely on loops being unrolled into registers,
# so they are optimized in every build type.
function(podring_kernels isa)
  add_library(podring_kernels_${isa} OBJECT kernels/table.cc kernels/strided/table.cc)
  set_target_properties(podring_kernels_${isa} PROPERTIES UNITY_BUILD OFF)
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
  torch/analyze.cc torch/draws.cc torch/operation.cc torch/own_operations.cc torch/script.cc
  torch/script_inputs.cc torch/separable.cc torch/stage.cc torch/tensors.cc torch/trace_analyzer.cc)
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
