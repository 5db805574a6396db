if(NOT TARGET lockstep_distributed)
  return()
endif()

# Every rank runs all tests of this program, which `mpirun` starts.
file(GLOB sources CONFIGURE_DEPENDS on_ranks/*.cpp)
add_executable(on-ranks ${sources})
lockstep_configure(on-ranks)
target_compile_options(on-ranks PRIVATE -O0)
target_include_directories(on-ranks PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(on-ranks PRIVATE lockstep::distributed lockstep::parity GTest::gmock MPI::MPI_CXX)
set_target_properties(on-ranks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(NOT TARGET parity-test)
  return()
endif()

lockstep_add_tests(distributed lockstep::lockstep nlohmann_json::nlohmann_json)
add_dependencies(distributed-tests on-ranks parity-test data-parallel)
target_compile_definitions(distributed-tests PRIVATE LAUNCH="${CMAKE_CURRENT_SOURCE_DIR}/launch"
                           ON_RANKS="$<TARGET_FILE:on-ranks>" PARITY_TEST="$<TARGET_FILE:parity-test>"
                           SAMPLE="$<TARGET_FILE:data-parallel>")
