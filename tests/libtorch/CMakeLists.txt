cmake_minimum_required(VERSION 3.22)
project(libtorch_test CXX)

find_package(kmuon REQUIRED)
find_package(doctest REQUIRED)
add_subdirectory(../../examples/libtorch example EXCLUDE_FROM_ALL)
add_executable(libtorch_test libtorch_test.cpp)
target_link_libraries(libtorch_test PRIVATE kmuon::kmuon libtorch doctest::doctest)
