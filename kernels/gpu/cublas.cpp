#include <cublas_v2.h>

#include <array>
#include <memory>

#include <kmuon/kernels/gpu/handles.hpp>
#include <kmuon/kernels/gpu/vendor.hpp>

namespace kmuon::detail::blas {
namespace {

void check(cublasStatus_t status, const char* call) {
  require<Error>(status == CUBLAS_STATUS_SUCCESS, call, " failed: ", cublasGetStatusString(status));
}

void check(cudaError_t status, const char* call) {
  require<Error>(status == cudaSuccess, call, " failed: ", cudaGetErrorString(status));
}

cublasHandle_t create() {
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "cublasCreate");
  // Otherwise a split of K may be added up in the 16-bit type of the result. This is also the
  // default math mode, in which fp32 does not become TF32.
  check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
        "cublasSetMathMode");
  return handle;
}

void destroy(cublasHandle_t handle) { check(cublasDestroy(handle), "cublasDestroy"); }

cudaDataType type_of(const Argument& x) {
  return std::array{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F}[static_cast<int>(x.type)];
}

cublasOperation_t operation(const Argument& x) { return x.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

}  // namespace

void Vendor::gemm(const VendorSpace& exec, const Call& call) {
  const Argument &a = call.a, &b = call.b, &c = call.c;
  const Scalars scalars(call);
  const auto sums = a.type == ScalarType::fp64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  check(cudaSetDevice(exec.cuda_device()), "cudaSetDevice");
  with_handle(exec.cuda_device(), exec.cuda_stream(), create, destroy, [&](cublasHandle_t handle) {
    // Each time, since a new stream may have the address of one that was destroyed.
    check(cublasSetStream(handle, exec.cuda_stream()), "cublasSetStream");
    if (c.list != nullptr) {
      return check(cublasGemmBatchedEx(handle, operation(a), operation(b), call.m, call.n, call.k,
                                       scalars.alpha(),                                          //
                                       a.list, type_of(a), a.leading_dimension,                  //
                                       b.list, type_of(b), b.leading_dimension, scalars.beta(),  //
                                       c.list, type_of(c), c.leading_dimension, call.batch, sums,
                                       CUBLAS_GEMM_DEFAULT),
                   "cublasGemmBatchedEx");
    }
    check(cublasGemmStridedBatchedEx(
              handle, operation(a), operation(b), call.m, call.n, call.k, scalars.alpha(),  //
              a.data, type_of(a), a.leading_dimension, a.batch_stride,                      //
              b.data, type_of(b), b.leading_dimension, b.batch_stride, scalars.beta(),      //
              c.data, type_of(c), c.leading_dimension, c.batch_stride, call.batch, sums,
              CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  });
}

Index Vendor::free_bytes(const VendorSpace& exec) {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaSetDevice(exec.cuda_device()), "cudaSetDevice");
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<Index>(free);
}

std::string Vendor::device_name(const VendorSpace& exec) { return exec.cuda_device_prop().name; }

}  // namespace kmuon::detail::blas
