add_library(bitsieve_test_support STATIC support/data.cpp support/simulated_disk.cpp)
target_link_libraries(bitsieve_test_support PUBLIC bitsieve_api)
set(format_1_directory "${CMAKE_CURRENT_SOURCE_DIR}/data/format-1")

if(BITSIEVE_TESTS)
  bitsieve_find_package(doctest)
  add_library(bitsieve_test_main OBJECT support/main.cpp)
  target_link_libraries(bitsieve_test_main PUBLIC doctest::doctest)
  # Under clang 22, doctest names test cases by line number, which is not unique in a unity build.
  target_compile_definitions(bitsieve_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                       DOCTEST_COUNTER=__COUNTER__)

  file(GLOB sources CONFIGURE_DEPENDS wal/*.cpp engine/*/*.cpp crash/*.cpp)
  set(BITSIEVE_TEST_FILES "" CACHE STRING "Compile only the *_test.cpp files that match this regex")
  if(BITSIEVE_TEST_FILES)
    set(omitted_sources ${sources})
    list(FILTER omitted_sources INCLUDE REGEX "_test.cpp$")
    list(FILTER omitted_sources EXCLUDE REGEX "(${BITSIEVE_TEST_FILES})[^/]*$")
    list(REMOVE_ITEM sources ${omitted_sources})
  endif()
  add_executable(bitsieve_tests ${sources})
  target_link_libraries(bitsieve_tests PRIVATE bitsieve_test_main bitsieve_test_support)
  set_source_files_properties(crash/simulation.cpp PROPERTIES COMPILE_DEFINITIONS
                              BITSIEVE_FORMAT_1_DIRECTORY="${format_1_directory}")
  # One translation unit for each directory.
  set_target_properties(bitsieve_tests PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(GET directory FILENAME group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
  # The tests' own code is mostly assertions, which take longer to optimize than to run.
  target_compile_options(bitsieve_tests PRIVATE -Og)
  target_compile_options(bitsieve_test_main PRIVATE -O0)

  # One CTest test for each file, so that they run in parallel.
  list(FILTER sources INCLUDE REGEX "_test.cpp$")
  foreach(source ${sources})
    get_filename_component(name "${source}" NAME_WE)
    add_test(NAME ${name} COMMAND bitsieve_tests "--source-file=*/${name}.cpp")
    set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
  add_test(NAME portable_kernels_test COMMAND bitsieve_tests "--source-file=*/rows_test.cpp")
  set_tests_properties(portable_kernels_test PROPERTIES ENVIRONMENT BITSIEVE_KERNELS=portable)

  enable_language(C)
  add_subdirectory(tools/c)
  # The examples are listed here only for clang-tidy. The tests in install/ run them.
  add_subdirectory(../examples examples EXCLUDE_FROM_ALL)
endif()

if(BITSIEVE_FUZZERS)
  add_library(bitsieve_fuzz_support OBJECT fuzz/harness.cpp)
  target_link_libraries(bitsieve_fuzz_support PUBLIC bitsieve_test_support)
  add_subdirectory(fuzz/cli)
  foreach(reader log manifest graph segment)
    add_executable(fuzz_${reader} fuzz/${reader}.cpp)
    target_link_libraries(fuzz_${reader} PRIVATE bitsieve_fuzz_support)
    target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz_${reader} COMMAND fuzz_${reader} -seed=1 -runs=200 -max_len=128
                                         -malloc_limit_mb=256)
  endforeach()

  set(large_graph_directory "${CMAKE_CURRENT_BINARY_DIR}/format-1-large-graph")
  file(ARCHIVE_EXTRACT INPUT "${CMAKE_CURRENT_SOURCE_DIR}/data/archives/format-1/large-graph.tar.xz"
       DESTINATION "${large_graph_directory}")
  target_compile_definitions(fuzz_graph PRIVATE BITSIEVE_FORMAT_1_DIRECTORY="${format_1_directory}"
                             BITSIEVE_LARGE_GRAPH_DIRECTORY="${large_graph_directory}")

  add_executable(fuzz_filter fuzz/filter.cpp)
  target_link_libraries(fuzz_filter PRIVATE bitsieve_api nlohmann_json::nlohmann_json)
  target_link_options(fuzz_filter PRIVATE -fsanitize=fuzzer)
  add_test(NAME fuzz_filter COMMAND fuzz_filter -seed=1 -runs=20000 -max_len=64
                                    -malloc_limit_mb=256)
endif()
