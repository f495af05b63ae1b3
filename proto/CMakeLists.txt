# Generated sources are included as "proto/NAME.pb.h", like the project's own headers.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

set(schemas checkpoint control data event example graph job model schema session table version1)
list(TRANSFORM schemas REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.proto" OUTPUT_VARIABLE inputs)
list(TRANSFORM schemas REPLACE ".+" "${generated}/proto/\\0.pb.cc" OUTPUT_VARIABLE messages)
set(services ${generated}/proto/control.grpc.pb.cc)
# Unless it knows who writes the headers, the build misses their change until its next run.
set(headers ${messages} ${services})
list(TRANSFORM headers REPLACE "cc$" "h")

set(compile protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} --grpc_out ${generated}
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
add_custom_command(
  OUTPUT ${messages} ${services} ${headers}
  COMMAND ${compile} ${inputs}
  DEPENDS ${inputs}
  COMMENT "Generating protocol sources")

add_library(podring_proto STATIC ${messages} ${services})
target_include_directories(podring_proto SYSTEM PUBLIC ${generated})
target_compile_options(podring_proto PRIVATE -w)
target_link_libraries(podring_proto PUBLIC protobuf::libprotobuf gRPC::grpc++)
# Generated files reuse their private names.
set_target_properties(podring_proto PROPERTIES UNITY_BUILD OFF)

# Only tests and benchmarks use it.
set(peer ${generated}/proto/peer)
add_custom_command(
  OUTPUT ${peer}.pb.cc ${peer}.pb.h ${peer}.grpc.pb.cc ${peer}.grpc.pb.h
  COMMAND ${compile} ${CMAKE_CURRENT_SOURCE_DIR}/peer.proto
  DEPENDS peer.proto)
add_library(podring_peer_proto STATIC EXCLUDE_FROM_ALL ${peer}.pb.cc ${peer}.grpc.pb.cc)
target_compile_options(podring_peer_proto PRIVATE -w)
target_link_libraries(podring_peer_proto PUBLIC podring_proto)
set_target_properties(podring_peer_proto PROPERTIES UNITY_BUILD OFF)
