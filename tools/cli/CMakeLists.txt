bitsieve_find_package(CLI11)
add_subdirectory(input)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(bitsieve_cli ${sources})
set_target_properties(bitsieve_cli PROPERTIES OUTPUT_NAME bitsieve
                                              RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
target_link_libraries(bitsieve_cli PRIVATE bitsieve_internal bitsieve_input CLI11::CLI11
                                           bitsieve_xxhash simdjson::simdjson)
bitsieve_link_static_libstdcxx(bitsieve_cli)
target_compile_definitions(bitsieve_cli PRIVATE BITSIEVE_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  install(TARGETS bitsieve_cli RUNTIME DESTINATION bitsieve_command COMPONENT python)
else()
  install(TARGETS bitsieve_cli)
endif()
