if(TARGET lockstep_samples)
  lockstep_add_tests(parity lockstep_parity lockstep_samples nlohmann_json::nlohmann_json)
  target_include_directories(parity-tests PRIVATE ${PROJECT_SOURCE_DIR}/parity/src)
endif()
