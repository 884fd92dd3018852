cmake_minimum_required(VERSION 3.22)
project(rules CXX)

if(NOT TARGET kmuon::kmuon)
  find_package(kmuon REQUIRED)
endif()
add_executable(own_rules main.cpp)
target_link_libraries(own_rules PRIVATE kmuon::kmuon)
# For the same bits on any partition.
target_compile_options(own_rules PRIVATE -ffp-contract=off)
