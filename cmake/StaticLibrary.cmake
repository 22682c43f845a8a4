# The static library that applications link: one object that defines only the public symbols.
#
# A linker keeps one definition of each inline function and template instance. An application with
# another version of a header-only dependency, or other compiler flags, would therefore run its
# definitions in the engine, or the engine's in its own code. Hidden visibility does not prevent
# that within one link; local symbols do.

set(isolated_object "${PROJECT_BINARY_DIR}/bitsieve${CMAKE_CXX_OUTPUT_EXTENSION}")
get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
if(is_multi_config)
  set(isolated_object "${PROJECT_BINARY_DIR}/$<CONFIG>/bitsieve${CMAKE_CXX_OUTPUT_EXTENSION}")
endif()

# The first copy of an inline function is kept, so those compiled for optional instruction sets
# come last.
set(archives ${bitsieve_modules})
list(REMOVE_ITEM archives bitsieve_simd)
list(APPEND archives bitsieve_simd)
list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>")

set(isolate_script "${CMAKE_CURRENT_LIST_DIR}/IsolateSymbols.cmake")
set(exports "${CMAKE_CURRENT_LIST_DIR}/exports.map")
add_custom_command(
    OUTPUT "${isolated_object}"
    COMMAND "${CMAKE_COMMAND}" "-DLINKER=${CMAKE_LINKER}" "-DNM=${CMAKE_NM}"
            "-DOBJCOPY=${CMAKE_OBJCOPY}" "-DARCHIVES=${archives}" "-DEXPORTS=${exports}"
            "-DOUTPUT=${isolated_object}" -P "${isolate_script}"
    DEPENDS ${bitsieve_modules} "${isolate_script}" "${exports}"
    COMMENT "Localizing the private symbols of libbitsieve.a"
    VERBATIM)

add_library(bitsieve STATIC EXCLUDE_FROM_ALL "${isolated_object}")
add_library(bitsieve::bitsieve ALIAS bitsieve)
set_target_properties(bitsieve PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(bitsieve INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_compile_features(bitsieve INTERFACE cxx_std_23)

# An object file has no language. This empty source makes CMake link a C program as C++.
file(CONFIGURE OUTPUT link_language.cpp CONTENT "")
target_sources(bitsieve PRIVATE "${PROJECT_BINARY_DIR}/link_language.cpp")

foreach(module ${bitsieve_modules})
  get_target_property(dependencies ${module} LINK_LIBRARIES)
  list(REMOVE_ITEM dependencies ${bitsieve_modules})
  target_link_libraries(bitsieve PRIVATE ${dependencies})
  if(NOT PROJECT_IS_TOP_LEVEL)
    # objcopy needs machine code, even if the application uses link-time optimization.
    target_compile_options(${module} PRIVATE -fno-lto)
  endif()
endforeach()
