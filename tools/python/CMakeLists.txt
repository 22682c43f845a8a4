find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS arguments.cpp maintenance.cpp
                    module.cpp rows.cpp search.cpp)
target_link_libraries(_core PRIVATE bitsieve_internal)
bitsieve_link_static_libstdcxx(_core)
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(_core PRIVATE "LINKER:--version-script=${exports}")
set_target_properties(_core PROPERTIES LINK_DEPENDS "${exports}")
target_compile_definitions(_core PRIVATE BITSIEVE_VERSION="${PROJECT_VERSION}")
install(TARGETS _core LIBRARY DESTINATION bitsieve COMPONENT python)
