cmake_minimum_required(VERSION 3.22)
if(PROJECT_NAME AND NOT CMAKE_CXX_COMPILER_LOADED)
  message(FATAL_ERROR "kmuon links as C++, so add CXX to the languages of your project().")
endif()
project(kmuon VERSION 0.2.0 LANGUAGES CXX)

set(KMUON_BACKEND "" CACHE STRING "A backend that Kokkos must have: OPENMP, CUDA, HIP or SYCL")
option(KMUON_INSTALL "Generate the rules to install and package kmuon" ${PROJECT_IS_TOP_LEVEL})
option(KMUON_PYTHON_MODULE "Build the Python module, as pip does" OFF)
option(KMUON_WERROR "Treat warnings in kmuon's source as errors" OFF)
option(KMUON_SANITIZE "Build with ASan and UBSan" OFF)
option(KMUON_FUZZ "Build for libFuzzer, with Clang" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
include(GNUInstallDirs)
include(cmake/flags.cmake)
include(cmake/parts.cmake)

include(cmake/find-kokkos.cmake)
find_package(nlohmann_json REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

set(MPI_CXX_SKIP_MPICXX ON)
kmuon_part(MPI "MPI" ON MPI)
if(TARGET Kokkos::kokkoskernels)
  kmuon_part(KOKKOS_KERNELS "the engine over Kokkos Kernels" ON)
elseif(Kokkos_DIR)
  list(APPEND CMAKE_PREFIX_PATH ${Kokkos_DIR}/..)
  kmuon_part(KOKKOS_KERNELS "the engine over Kokkos Kernels" ON KokkosKernels)
else()  # an installed Kokkos Kernels would bring in a second Kokkos beside the parent's
  kmuon_part(KOKKOS_KERNELS "the engine over Kokkos Kernels" OFF KokkosKernels)
endif()
# PyTorch brings its own NCCL, which the Python module must not meet a second time.
if((CUDA IN_LIST Kokkos_DEVICES OR HIP IN_LIST Kokkos_DEVICES) AND NOT SKBUILD)
  list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
  kmuon_part(NCCL "the transport over NCCL or RCCL" ON NCCL)
elseif(KMUON_NCCL AND NOT KMUON_NCCL STREQUAL AUTO)
  message(FATAL_ERROR "KMUON_NCCL needs a Kokkos with CUDA or HIP, and is not for pip's build.")
endif()
kmuon_part(PROGRAM "the kmuon program" ${PROJECT_IS_TOP_LEVEL} CLI11)
kmuon_part(EXAMPLES "the examples" ${PROJECT_IS_TOP_LEVEL})
kmuon_part(BENCHMARKS "the benchmarks" ${PROJECT_IS_TOP_LEVEL} benchmark CLI11)
kmuon_part(SWEEP "the sweep of variants" ${PROJECT_IS_TOP_LEVEL} benchmark CLI11 LAPACK)
kmuon_part(TESTS "the tests" ${PROJECT_IS_TOP_LEVEL} doctest LAPACK)

# The engines live in kernels/, and are included as <kmuon/kernels/...>.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/kmuon)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_BINARY_DIR}/include/kmuon/kernels SYMBOLIC)

add_library(kmuon
  src/instantiations.cpp src/algebra/checks.cpp src/algebra/labeled.cpp src/capi/kmuon.cpp
  src/comm/agreement.cpp src/comm/channel.cpp src/comm/communicator.cpp src/comm/transport.cpp
  src/comm/world.cpp
  src/core/error.cpp src/core/memory.cpp src/core/overlap_index.cpp src/core/shape.cpp
  src/core/matrix_form.cpp src/core/tensor.cpp
  src/distributed/costs.cpp src/distributed/distribution.cpp src/distributed/fingerprint.cpp
  src/distributed/forecast.cpp src/distributed/problem.cpp src/distributed/route.cpp
  src/distributed/orthogonalize.cpp src/distributed/plan.cpp src/distributed/bands.cpp
  src/distributed/shared_rounds.cpp src/distributed/subset.cpp src/distributed/buckets.cpp
  src/exec/convert.cpp
  src/io/checkpoint_reader.cpp src/io/checkpoint_writer.cpp src/io/file.cpp src/io/manifest.cpp
  src/io/rank_file.cpp src/io/safetensors.cpp src/io/strict_json.cpp
  src/batch/local_plan.cpp
  src/functions/matrix_function.cpp src/functions/problem.cpp src/functions/spelled.cpp
  src/functions/deflation/short_schedule.cpp src/functions/root/root_iteration.cpp
  src/functions/polar/default_runs.cpp src/functions/polar/generator.cpp
  src/functions/polar/named_schedules.cpp src/functions/polar/options.cpp
  src/functions/polar/polar_plan.cpp src/functions/polar/schedule.cpp
  src/functions/polar/truncated_polar.cpp src/functions/polar/variant.cpp
  src/plans/inverse_root.cpp
  src/optim/loss_scaling.cpp src/optim/preflight.cpp src/optim/registry.cpp src/optim/saved.cpp
  src/optim/saved_settings.cpp src/optim/rule.cpp src/optim/step_plan.cpp
  src/optim/masters.cpp src/optim/owners.cpp src/optim/restart.cpp src/optim/state.cpp
  src/optim/zero_weights.cpp
  src/partition/grid.cpp src/partition/partition.cpp src/partition/window.cpp
  src/tape/backward.cpp src/tape/flow.cpp src/tape/record.cpp)
add_library(kmuon::kmuon ALIAS kmuon)
target_include_directories(kmuon PUBLIC $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_BINARY_DIR}/include>")
target_compile_features(kmuon PUBLIC cxx_std_20)
target_link_libraries(kmuon PUBLIC Kokkos::kokkos PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(kmuon SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
# Programs compile much of kmuon's headers, so a minor version changes the binary interface.
set_target_properties(kmuon PROPERTIES POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
kmuon_strict(kmuon)
kmuon_prefer_own_code(kmuon)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CUDA IN_LIST Kokkos_DEVICES)
  # Or it builds each part of an expression in memory, which shows in the time of small matrices.
  target_compile_options(kmuon PRIVATE --param=sra-max-scalarization-size-Ospeed=4096)
endif()
if(kmuon_has_MPI)
  target_sources(kmuon PRIVATE src/comm/mpi.cpp)
  target_link_libraries(kmuon PUBLIC MPI::MPI_CXX)
  target_compile_definitions(kmuon PUBLIC KMUON_WITH_MPI)
endif()
if(kmuon_has_NCCL)
  target_sources(kmuon PRIVATE src/comm/nccl.cpp)
  set_source_files_properties(src/comm/nccl.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(kmuon SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(kmuon PRIVATE ${NCCL_LIBRARY})
  target_compile_definitions(kmuon PUBLIC KMUON_WITH_NCCL)
endif()
add_subdirectory(kernels)

# For a code that includes only kmuon.h. It passes on no language standard and no compiler flag.
add_library(kmuon_c INTERFACE)
add_library(kmuon::c ALIAS kmuon_c)
target_include_directories(kmuon_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(kmuon_c INTERFACE $<LINK_ONLY:kmuon>)
set_target_properties(kmuon_c PROPERTIES EXPORT_NAME c)

# A compiled module would fit one compiler only, so Fortran programs get its source.
add_library(kmuon_fortran INTERFACE)
add_library(kmuon::fortran ALIAS kmuon_fortran)
target_sources(kmuon_fortran INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/kmuon/kmuon.f90>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/kmuon/kmuon.f90>)
target_link_libraries(kmuon_fortran INTERFACE kmuon_c)
set_target_properties(kmuon_fortran PROPERTIES EXPORT_NAME fortran)

if((SKBUILD OR KMUON_PYTHON_MODULE) AND PROJECT_IS_TOP_LEVEL)
  add_subdirectory(src/python)
endif()
if(kmuon_has_PROGRAM)
  add_subdirectory(src/cli)
endif()
if(kmuon_has_BENCHMARKS OR kmuon_has_SWEEP)
  add_subdirectory(bench)
endif()
if(kmuon_has_EXAMPLES)
  include(CheckLanguage)
  foreach(language C Fortran)
    check_language(${language})
    if(CMAKE_${language}_COMPILER)
      enable_language(${language})
    else()
      message(NOTICE "kmuon: leaving out the ${language} example, because no compiler was found")
    endif()
  endforeach()
  add_subdirectory(examples)
endif()
if(kmuon_has_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(KMUON_INSTALL)
  include(cmake/install.cmake)
endif()
