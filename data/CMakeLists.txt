lockstep_add_module(data)
target_link_libraries(lockstep_data PUBLIC lockstep_common
                      PRIVATE JPEG::JPEG PNG::PNG TIFF::TIFF ZLIB::ZLIB PkgConfig::LOCKSTEP_READERS Threads::Threads)
# The parsers share the byte readers of safetensors.
target_include_directories(lockstep_data PRIVATE ${PROJECT_SOURCE_DIR}/common/src)
add_library(lockstep::data ALIAS lockstep_data)
