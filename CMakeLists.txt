cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Training in eager and graph mode with the same bits, and a checker that explains divergences")

option(LOCKSTEP_BUILD_SAMPLES "Build the samples and parity-test" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_WITH_MPI "Build lockstep::distributed if MPI is found" ON)
option(LOCKSTEP_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
option(LOCKSTEP_UNITY_BUILD "Compile each folder as one unit, which halves the time of a clean build" ON)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(common)
add_subdirectory(data)
add_subdirectory(eager)
add_subdirectory(graph)
if(LOCKSTEP_WITH_MPI AND MPI_CXX_FOUND)
  add_subdirectory(distributed)
endif()
add_subdirectory(parity)

if(LOCKSTEP_BUILD_SAMPLES)
  add_subdirectory(samples)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()

if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
