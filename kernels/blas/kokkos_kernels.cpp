// KokkosBlas::gemm reaches a vendor's BLAS only for views of one type and one layout, and has no
// batched form.
#include <kmuon/kernels/blas/kokkos_kernels.hpp>

#ifdef KMUON_WITH_KOKKOS_KERNELS
#include <KokkosBlas3_gemm.hpp>
#endif

namespace kmuon::detail::kokkos_kernels {

#ifdef KMUON_WITH_KOKKOS_KERNELS
namespace {

template <class ExecSpace, class T>
auto view(const blas::Argument& x, Index matrix, Index rows, Index cols) {
  if (x.transposed) std::swap(rows, cols);
  const Kokkos::View<T**, Kokkos::LayoutLeft, typename ExecSpace::device_type,
                     Kokkos::MemoryTraits<Kokkos::Unmanaged>>
      padded(static_cast<T*>(x.data) + matrix * x.batch_stride, x.leading_dimension, cols);
  return Kokkos::subview(padded, std::pair<Index, Index>(0, rows), Kokkos::ALL);
}

template <class T, class ExecSpace>
void gemm_in(const ExecSpace& exec, const blas::Call& call) {
  const auto flag = [](const blas::Argument& x) { return x.transposed ? "T" : "N"; };
  for (Index i = 0; i < call.batch; ++i) {
    call_blas([](const auto&... arguments) { KokkosBlas::gemm(arguments...); }, exec, flag(call.a),
              flag(call.b), static_cast<T>(call.alpha),
              view<ExecSpace, const T>(call.a, i, call.m, call.k),
              view<ExecSpace, const T>(call.b, i, call.k, call.n), static_cast<T>(call.beta),
              view<ExecSpace, T>(call.c, i, call.m, call.n));
  }
}

}  // namespace

template <class ExecSpace>
void Library::gemm(const ExecSpace& exec, const blas::Call& call) {
  call.c.type == ScalarType::fp64 ? gemm_in<double>(exec, call) : gemm_in<float>(exec, call);
}

#define KMUON_LIBRARY_GEMM(Space, prefix) \
  template void Library::gemm(const Space&, const blas::Call&);
KMUON_FOR_DEFAULT_SPACES(KMUON_LIBRARY_GEMM, )
#if defined(KOKKOS_ENABLE_SERIAL) &&                                    \
    (defined(KOKKOS_ENABLE_OPENMP) || defined(KOKKOS_ENABLE_THREADS) || \
     defined(KOKKOS_ENABLE_HPX))
KMUON_LIBRARY_GEMM(Kokkos::Serial, )
#endif

BackendTraits Backend::traits(Processor processor) {
  BackendTraits traits{.details = "KokkosBlas::gemm",
                       .precisions = {Precision::fp32, Precision::fp64},
                       .row_multiple = 8};
  if (processor == Processor::gpu) return traits;
  traits.row_multiple = 16;
#ifndef KOKKOSKERNELS_ENABLE_TPL_BLAS
  traits.is_tuned = false;
#endif
  traits.details += traits.is_tuned ? ", with a host BLAS" : ", with no host BLAS";
  return traits;
}
#else
BackendTraits Backend::traits(Processor) { return {"kmuon was built without Kokkos Kernels"}; }
#endif

}  // namespace kmuon::detail::kokkos_kernels
