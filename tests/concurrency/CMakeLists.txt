# The tests that start threads of their own. `dev.sh sanitize-threads` builds these alone.
lockstep_add_tests(concurrency lockstep::lockstep)
target_include_directories(concurrency-tests PRIVATE ${PROJECT_SOURCE_DIR}/common/src)
