cmake_minimum_required(VERSION 3.22)
project(fit_c C)

if(NOT TARGET kmuon::c)
  find_package(kmuon REQUIRED)
endif()
add_executable(fit_c fit.c)
target_link_libraries(fit_c PRIVATE kmuon::c)
