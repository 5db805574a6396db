lockstep_add_tests(graph lockstep::lockstep hwy::hwy)
target_include_directories(graph-tests PRIVATE ${PROJECT_SOURCE_DIR}/graph/src)
