# The shared library, with its headers and the files by which CMake and pkg-config find it.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(exports "${CMAKE_CURRENT_LIST_DIR}/exports.map")
list(TRANSFORM bitsieve_modules REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(bitsieve_shared SHARED ${objects})
target_link_libraries(bitsieve_shared PRIVATE bitsieve_c)
target_link_options(bitsieve_shared PRIVATE "LINKER:--version-script=${exports}"
                                            LINKER:-Bsymbolic-functions)
target_include_directories(bitsieve_shared
                           INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(bitsieve_shared INTERFACE cxx_std_23)
# Until 1.0, a minor version may change the ABI.
set_target_properties(bitsieve_shared PROPERTIES
    OUTPUT_NAME bitsieve EXPORT_NAME bitsieve LINK_DEPENDS "${exports}"
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS bitsieve_shared EXPORT bitsieve)
install(DIRECTORY include/bitsieve TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/bitsieve")
install(EXPORT bitsieve NAMESPACE bitsieve:: FILE bitsieve-config.cmake
        DESTINATION "${package_directory}")
write_basic_package_version_file(bitsieve-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/bitsieve-config-version.cmake" DESTINATION "${package_directory}")

# The path is relative, so that it stays valid under `cmake --install --prefix` and after a move.
file(RELATIVE_PATH pkgconfig_to_headers "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/bitsieve.pc.in bitsieve.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/bitsieve.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
