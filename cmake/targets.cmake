# Makes one translation unit of each folder of the target's sources, so names must be unique within a folder. Highway
# includes a kernel's source once per instruction set, so those stay by themselves.
function(lockstep_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes the united sources for headers, where a type from an unnamed namespace would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    file(STRINGS ${source} includes_itself REGEX "hwy/foreach_target.h")
    if(NOT includes_itself)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# Settings shared by everything that this project compiles. Target options follow the user's CMAKE_CXX_FLAGS on the
# command line, so the floating-point rules here win over a -ffast-math there.
function(lockstep_configure target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CXX_EXTENSIONS OFF)
  if(LOCKSTEP_UNITY_BUILD)
    lockstep_unite(${target})
  endif()
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow -fno-fast-math -ffp-contract=off
                         $<$<NOT:$<CONFIG:Debug>>:-O2>)
  # Options are given as designated initializers, which leave most fields at their defaults on purpose.
  target_compile_options(${target} PRIVATE -Wno-missing-field-initializers)
  # Errors and reports name source lines by their path in the project, wherever it was built.
  target_compile_options(${target} PRIVATE -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/= -fmacro-prefix-map=../=)
  if(LOCKSTEP_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 reports overlapping copies in plain std::string concatenation (its bug 105329).
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
  # Clang reports a deprecated call inside libstdc++ 12's own std::stable_sort. GCC still reports any of ours.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
  if(LOCKSTEP_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
    target_link_options(${target} PRIVATE -fsanitize=${LOCKSTEP_SANITIZE})
  endif()
endfunction()

# For code that only drives the library (tests, samples, the command line), where optimising costs build time and
# gains nothing.
function(lockstep_configure_driver target)
  lockstep_configure(${target})
  target_compile_options(${target} PRIVATE -Og)
endfunction()

# The shared library lockstep_MODULE, from src/ and include/ of the current folder.
function(lockstep_add_module module)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
  add_library(lockstep_${module} SHARED ${sources})
  lockstep_configure(lockstep_${module})
  set_target_properties(lockstep_${module} PROPERTIES EXPORT_NAME ${module} VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_compile_features(lockstep_${module} PUBLIC cxx_std_20)
  target_compile_options(lockstep_${module} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
  target_include_directories(lockstep_${module}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE src)
endfunction()
