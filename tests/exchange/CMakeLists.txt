if(NOT TARGET lockstep_onnx OR NOT TARGET lockstep_decoder)
  return()
endif()

lockstep_add_tests(exchange lockstep::onnx)

# test_exchange.py runs this program, and holds what it writes against ONNX Runtime and PyTorch.
add_executable(exchange-models program/main.cpp)
lockstep_configure(exchange-models)
target_compile_options(exchange-models PRIVATE -O0)
target_link_libraries(exchange-models PRIVATE lockstep::onnx lockstep_decoder nlohmann_json::nlohmann_json)
target_include_directories(exchange-models PRIVATE ${PROJECT_SOURCE_DIR}/tests)
set_target_properties(exchange-models PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
