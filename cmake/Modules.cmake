# Parsing the standard headers takes longer than compiling a small source file, so each target is
# by default one translation unit. File-private names must therefore be unique within a target.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Adds the static library bitsieve_NAME for the sources in `directory`, whose last component is
# NAME. The other arguments are its dependencies.
macro(bitsieve_add_module directory)
  get_filename_component(module_name "${directory}" NAME)
  file(GLOB sources CONFIGURE_DEPENDS "${directory}/*.cpp")
  add_library(bitsieve_${module_name} STATIC ${sources})
  target_include_directories(bitsieve_${module_name} PUBLIC "${PROJECT_SOURCE_DIR}"
                                                            "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(bitsieve_${module_name} PUBLIC ${ARGN})
  list(APPEND bitsieve_modules bitsieve_${module_name})
endmacro()

# With a base directory, two checkouts share ccache's objects if their build directories have the
# same relative path.
if(CMAKE_CXX_COMPILER_LAUNCHER MATCHES "^([^;]*/)?ccache$")
  list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}")
endif()
