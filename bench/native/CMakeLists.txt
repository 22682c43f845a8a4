# The benchmark programs that must be native code. bench/run builds them.
add_executable(bitsieve_width width.cpp)
target_link_libraries(bitsieve_width PRIVATE bitsieve_internal nlohmann_json::nlohmann_json)

add_executable(bitsieve_line_cost line_cost.cpp)
target_link_libraries(bitsieve_line_cost PRIVATE bitsieve_simd)
