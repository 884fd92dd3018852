cmake_minimum_required(VERSION 3.22)
project(train_libtorch CXX)

if(NOT TARGET kmuon::kmuon)
  find_package(kmuon REQUIRED)
endif()

# find_package(Torch) would need the CUDA toolkit, as PyPI's wheel is built with it.
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(TORCH_C10 c10 REQUIRED)
find_path(TORCH_HEADERS ATen/ATen.h REQUIRED)
add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${TORCH_HEADERS} ${TORCH_HEADERS}/torch/csrc/api/include)
target_link_libraries(libtorch INTERFACE ${TORCH_CPU} ${TORCH_C10})

add_executable(train_libtorch train.cpp)
target_link_libraries(train_libtorch PRIVATE kmuon::kmuon libtorch)
