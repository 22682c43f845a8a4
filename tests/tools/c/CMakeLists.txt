file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(bitsieve_c_tests ${sources})
target_compile_options(bitsieve_c_tests PRIVATE -pedantic-errors -O0)
target_compile_definitions(bitsieve_c_tests PRIVATE _XOPEN_SOURCE=700)
target_link_libraries(bitsieve_c_tests PRIVATE bitsieve_internal Threads::Threads)
add_test(NAME c_abi_test COMMAND bitsieve_c_tests)

# The tests are C23, but the header supports every standard since C99.
foreach(standard c99 c11 c17)
  add_test(NAME ${standard}_header_test
           COMMAND "${CMAKE_C_COMPILER}" -std=${standard} -pedantic-errors -Wall -Wextra -Werror
                   -fsyntax-only "-I${PROJECT_SOURCE_DIR}/include" -include bitsieve/bitsieve.h
                   -x c /dev/null)
endforeach()
