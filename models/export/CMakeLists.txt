set(generated ${PROJECT_BINARY_DIR}/generated)
set(format ${generated}/models/export/onnx.pb.cc)
add_custom_command(
  OUTPUT ${format}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/onnx.proto
  DEPENDS onnx.proto
  COMMENT "Generating the ONNX format's sources")
add_library(podring_onnx_format STATIC ${format})
target_include_directories(podring_onnx_format SYSTEM PUBLIC ${generated})
target_compile_options(podring_onnx_format PRIVATE -w)
target_link_libraries(podring_onnx_format PUBLIC protobuf::libprotobuf)
set_target_properties(podring_onnx_format PROPERTIES UNITY_BUILD OFF)

add_library(podring_onnx STATIC
  builder.cc call.cc export.cc function.cc raw_table.cc
  ops/creation.cc ops/elementwise.cc ops/indexing.cc ops/normalization.cc ops/products.cc
  ops/recurrent.cc ops/reductions.cc ops/shapes.cc ops/windows.cc)
target_link_libraries(podring_onnx PUBLIC podring_models
                                   PRIVATE podring_onnx_format nlohmann_json::nlohmann_json)
# It runs once for each model, and so is built for a short compile.
target_compile_options(podring_onnx PRIVATE -O1 -fno-inline-functions)
