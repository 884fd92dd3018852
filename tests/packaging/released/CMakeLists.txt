# The examples of a released commit, in RELEASED, against an installed kmuon.
cmake_minimum_required(VERSION 3.22)
project(released C CXX Fortran)

find_package(kmuon 0.1 REQUIRED COMPONENTS sweep)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
function(kmuon_strict target)  # they ask for the project's own warnings, which are not the point
endfunction()
add_subdirectory(${RELEASED} examples)
