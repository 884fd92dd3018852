target_sources(kmuon PRIVATE arena.cpp backends.cpp contraction.cpp hardware.cpp blas/kokkos_kernels.cpp
  cpu/gemm.cpp gpu/device_mpi.cpp portable/block_copy.cpp portable/block_map.cpp
  portable/block_reduction.cpp portable/reduce.cpp
  tensors/grouped.cpp tensors/indices.cpp tensors/products.cpp tensors/steps.cpp)
# An object of its own, which a test replaces.
set_source_files_properties(gpu/device_mpi.cpp TARGET_DIRECTORY kmuon
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Objects that are kept apart from Kokkos, so that a device compiler never sees the intrinsics.
function(kmuon_add_microkernels target)
  add_library(${target} OBJECT ${ARGN})
  if(CMAKE_CXX_COMPILER MATCHES "nvcc_wrapper$")
    target_compile_options(${target} PRIVATE --host-only)
  elseif(CMAKE_CXX_COMPILER MATCHES "hipcc$")
    target_compile_options(${target} PRIVATE -xc++)
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/include)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  kmuon_strict(${target})
endfunction()

kmuon_add_microkernels(kmuon_microkernels cpu/dispatch.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(kmuon_microkernels PRIVATE cpu/x86/avx2.cpp cpu/x86/avx512.cpp)
  set_source_files_properties(cpu/x86/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  # GCC 12's own AVX-512 headers trip its warnings about uninitialized values.
  set_source_files_properties(cpu/x86/avx512.cpp PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma;$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(kmuon_microkernels PRIVATE cpu/arm/neon.cpp)
endif()
target_sources(kmuon PRIVATE $<TARGET_OBJECTS:kmuon_microkernels>)

if(kmuon_has_KOKKOS_KERNELS)
  target_link_libraries(kmuon PUBLIC Kokkos::kokkoskernels)
  target_compile_definitions(kmuon PUBLIC KMUON_WITH_KOKKOS_KERNELS)
endif()

if(CUDA IN_LIST Kokkos_DEVICES)
  find_package(CUDAToolkit REQUIRED)
  target_sources(kmuon PRIVATE gpu/cublas.cpp)
  target_link_libraries(kmuon PRIVATE CUDA::cublas CUDA::cublasLt)
elseif(HIP IN_LIST Kokkos_DEVICES)
  find_package(rocblas REQUIRED HINTS ENV ROCM_PATH)
  target_sources(kmuon PRIVATE gpu/rocblas.cpp)
  target_link_libraries(kmuon PRIVATE roc::rocblas)
elseif(SYCL IN_LIST Kokkos_DEVICES)
  # The interface of 32-bit integers, because it also stands in for the program's own BLAS.
  find_path(MKL_INCLUDE_DIR oneapi/mkl/blas.hpp HINTS ENV MKLROOT PATH_SUFFIXES include REQUIRED)
  foreach(part sycl_blas intel_lp64 sequential core)
    find_library(MKL_${part} mkl_${part} HINTS ${MKL_INCLUDE_DIR}/../lib REQUIRED)
    target_link_libraries(kmuon PRIVATE ${MKL_${part}})
  endforeach()
  target_sources(kmuon PRIVATE gpu/onemkl.cpp)
  set_source_files_properties(gpu/onemkl.cpp TARGET_DIRECTORY kmuon PROPERTIES
    COMPILE_OPTIONS "-isystem;${MKL_INCLUDE_DIR}" SKIP_UNITY_BUILD_INCLUSION ON)
endif()
