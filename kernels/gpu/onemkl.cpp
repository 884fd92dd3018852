#include <mkl_version.h>

#include <array>
#include <memory>
#include <oneapi/mkl/blas.hpp>

#include <kmuon/kernels/gpu/vendor.hpp>

namespace kmuon::detail::blas {
namespace {

namespace mkl = oneapi::mkl;

mkl::transpose operation(const Argument& x) {
  return x.transposed ? mkl::transpose::trans : mkl::transpose::nontrans;
}

// oneMKL takes a group's numbers by address, and may read them until it has multiplied.
template <class Factor, class Sum>
void gemm_of_lists(sycl::queue& queue, const Call& call) {
  struct Group {
    mkl::transpose op_a, op_b;
    std::int64_t m, n, k, lda, ldb, ldc, size;
    Sum alpha, beta;
  };
  const Argument &a = call.a, &b = call.b, &c = call.c;
  const auto g = std::make_shared<Group>(Group{
      operation(a), operation(b), call.m, call.n, call.k, a.leading_dimension, b.leading_dimension,
      c.leading_dimension, call.batch, static_cast<Sum>(call.alpha), static_cast<Sum>(call.beta)});
  mkl::blas::column_major::gemm_batch(
      queue, &g->op_a, &g->op_b, &g->m, &g->n, &g->k, &g->alpha,                          //
      const_cast<const Factor**>(reinterpret_cast<Factor**>(a.list)), &g->lda,            //
      const_cast<const Factor**>(reinterpret_cast<Factor**>(b.list)), &g->ldb, &g->beta,  //
      reinterpret_cast<Sum**>(c.list), &g->ldc, 1, &g->size, mkl::blas::compute_mode::standard);
  queue.submit([&](sycl::handler& after) { after.host_task([g] {}); });
}

// The standard compute mode, so that MKL_BLAS_COMPUTE_MODE cannot turn fp32 into TF32 or bf16.
template <class Factor, class Sum>
void gemm_in(sycl::queue& queue, const Call& call) {
  const Argument &a = call.a, &b = call.b, &c = call.c;
  if (c.list != nullptr) return gemm_of_lists<Factor, Sum>(queue, call);
  // oneMKL wants room for a whole result even in a batch of one.
  const Index c_stride = call.batch == 1 ? Index{c.leading_dimension} * call.n : c.batch_stride;
  mkl::blas::column_major::gemm_batch(
      queue, operation(a), operation(b), call.m, call.n, call.k, static_cast<Sum>(call.alpha),
      static_cast<const Factor*>(a.data), a.leading_dimension, a.batch_stride,  //
      static_cast<const Factor*>(b.data), b.leading_dimension, b.batch_stride,
      static_cast<Sum>(call.beta),  //
      static_cast<Sum*>(c.data), c.leading_dimension, c_stride, call.batch,
      mkl::blas::compute_mode::standard);
}

}  // namespace

void Vendor::gemm(const VendorSpace& exec, const Call& call) {
  constexpr std::array by_type{gemm_in<mkl::bfloat16, float>, gemm_in<sycl::half, float>,
                               gemm_in<float, float>, gemm_in<double, double>};
  try {
    by_type.at(static_cast<int>(call.a.type))(exec.sycl_queue(), call);
  } catch (const std::exception& error) {
    throw Error(concat("oneMKL's gemm_batch failed: ", error.what()));
  }
}

bool Vendor::syrk(const VendorSpace& exec, const Call& call) {
  const Argument &a = call.a, &c = call.c;
  if (size_of(a.type) == 2) return false;
  const auto in = [&]<class T>(T alpha, T beta) {
    mkl::blas::column_major::syrk_batch(
        exec.sycl_queue(), mkl::uplo::upper, operation(a), call.n, call.k, alpha,
        static_cast<const T*>(a.data), a.leading_dimension, a.batch_stride, beta,
        static_cast<T*>(c.data), c.leading_dimension, c.batch_stride, call.batch,
        mkl::blas::compute_mode::standard);
  };
  try {
    a.type == ScalarType::fp64 ? in(call.alpha, call.beta)
                               : in(static_cast<float>(call.alpha), static_cast<float>(call.beta));
  } catch (const std::exception& error) {
    throw Error(concat("oneMKL's syrk_batch failed: ", error.what()));
  }
  return true;
}

std::string Vendor::version() { return concat(__INTEL_MKL__, '.', __INTEL_MKL_UPDATE__); }

void Vendor::start(const VendorSpace&) {}  // oneMKL has no handles

// Only some drivers tell how much of it is free.
Index Vendor::free_bytes(const VendorSpace& exec) {
  const sycl::device device = exec.sycl_queue().get_device();
  return static_cast<Index>(device.has(sycl::aspect::ext_intel_free_memory)
                                ? device.get_info<sycl::ext::intel::info::device::free_memory>()
                                : device.get_info<sycl::info::device::global_mem_size>());
}

std::string Vendor::device_name(const VendorSpace& exec) {
  return exec.sycl_queue().get_device().get_info<sycl::info::device::name>();
}

}  // namespace kmuon::detail::blas
