# The script `run` builds the fuzzers. This target only tells clang-tidy and editors how their sources compile.
add_library(fuzz-targets OBJECT EXCLUDE_FROM_ALL arrays.cpp entry.cpp pictures.cpp safetensors.cpp turns.cpp)
lockstep_configure(fuzz-targets)
target_include_directories(fuzz-targets PRIVATE ${PROJECT_SOURCE_DIR}/common/src ${PROJECT_SOURCE_DIR}/data/src
                           ${PROJECT_SOURCE_DIR}/parity/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzz-targets PRIVATE lockstep_parity)
set_target_properties(fuzz-targets PROPERTIES UNITY_BUILD OFF)
