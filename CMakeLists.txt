cmake_minimum_required(VERSION 4.4)
project(bitsieve VERSION 0.1.0 DESCRIPTION "An embedded vector database" LANGUAGES CXX)

option(BITSIEVE_CLI "Build the bitsieve command" ${PROJECT_IS_TOP_LEVEL})
option(BITSIEVE_INSTALL "Build the shared library, and install it" ${PROJECT_IS_TOP_LEVEL})
option(BITSIEVE_PYTHON "Build the Python module" OFF)
option(BITSIEVE_TESTS "Build the tests" OFF)
option(BITSIEVE_FUZZERS "Build the libFuzzer targets (clang)" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# What is installed goes on finding libraries that are outside the system's folders.
if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
  set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()
# -fPIC for programs too, so that one precompiled header serves every target.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
add_compile_options(-Wall -Wextra -fPIC -fno-semantic-interposition)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/QuickBuilds.cmake)

# A room is a folder with one job. It may use only the rooms that it links.
macro(bitsieve_room name folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_library(bitsieve_${name} STATIC ${sources})
  target_include_directories(bitsieve_${name} PUBLIC "${PROJECT_SOURCE_DIR}"
                                                     "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(bitsieve_${name} PUBLIC ${ARGN})
  list(APPEND bitsieve_rooms bitsieve_${name})
endmacro()

bitsieve_room(io engine/io Threads::Threads bitsieve_boost bitsieve_xxhash)
bitsieve_room(wal wal bitsieve_io)
bitsieve_room(simd engine/simd bitsieve_io bitsieve_xsimd Eigen3::Eigen)
bitsieve_room(quantize engine/quantize bitsieve_simd)
bitsieve_room(graph engine/graph bitsieve_quantize bitsieve_hnswlib)
bitsieve_room(store engine/store bitsieve_graph bitsieve_wal bitsieve_lmdb roaring::roaring
              simdjson::simdjson)
bitsieve_room(query engine/query bitsieve_store nlohmann_json::nlohmann_json)
bitsieve_room(db engine/db bitsieve_query)
bitsieve_room(c tools/c bitsieve_db)

target_compile_definitions(bitsieve_c PRIVATE BITSIEVE_VERSION="${PROJECT_VERSION}")

bitsieve_precompile(bitsieve_io PRIVATE ${bitsieve_standard_headers})
foreach(room ${bitsieve_rooms})
  if(NOT room MATCHES "_(io|simd)$")  # In simd, each file has its own instruction set.
    bitsieve_precompile(${room} REUSE_FROM bitsieve_io)
  endif()
endforeach()

# An estimate must not depend on which copy of a loop computed it.
target_compile_options(bitsieve_quantize PRIVATE -ffp-contract=off)
# -fopenmp-simd only permits reordered sums in the loops that ask; it links no runtime.
target_compile_options(bitsieve_simd PRIVATE -O3 -fopenmp-simd -fno-math-errno
                                             $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(engine/simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(
    engine/simd/avx512.cpp
    PROPERTIES COMPILE_OPTIONS "-mfma;-mf16c;-mavx512bw;-mavx512cd;-mavx512dq;-mavx512vl;-mavx512vnni")
else()
  set_source_files_properties(engine/simd/avx2.cpp engine/simd/avx512.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set_source_files_properties(engine/simd/neon.cpp PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

if(BITSIEVE_FUZZERS)  # Coverage of the code that reads files and filters.
  foreach(room io wal store query db)
    target_compile_options(bitsieve_${room} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  target_link_options(bitsieve_io PUBLIC -fsanitize=fuzzer-no-link)
endif()

# The public interface for this project's own programs, which share the engine's dependencies.
add_library(bitsieve_internal INTERFACE)
target_include_directories(bitsieve_internal INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(bitsieve_internal INTERFACE $<LINK_ONLY:bitsieve_c>)

# Within a build bitsieve::bitsieve is static. Installed, the same name is the shared library.
include(cmake/StaticLibrary.cmake)
if(BITSIEVE_INSTALL)
  include(cmake/Install.cmake)
endif()
if(BITSIEVE_CLI)
  add_subdirectory(tools/cli)
endif()
if(BITSIEVE_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  bitsieve_require(Python_FOUND "Python 3.11 or later, with its headers" python3-dev)
  add_subdirectory(tools/python)
endif()
if(BITSIEVE_CLI AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(bench/native EXCLUDE_FROM_ALL)
endif()
if(BITSIEVE_TESTS OR BITSIEVE_FUZZERS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(CMAKE_UNITY_BUILD)
  bitsieve_group_sources("${PROJECT_SOURCE_DIR}")
endif()
