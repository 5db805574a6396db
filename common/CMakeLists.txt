lockstep_add_module(common)
target_link_libraries(lockstep_common PRIVATE hwy::hwy lockstep_dnnl nlohmann_json::nlohmann_json
                      OpenMP::OpenMP_CXX spdlog::spdlog Threads::Threads)

if(NOT LOCKSTEP_SANITIZE)
  # Its loops ask whether there is a ReLU, and only -O3 moves such a test out of a loop.
  set_source_files_properties(src/kernels/batch_norm.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
  # Only -O3 vectorises its loops over integers and doubles.
  set_source_files_properties(src/reference/elementwise.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
endif()
# One `omp simd` loop serves every elementwise function, also those that call the C library and so stay scalar.
set_property(SOURCE src/reference/elementwise.cpp APPEND PROPERTY COMPILE_OPTIONS
             $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
