if(NOT TARGET bitsieve_input)
  add_subdirectory("${PROJECT_SOURCE_DIR}/tools/cli/input" input)
endif()
target_compile_options(bitsieve_input PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(bitsieve_input PUBLIC -fsanitize=fuzzer-no-link)

add_executable(fuzz_input input.cpp)
target_include_directories(fuzz_input PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzz_input PRIVATE bitsieve_input simdjson::simdjson)
target_link_options(fuzz_input PRIVATE -fsanitize=fuzzer)

# libFuzzer writes new inputs to the first directory, so the seeds are never modified.
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/corpus")
add_test(NAME fuzz_input COMMAND fuzz_input -seed=1 -runs=3000 -max_len=512 -malloc_limit_mb=256
                                 corpus "${CMAKE_CURRENT_SOURCE_DIR}/seeds")
