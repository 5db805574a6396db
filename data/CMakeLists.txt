lockstep_add_module(data)
target_link_libraries(lockstep_data PUBLIC lockstep_common
                      PRIVATE JPEG::JPEG PNG::PNG ZLIB::ZLIB PkgConfig::LOCKSTEP_READERS Threads::Threads)
if(LOCKSTEP_WITH_TIFF)
  target_link_libraries(lockstep_data PRIVATE TIFF::TIFF)
else()
  set_source_files_properties(src/formats/tiff.cpp PROPERTIES HEADER_FILE_ONLY ON)
  target_compile_definitions(lockstep_data PRIVATE LOCKSTEP_WITHOUT_TIFF)
endif()
# The parsers share the byte readers of safetensors.
target_include_directories(lockstep_data PRIVATE ${PROJECT_SOURCE_DIR}/common/src)
add_library(lockstep::data ALIAS lockstep_data)
