# Lays out the wheel's bin/ and lib/, with our own libraries. `dev.sh wheel` then adds those of the system.

# The older RPATH, unlike RUNPATH, also serves the libraries' own libraries.
target_link_options(parity-test PRIVATE LINKER:--disable-new-dtags)
set_target_properties(parity-test PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS parity-test DESTINATION bin)
install(TARGETS lockstep_private_files DESTINATION lib/lockstep)

# A wheel holds no symbolic links, so each library is copied under the name by which it is loaded.
foreach(module IN ITEMS common data eager graph parity)
  set_target_properties(lockstep_${module} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  install(FILES $<TARGET_FILE:lockstep_${module}> DESTINATION lib RENAME $<TARGET_SONAME_FILE_NAME:lockstep_${module}>)
endforeach()
