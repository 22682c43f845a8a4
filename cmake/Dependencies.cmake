# Finds the system's libraries. A missing one is a fatal error that gives the install command.

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/debian-packages.txt" bitsieve_packages)

# Fails unless the variable named by `found` is true. Further arguments are extra packages to list.
function(bitsieve_require found name)
  if(NOT ${found})
    string(JOIN " " packages ${bitsieve_packages} ${ARGN})
    message(FATAL_ERROR "Bitsieve needs ${name}. On Debian or Ubuntu:\n"
                        "  sudo apt-get install ${packages}")
  endif()
endfunction()

macro(bitsieve_find_package name)
  find_package(${name} QUIET ${ARGN})
  bitsieve_require(${name}_FOUND ${name})
endmacro()

# Defines the target bitsieve_`name` for a header-only library.
function(bitsieve_find_headers name header)
  find_path(BITSIEVE_${name}_INCLUDE ${header})
  bitsieve_require(BITSIEVE_${name}_INCLUDE ${name})
  add_library(bitsieve_${name} INTERFACE IMPORTED)
  target_include_directories(bitsieve_${name} INTERFACE "${BITSIEVE_${name}_INCLUDE}")
endfunction()

find_package(Threads REQUIRED)
bitsieve_find_headers(xsimd xsimd/xsimd.hpp)  # Its CMake package requires the unused xtl.
bitsieve_find_package(Eigen3)
bitsieve_find_package(roaring)
bitsieve_find_package(simdjson)
bitsieve_find_package(nlohmann_json)
bitsieve_find_headers(boost boost/interprocess/mapped_region.hpp)
bitsieve_find_headers(hnswlib hnswlib/hnswlib.h)
bitsieve_find_headers(xxhash xxhash.h)
bitsieve_find_headers(lmdb lmdb.h)
find_library(BITSIEVE_lmdb_LIBRARY lmdb)
bitsieve_require(BITSIEVE_lmdb_LIBRARY LMDB)
target_link_libraries(bitsieve_lmdb INTERFACE "${BITSIEVE_lmdb_LIBRARY}")

file(STRINGS "${BITSIEVE_lmdb_INCLUDE}/lmdb.h" lmdb_version
     REGEX "^#define MDB_VERSION_(MAJOR[ \t]+0|MINOR[ \t]+9)$")
list(LENGTH lmdb_version lmdb_version_matches)
if(NOT lmdb_version_matches EQUAL 2)
  message(FATAL_ERROR "Bitsieve needs LMDB 0.9: other release series write a different file format.")
endif()
