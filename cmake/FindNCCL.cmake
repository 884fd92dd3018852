# NCCL for a Kokkos with CUDA, and RCCL for one with HIP. NCCL_ROOT may say where it is.
if(HIP IN_LIST Kokkos_DEVICES)
  find_path(NCCL_INCLUDE_DIR rccl/rccl.h HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY rccl HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES lib)
else()
  find_package(CUDAToolkit QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
unset(NCCL_RECENT_HEADER)
foreach(header nccl.h rccl/rccl.h)
  if(EXISTS ${NCCL_INCLUDE_DIR}/${header} AND NOT NCCL_RECENT_HEADER)
    # It came with communicators that do not block.
    file(STRINGS ${NCCL_INCLUDE_DIR}/${header} NCCL_RECENT_HEADER REGEX ncclCommFinalize LIMIT_COUNT 1)
  endif()
endforeach()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR NCCL_RECENT_HEADER
  REASON_FAILURE_MESSAGE "kmuon needs NCCL or RCCL 2.14 or later.")
