cmake_minimum_required(VERSION 3.16)
set(CMAKE_CXX_COMPILER_FORCED TRUE)  # Trying the compiler out would take as long as the build.
project(checksum CXX)

add_library(checksum STATIC src/checksum.cpp)
add_executable(timing src/timing.cpp)
target_link_libraries(timing checksum benchmark pthread)
add_executable(verify src/verify.cpp)
target_link_libraries(verify checksum)
