# Rejects an unsupported compiler, and lets the built binaries find its C++ runtime.

include(CheckCXXSourceCompiles)

string(CONCAT compiler_requirement
       "Bitsieve needs GCC 16 or later, or clang 22 or later with the libstdc++ of GCC 16. "
       "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 16)
   AND NOT (CMAKE_CXX_COMPILER_ID STREQUAL "Clang"
            AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22))
  message(FATAL_ERROR "${compiler_requirement}. Set CXX to a supported compiler and use a new "
                      "build directory. docs/installing.md says how to install one.")
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  check_cxx_source_compiles([[
      #include <version>
      static_assert(_GLIBCXX_RELEASE >= 16);
      int main() {}
  ]] BITSIEVE_HAS_LIBSTDCXX_16)
  if(NOT BITSIEVE_HAS_LIBSTDCXX_16)
    unset(BITSIEVE_HAS_LIBSTDCXX_16 CACHE)
    message(FATAL_ERROR "${compiler_requirement}, but uses another standard library. Add "
                        "--gcc-install-dir=DIRECTORY to CMAKE_CXX_FLAGS, where DIRECTORY "
                        "contains the libgcc.a of GCC 16.")
  endif()
endif()

# A compiler outside the system's prefix has a newer libstdc++ than the dynamic loader finds.
find_file(libstdcxx_path libstdc++.so PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
if(libstdcxx_path AND NOT CMAKE_CROSSCOMPILING)
  file(REAL_PATH "${libstdcxx_path}" libstdcxx_path)
  cmake_path(GET libstdcxx_path PARENT_PATH libstdcxx_directory)
  if(NOT libstdcxx_directory MATCHES "^(/usr)?/lib(64)?(/${CMAKE_LIBRARY_ARCHITECTURE})?$")
    # Not CMAKE_BUILD_RPATH: CMake omits the compiler's implicit link directories from a run path.
    add_link_options(
        "$<$<NOT:$<BOOL:$<TARGET_PROPERTY:BITSIEVE_STATIC_LIBSTDCXX>>>:LINKER:-rpath,${libstdcxx_directory}>")
  endif()
endif()

# Gives `target` a private copy of libstdc++, so that it runs whichever version the system has or
# the process has already loaded. Call it in the directory that defines `target`.
function(bitsieve_link_static_libstdcxx target)
  set_target_properties(${target} PROPERTIES BITSIEVE_STATIC_LIBSTDCXX ON)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
  # libgcc.a precedes libgcc_s and supplies the arithmetic routines, which an old libgcc_s lacks.
  # The unwinder stays shared: pthread_exit uses the system's, and aborts in a frame with another.
  set(CMAKE_CXX_STANDARD_LIBRARIES "${CMAKE_CXX_STANDARD_LIBRARIES} -l:libstdc++.a -l:libgcc.a"
      PARENT_SCOPE)
endfunction()
