#include <rocblas/rocblas.h>

#include <array>
#include <memory>

#include <kmuon/kernels/gpu/handles.hpp>
#include <kmuon/kernels/gpu/team_scratch.hpp>
#include <kmuon/kernels/gpu/vendor.hpp>

namespace kmuon::detail::blas {
namespace {

void check(rocblas_status status, const char* call) {
  require<Error>(status == rocblas_status_success, call,
                 " failed: ", rocblas_status_to_string(status));
}

void check(hipError_t status, const char* call) {
  require<Error>(status == hipSuccess, call, " failed: ", hipGetErrorString(status));
}

rocblas_handle create() {
  rocblas_handle handle = nullptr;
  check(rocblas_create_handle(&handle), "rocblas_create_handle");
  // Before ROCm 7 the default lets results differ from run to run. 6.4 marks the call deprecated
  // only to announce that change.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
  check(rocblas_set_atomics_mode(handle, rocblas_atomics_not_allowed), "rocblas_set_atomics_mode");
#pragma clang diagnostic pop
  return handle;
}

template <class Use>
void with_library(const VendorSpace& exec, const Use& use) {
  const KeepCurrentDevice kept;
  check(hipSetDevice(exec.hip_device()), "hipSetDevice");
  use(StreamHandle(exec.hip_device(), exec.hip_stream(), create).handle);
}

rocblas_datatype type_of(ScalarType type) {
  return std::array{rocblas_datatype_bf16_r, rocblas_datatype_f16_r, rocblas_datatype_f32_r,
                    rocblas_datatype_f64_r}[static_cast<int>(type)];
}

rocblas_operation operation(const Argument& x) {
  return x.transposed ? rocblas_operation_transpose : rocblas_operation_none;
}

}  // namespace

void Vendor::start(const VendorSpace& exec) {
  give_team_scratch(exec);
  with_library(exec, [](rocblas_handle) {});
}

void Vendor::gemm(const VendorSpace& exec, const Call& call) { gemm_plus(exec, call, call.c); }

bool Vendor::gemm_plus(const VendorSpace& exec, const Call& call, const Argument& addend) {
  const Argument &a = call.a, &b = call.b, &c = addend, &d = call.c;
  const Scalars scalars(call);
  with_library(exec, [&](rocblas_handle handle) {
    check(rocblas_set_stream(handle, exec.hip_stream()), "rocblas_set_stream");
    // rocBLAS reads a C and writes a D, which may be one matrix. It documents 16-bit factors with
    // an fp32 result for gemm_ex, with which these calls share their dispatch on types.
    if (c.list != nullptr) {
      return check(
          rocblas_gemm_batched_ex(handle, operation(a), operation(b), call.m, call.n, call.k,
                                  scalars.alpha(),                                               //
                                  a.list, type_of(a.type), a.leading_dimension,                  //
                                  b.list, type_of(b.type), b.leading_dimension, scalars.beta(),  //
                                  c.list, type_of(c.type), c.leading_dimension,                  //
                                  d.list, type_of(d.type), d.leading_dimension, call.batch,
                                  type_of(arithmetic_type(a.type)), rocblas_gemm_algo_standard, 0,
                                  rocblas_gemm_flags_none),
          "rocblas_gemm_batched_ex");
    }
    check(rocblas_gemm_strided_batched_ex(
              handle, operation(a), operation(b), call.m, call.n, call.k, scalars.alpha(),   //
              a.data, type_of(a.type), a.leading_dimension, a.batch_stride,                  //
              b.data, type_of(b.type), b.leading_dimension, b.batch_stride, scalars.beta(),  //
              c.data, type_of(c.type), c.leading_dimension, c.batch_stride,                  //
              d.data, type_of(d.type), d.leading_dimension, d.batch_stride, call.batch,
              type_of(arithmetic_type(a.type)), rocblas_gemm_algo_standard, 0,
              rocblas_gemm_flags_none),
          "rocblas_gemm_strided_batched_ex");
  });
  return true;
}

bool Vendor::syrk(const VendorSpace& exec, const Call& call) {
  const Argument &a = call.a, &c = call.c;
  if (size_of(a.type) == 2) return false;
  with_library(exec, [&](rocblas_handle handle) {
    check(rocblas_set_stream(handle, exec.hip_stream()), "rocblas_set_stream");
    const auto in = [&]<class T>(T alpha, T beta, auto function) {
      check(function(handle, rocblas_fill_upper, operation(a), call.n, call.k, &alpha,
                     static_cast<const T*>(a.data), a.leading_dimension, a.batch_stride, &beta,
                     static_cast<T*>(c.data), c.leading_dimension, c.batch_stride, call.batch),
            "rocBLAS's syrk_strided_batched");
    };
    a.type == ScalarType::fp64 ? in(call.alpha, call.beta, rocblas_dsyrk_strided_batched)
                               : in(static_cast<float>(call.alpha), static_cast<float>(call.beta),
                                    rocblas_ssyrk_strided_batched);
  });
  return true;
}

std::string Vendor::version() {
  std::array<char, 128> text{};
  check(rocblas_get_version_string(text.data(), text.size()), "rocblas_get_version_string");
  return text.data();
}

Index Vendor::free_bytes(const VendorSpace& exec) {
  std::size_t free = 0;
  std::size_t total = 0;
  const KeepCurrentDevice kept;
  check(hipSetDevice(exec.hip_device()), "hipSetDevice");
  check(hipMemGetInfo(&free, &total), "hipMemGetInfo");
  return static_cast<Index>(free);
}

std::string Vendor::device_name(const VendorSpace& exec) { return exec.hip_device_prop().name; }

}  // namespace kmuon::detail::blas
