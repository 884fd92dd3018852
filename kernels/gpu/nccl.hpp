// NCCL or RCCL, which have the same names, and their runtimes, which differ in a prefix.
#pragma once

#include <Kokkos_Macros.hpp>

#ifdef KOKKOS_ENABLE_HIP
#include <hip/hip_runtime_api.h>
#include <rccl/rccl.h>
#define KMUON_GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#include <nccl.h>
#define KMUON_GPU(name) cuda##name
#endif

namespace kmuon::detail {

#ifdef KOKKOS_ENABLE_HIP
using PointerAttributes = hipPointerAttribute_t;
inline hipError_t allocate_pinned(void** at, size_t bytes) { return hipHostMalloc(at, bytes, 0); }
inline hipError_t free_pinned(void* at) { return hipHostFree(at); }
#else
using PointerAttributes = cudaPointerAttributes;
inline cudaError_t allocate_pinned(void** at, size_t bytes) { return cudaMallocHost(at, bytes); }
inline cudaError_t free_pinned(void* at) { return cudaFreeHost(at); }
#endif

}  // namespace kmuon::detail
