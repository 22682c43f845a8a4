cmake_minimum_required(VERSION 4.4)
project(bitsieve_examples LANGUAGES C CXX)

set(CMAKE_C_STANDARD 23)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

if(NOT TARGET bitsieve::bitsieve)
  find_package(bitsieve 0.1 REQUIRED)
endif()

add_executable(daily_ingest daily_ingest.cpp)
target_link_libraries(daily_ingest PRIVATE bitsieve::bitsieve)

add_executable(nearest_colour nearest_colour.c)
target_link_libraries(nearest_colour PRIVATE bitsieve::bitsieve)
