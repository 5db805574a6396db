find_package(CLI11 REQUIRED)

lockstep_add_module(parity)
target_link_libraries(lockstep_parity PUBLIC lockstep_graph PRIVATE CLI11::CLI11 Eigen3::Eigen
                      nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_target_properties(lockstep_parity PROPERTIES LOCKSTEP_WITHOUT_DATA ON)
add_library(lockstep::parity ALIAS lockstep_parity)

if(TARGET lockstep_distributed)
  target_link_libraries(lockstep_parity PRIVATE lockstep_distributed)
  target_compile_definitions(lockstep_parity PRIVATE LOCKSTEP_WITH_MPI)
endif()

# `parity-test check` finds its Python adapter beside the library.
set(adapter_folder $<TARGET_FILE_DIR:lockstep_parity>/lockstep)
add_custom_command(TARGET lockstep_parity POST_BUILD VERBATIM
  COMMAND ${CMAKE_COMMAND} -E make_directory ${adapter_folder}
  COMMAND ${CMAKE_COMMAND} -E create_symlink ${CMAKE_CURRENT_SOURCE_DIR}/python/src/lockstep_check
          ${adapter_folder}/lockstep_check)

add_subdirectory(private_files)
add_dependencies(lockstep_parity lockstep_private_files)
target_include_directories(lockstep_parity PRIVATE .)

target_compile_definitions(lockstep_parity PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")

# The checker's time goes into kernels and into the loops of these two files. Optimising the rest only slows the build.
target_compile_options(lockstep_parity PRIVATE -Og)
set_property(SOURCE src/trace/values.cpp src/sides/program/disturbance.cpp PROPERTY COMPILE_OPTIONS -O2)
