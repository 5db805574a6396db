find_package(CLI11 REQUIRED)

lockstep_add_module(parity)
target_link_libraries(lockstep_parity PUBLIC lockstep_graph PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(lockstep_parity PROPERTIES LOCKSTEP_WITHOUT_DATA ON)
add_library(lockstep::parity ALIAS lockstep_parity)

if(TARGET lockstep_distributed)
  target_link_libraries(lockstep_parity PRIVATE lockstep_distributed)
  target_compile_definitions(lockstep_parity PRIVATE LOCKSTEP_WITH_MPI)
endif()

target_compile_definitions(lockstep_parity PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")

# The checker's time goes into kernels and into the loops of these two files. Optimising the rest only slows the build.
target_compile_options(lockstep_parity PRIVATE -Og)
set_property(SOURCE src/compare/values.cpp src/replay/disturbance.cpp PROPERTY COMPILE_OPTIONS -O2)
