// The little of CUDA's runtime that the NCCL transport calls. nccl.cpp beside it has the rules.
#pragma once

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming,performance-enum-size): they are CUDA's
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorNotReady };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaMemoryType {
  cudaMemoryTypeUnregistered,
  cudaMemoryTypeHost,
  cudaMemoryTypeDevice,
  cudaMemoryTypeManaged
};
struct cudaPointerAttributes {
  cudaMemoryType type;
};
using cudaStream_t = struct StandInStream*;
using cudaEvent_t = struct StandInEvent*;
inline constexpr unsigned cudaEventDisableTiming = 2;

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaMalloc(void** at, std::size_t bytes);
cudaError_t cudaMallocHost(void** at, std::size_t bytes);
cudaError_t cudaFree(void* at);
cudaError_t cudaFreeHost(void* at);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* at);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaStreamQuery(cudaStream_t stream);
// NOLINTEND(readability-identifier-naming,performance-enum-size)

/// What kmuon sees of an instance of Kokkos::Cuda.
struct StandInSpace {
  static cudaStream_t cuda_stream();
};
