#include "host_blas.hpp"

#include <dlfcn.h>

#include <filesystem>

template <class T>
using FortranGemm = void(const char*, const char*, const int*, const int*, const int*, const T*,
                         const T*, const int*, const T*, const int*, const T*, T*, const int*,
                         std::size_t, std::size_t);
template <class T>
using FortranSyrk = void(const char*, const char*, const int*, const int*, const T*, const T*,
                         const int*, const T*, T*, const int*, std::size_t, std::size_t);

extern "C" {
FortranGemm<float> sgemm_;
FortranGemm<double> dgemm_;
FortranSyrk<float> ssyrk_;
FortranSyrk<double> dsyrk_;
}

namespace kmuon::bench {
namespace {

using detail::blas::Argument, detail::blas::Call;

const char* flag_of(const Argument& x) { return x.transposed ? "T" : "N"; }

template <class T>
T* matrix_of(const Argument& x, Index i) {
  return static_cast<T*>(x.data) + i * x.batch_stride;
}

// With enough matrices, each thread takes whole ones, and the BLAS then starts none of its own.
template <class Body>
void for_matrices(Index batch, const Body& body) {
  using Host = Kokkos::DefaultHostExecutionSpace;
  if (batch >= 2 * Index{Host{}.concurrency()})
    return Kokkos::parallel_for("kmuon::bench::blas", Kokkos::RangePolicy<Host>(0, batch), body);
  for (Index i = 0; i < batch; ++i) body(i);
}

template <class T>
void gemm_by(FortranGemm<T>* gemm, const Call& call) {
  const Argument &a = call.a, &b = call.b, &c = call.c;
  const auto alpha = T(call.alpha), beta = T(call.beta);
  for_matrices(call.batch, [&](Index i) {
    gemm(flag_of(a), flag_of(b), &call.m, &call.n, &call.k, &alpha, matrix_of<T>(a, i),
         &a.leading_dimension, matrix_of<T>(b, i), &b.leading_dimension, &beta, matrix_of<T>(c, i),
         &c.leading_dimension, 1, 1);
  });
}

template <class T>
void syrk_by(FortranSyrk<T>* syrk, const Call& call) {
  const Argument &a = call.a, &c = call.c;
  const auto alpha = T(call.alpha), beta = T(call.beta);
  for_matrices(call.batch, [&](Index i) {
    syrk("U", flag_of(a), &call.n, &call.k, &alpha, matrix_of<T>(a, i), &a.leading_dimension, &beta,
         matrix_of<T>(c, i), &c.leading_dimension, 1, 1);
  });
}

}  // namespace

void HostBlas::gemm(const Exec&, const Call& call) {
  call.a.type == ScalarType::fp64 ? gemm_by<double>(dgemm_, call) : gemm_by<float>(sgemm_, call);
}

bool HostBlas::syrk(const Exec&, const Call& call) {
  call.a.type == ScalarType::fp64 ? syrk_by<double>(dsyrk_, call) : syrk_by<float>(ssyrk_, call);
  return true;
}

// OpenBLAS also tells its kernels and its threads. Of any other, the file's name is what there is.
std::string HostBlas::version() {
  if (void* const describe = dlsym(RTLD_DEFAULT, "openblas_get_config")) {
    const auto threads =
        reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "openblas_get_num_threads"));
    return detail::concat(reinterpret_cast<const char* (*)()>(describe)(), " threads=", threads());
  }
  Dl_info found{}, own{};
  dladdr(reinterpret_cast<void*>(&HostBlas::version), &own);
  if (dladdr(dlsym(RTLD_DEFAULT, "sgemm_"), &found) == 0 || found.dli_fbase == own.dli_fbase)
    return "a static BLAS";
  return std::filesystem::weakly_canonical(found.dli_fname).filename();
}

}  // namespace kmuon::bench
