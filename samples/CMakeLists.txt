find_package(CLI11 REQUIRED)

set(models ganomaly wgan_gp upsampling_penalty penalty_layer time_distributed rnn_batchnorm solver resnet
           transformer variable_frames benchmarks)
list(TRANSFORM models APPEND /scenario.cpp OUTPUT_VARIABLE scenarios)
add_library(lockstep_samples STATIC ${scenarios} ganomaly/scoring.cpp ganomaly/scripts.cpp support/data.cpp
            support/examples.cpp)
lockstep_configure_driver(lockstep_samples)
target_include_directories(lockstep_samples PUBLIC .)
target_link_libraries(lockstep_samples PUBLIC lockstep::lockstep lockstep::parity)

add_executable(parity-test main.cpp)
lockstep_configure_driver(parity-test)
target_link_libraries(parity-test PRIVATE lockstep_samples)

add_library(lockstep_sample_program STATIC support/program.cpp)
lockstep_configure_driver(lockstep_sample_program)
target_link_libraries(lockstep_sample_program PUBLIC lockstep_samples PRIVATE CLI11::CLI11)

foreach(model ganomaly wgan_gp rnn_batchnorm)
  string(REPLACE _ - program ${model})
  add_executable(${program} ${model}/main.cpp)
  lockstep_configure_driver(${program})
  target_link_libraries(${program} PRIVATE lockstep_sample_program)
endforeach()

add_library(lockstep_decoder STATIC language_model/decoder.cpp)
lockstep_configure_driver(lockstep_decoder)
target_include_directories(lockstep_decoder PUBLIC .)
target_link_libraries(lockstep_decoder PUBLIC lockstep::lockstep PRIVATE nlohmann_json::nlohmann_json)

add_executable(language-model language_model/main.cpp)
lockstep_configure_driver(language-model)
target_link_libraries(language-model PRIVATE lockstep_decoder lockstep_sample_program)
if(TARGET lockstep_onnx)
  target_link_libraries(language-model PRIVATE lockstep::onnx)
  target_compile_definitions(language-model PRIVATE LOCKSTEP_WITH_ONNX)
endif()

add_subdirectory(port)
add_subdirectory(checking)

if(TARGET lockstep_distributed)
  add_executable(data-parallel data_parallel/main.cpp)
  lockstep_configure_driver(data-parallel)
  target_link_libraries(data-parallel PRIVATE lockstep_sample_program lockstep::distributed)
endif()
