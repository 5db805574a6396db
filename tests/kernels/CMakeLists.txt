lockstep_add_tests(kernels lockstep::lockstep hwy::hwy)
target_sources(kernels-tests PRIVATE ../convolution/harness.cpp)
target_include_directories(kernels-tests PRIVATE ${PROJECT_SOURCE_DIR}/common/src)
# Its loops go over every element of every case, which takes too long unoptimised.
set_source_files_properties(arrays.cpp PROPERTIES COMPILE_OPTIONS -O1)
