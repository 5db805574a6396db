# The library that `parity-test check` preloads into every process of a side. It may need nothing but libc.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
get_target_property(parity_folder lockstep_parity LIBRARY_OUTPUT_DIRECTORY)
if(NOT parity_folder)
  get_target_property(parity_folder lockstep_parity BINARY_DIR)
endif()
add_library(lockstep_private_files MODULE ${sources})
lockstep_configure(lockstep_private_files)
set_target_properties(lockstep_private_files PROPERTIES PREFIX "" OUTPUT_NAME private-files CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON LIBRARY_OUTPUT_DIRECTORY ${parity_folder}/lockstep)
# The hook for dlopen needs a tail call, in every kind of build.
target_compile_options(lockstep_private_files PRIVATE -O2 -foptimize-sibling-calls -fno-exceptions -fno-rtti
                       -fno-sanitize=all -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
# Binding at once keeps the loader out of calls that come after vfork.
target_link_options(lockstep_private_files PRIVATE -fno-sanitize=all -nodefaultlibs LINKER:-z,defs LINKER:-z,now)
target_link_libraries(lockstep_private_files PRIVATE c ${CMAKE_DL_LIBS} gcc)
