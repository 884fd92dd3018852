# The built-in rules, alone and beside code that compiles the same templates with other flags.
cmake_minimum_required(VERSION 3.22)
project(own_flags C CXX)
find_package(kmuon 0.2 REQUIRED)

add_library(own_code OBJECT own_code.cpp)
target_compile_options(own_code PRIVATE -O3 -march=native -ffp-contract=fast)
target_link_libraries(own_code PUBLIC kmuon::kmuon)

add_executable(alone built_in.c)
target_link_libraries(alone PRIVATE kmuon::kmuon)
add_executable(beside_own_code built_in.c)
target_link_libraries(beside_own_code PRIVATE own_code)
