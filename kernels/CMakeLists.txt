target_sources(kmuon PRIVATE arena.cpp backends.cpp contraction.cpp hardware.cpp blas/kokkos_kernels.cpp
  cpu/gemm.cpp gpu/device_mpi.cpp portable/block_map.cpp portable/reduce.cpp)
# An object of its own, which a test replaces.
set_source_files_properties(gpu/device_mpi.cpp TARGET_DIRECTORY kmuon
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Kept apart from Kokkos, so that a device compiler never sees the intrinsics.
add_library(kmuon_microkernels OBJECT cpu/dispatch.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(kmuon_microkernels PRIVATE cpu/x86/avx2.cpp cpu/x86/avx512.cpp)
  set_source_files_properties(cpu/x86/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  # GCC 12's own AVX-512 headers trip its warnings about uninitialized values.
  set_source_files_properties(cpu/x86/avx512.cpp PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma;$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(kmuon_microkernels PRIVATE cpu/arm/neon.cpp)
endif()
if(CMAKE_CXX_COMPILER MATCHES "nvcc_wrapper$")
  target_compile_options(kmuon_microkernels PRIVATE --host-only)
elseif(CMAKE_CXX_COMPILER MATCHES "hipcc$")
  target_compile_options(kmuon_microkernels PRIVATE -xc++)
endif()
target_include_directories(kmuon_microkernels PRIVATE ${PROJECT_BINARY_DIR}/include)
target_compile_features(kmuon_microkernels PRIVATE cxx_std_20)
set_target_properties(kmuon_microkernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
kmuon_strict(kmuon_microkernels)
target_sources(kmuon PRIVATE $<TARGET_OBJECTS:kmuon_microkernels>)

if(kmuon_has_KOKKOS_KERNELS)
  target_link_libraries(kmuon PUBLIC Kokkos::kokkoskernels)
  target_compile_definitions(kmuon PUBLIC KMUON_WITH_KOKKOS_KERNELS)
endif()

if(CUDA IN_LIST Kokkos_DEVICES)
  find_package(CUDAToolkit REQUIRED)
  target_sources(kmuon PRIVATE gpu/cublas.cpp)
  target_link_libraries(kmuon PRIVATE CUDA::cublas)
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
