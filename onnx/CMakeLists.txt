lockstep_add_module(onnx)
target_link_libraries(lockstep_onnx PUBLIC lockstep_graph PRIVATE onnx)
set_target_properties(lockstep_onnx PROPERTIES LOCKSTEP_WITHOUT_DATA ON)
# It traces steps with the graph module's tracer. Only the library's own kernels gain from being optimised.
target_include_directories(lockstep_onnx PRIVATE ${PROJECT_SOURCE_DIR}/graph/src)
target_compile_options(lockstep_onnx PRIVATE -Og)
target_compile_definitions(lockstep_onnx PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
add_library(lockstep::onnx ALIAS lockstep_onnx)
