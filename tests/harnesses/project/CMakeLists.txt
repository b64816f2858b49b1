cmake_minimum_required(VERSION 3.16)
project(checksum CXX)

find_library(BENCHMARK benchmark REQUIRED)

add_library(checksum STATIC src/checksum.cpp)
add_executable(timing src/timing.cpp)
target_link_libraries(timing checksum ${BENCHMARK} pthread)
add_executable(verify src/verify.cpp)
target_link_libraries(verify checksum)
