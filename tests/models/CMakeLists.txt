podring_test(models_test SOURCES model_test.cc safetensors_test.cc
                         LIBRARIES podring_models)
target_compile_definitions(models_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
