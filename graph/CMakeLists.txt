lockstep_add_module(graph)
target_link_libraries(lockstep_graph PUBLIC lockstep_common PRIVATE lockstep_eager)
# Whoever links this gets the readers of data too, unless that target sets the property LOCKSTEP_WITHOUT_DATA.
target_link_libraries(lockstep_graph
                      INTERFACE $<$<NOT:$<BOOL:$<TARGET_PROPERTY:LOCKSTEP_WITHOUT_DATA>>>:$<TARGET_NAME:lockstep_data>>)
# Fusing passes look into ops and build kernels.
target_include_directories(lockstep_graph PRIVATE ${PROJECT_SOURCE_DIR}/common/src)
add_library(lockstep::lockstep ALIAS lockstep_graph)
set_target_properties(lockstep_graph PROPERTIES EXPORT_NAME lockstep)
