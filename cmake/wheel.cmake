# Lays out the wheel's bin/ and lib/. Every library but glibc's goes along, so the wheel needs no system package.

# The older RPATH, unlike RUNPATH, also serves the libraries' own libraries.
target_link_options(parity-test PRIVATE LINKER:--disable-new-dtags)
set_target_properties(parity-test PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS parity-test DESTINATION bin)
install(TARGETS lockstep_private_files DESTINATION lib/lockstep)

# A wheel holds no symbolic links, so each library is copied under the name by which it is loaded.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:parity-test> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|pthread|rt|mvec)\\.so")
  file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/lib)
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/lib/${name})
    # Ours point into the build folder.
    file(RPATH_REMOVE FILE ${CMAKE_INSTALL_PREFIX}/lib/${name})
  endforeach()
]])
