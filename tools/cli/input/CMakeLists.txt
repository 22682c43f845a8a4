# The input file readers. They use only the public headers, so the fuzzer does not link the engine.

bitsieve_find_headers(csv csv.h)
find_library(BITSIEVE_csv_LIBRARY csv)
bitsieve_require(BITSIEVE_csv_LIBRARY libcsv)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(bitsieve_input STATIC ${sources})
target_include_directories(bitsieve_input PUBLIC "${PROJECT_SOURCE_DIR}/include")
target_include_directories(bitsieve_input SYSTEM PUBLIC "${BITSIEVE_csv_INCLUDE}")
target_link_libraries(bitsieve_input PUBLIC "${BITSIEVE_csv_LIBRARY}"
                                     PRIVATE simdjson::simdjson nlohmann_json::nlohmann_json)
