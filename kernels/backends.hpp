// The table of back ends, and the GEMM that stands for any of them.
#pragma once

#include <tuple>

#include <kmuon/kernels/blas/kokkos_kernels.hpp>
#include <kmuon/kernels/complex.hpp>
#include <kmuon/kernels/cpu/gemm.hpp>
#include <kmuon/kernels/gpu/vendor.hpp>
#include <kmuon/kernels/parts.hpp>
#include <kmuon/kernels/portable/gemm.hpp>
#include <kmuon/kernels/portable/tiny.hpp>

namespace kmuon::detail {

/// The quickest first. A row has a `kind`, its traits(processor), and gemm<Executor, T>(precision)
/// for the executors and types that it serves.
using Backends =
    std::tuple<cpu::Backend<EngineKind::x86>, cpu::Backend<EngineKind::amx>,
               cpu::Backend<EngineKind::arm>, blas::VendorBackend<EngineKind::cuda>,
               blas::VendorBackend<EngineKind::hip>, blas::VendorBackend<EngineKind::sycl>,
               kokkos_kernels::Backend, portable::Backend>;

/// The GEMM of the back end that choose_engine has returned.
template <class Executor, class T>
struct ChosenGemm {
  using value_type = T;

  EngineKind kind;
  Precision precision;

  [[nodiscard]] Index scratch_bytes(const ProductShape& shape, int workers) const;
  void evaluate(const Executor& executor, const Assignment<T>& assignment,
                GemmScratch& scratch) const;
  /// Only a part of one matrix, which has a product. That of a symmetric result is whole rows of
  /// its lower triangle, and is mirrored. A general result has no multiple of the identity.
  void evaluate_part(const Executor& executor, const Assignment<T>& assignment, const Tile& part,
                     GemmScratch& scratch) const;

  /// With the epilogue on each tile while it is in cache. Returns false if the GEMM cannot.
  bool contract_by_tiles(const Executor& executor, const Contraction& contraction,
                         Arithmetic<T> coefficient, const DenseLoop& epilogue,
                         const Reserve& reserve) const;
  /// Returns the product, unless that went straight to the result.
  std::optional<Labeled> contract(const Executor& executor, const Contraction& contraction,
                                  Arithmetic<T> coefficient, const Reserve& reserve) const;

 private:
  template <class Action, class... Rows>
  void with_gemm(const Action& action, std::tuple<Rows...>) const {
    if constexpr (Complex<T>) {
      with_scalar(storage_type(precision), [&]<class Part>(Part) {
        if constexpr (!Complex<Part> && std::is_same_v<Real<Part>, Real<T>>)
          action(ComplexGemm<ChosenGemm<Executor, Part>>{{kind, precision}});
      });
    } else {
      const auto try_row = [&]<class Row>(Row) {
        if constexpr (requires { Row::template gemm<Executor, T>(precision); }) {
          if (Row::kind == kind) action(Row::template gemm<Executor, T>(precision));
        }
      };
      (try_row(Rows{}), ...);
    }
  }
};

template <class Executor, class T>
Index ChosenGemm<Executor, T>::scratch_bytes(const ProductShape& shape, int workers) const {
  Index bytes = 0;
  with_gemm([&](const auto& gemm) { bytes = gemm.scratch_bytes(shape, workers); }, Backends{});
  return bytes;
}

template <class Executor, class T>
void ChosenGemm<Executor, T>::evaluate(const Executor& executor, const Assignment<T>& assignment,
                                       GemmScratch& scratch) const {
  bool has_gemm = false;
  const auto action = [&](const auto& gemm) {
    has_gemm = true;
    if constexpr (!requires { gemm.vectorizes_across_batches; }) {
      if (suits_one_thread(assignment)) return evaluate_by_threads(executor, assignment);
    }
    gemm.evaluate(executor, assignment, scratch);
  };
  with_gemm(action, Backends{});
  if (!has_gemm)
    throw Error(concat("the ", name_of(kind), " engine has no product for this executor"));
}

template <class Executor, class T>
void ChosenGemm<Executor, T>::evaluate_part(const Executor& executor,
                                            const Assignment<T>& assignment, const Tile& part,
                                            GemmScratch& scratch) const {
  const auto action = [&](const auto& gemm) {
    if constexpr (requires { gemm.evaluate_part(executor, assignment, part, scratch); }) {
      gemm.evaluate_part(executor, assignment, part, scratch);
    } else {
      evaluate_by_blocks(*this, executor, assignment, part, scratch);
    }
  };
  with_gemm(action, Backends{});
}

template <class Executor, class T>
bool ChosenGemm<Executor, T>::contract_by_tiles(const Executor& executor,
                                                const Contraction& contraction,
                                                Arithmetic<T> coefficient,
                                                const DenseLoop& epilogue,
                                                const Reserve& reserve) const {
  bool done = false;
  const auto action = [&](const auto& gemm) {
    if constexpr (requires {
                    gemm.contract(executor, contraction, coefficient, epilogue, reserve);
                  })
      done = gemm.contract(executor, contraction, coefficient, epilogue, reserve);
  };
  with_gemm(action, Backends{});
  return done;
}

template <class Executor, class T>
std::optional<Labeled> ChosenGemm<Executor, T>::contract(const Executor& executor,
                                                         const Contraction& contraction,
                                                         Arithmetic<T> coefficient,
                                                         const Reserve& reserve) const {
  return multiply_as_matrices(executor, *this, contraction, coefficient, reserve);
}

#define KMUON_GEMMS(Space, prefix)                                               \
  prefix template struct ChosenGemm<ExecutorFor<Space>, BFloat16>;               \
  prefix template struct ChosenGemm<ExecutorFor<Space>, Float16>;                \
  prefix template struct ChosenGemm<ExecutorFor<Space>, float>;                  \
  prefix template struct ChosenGemm<ExecutorFor<Space>, double>;                 \
  prefix template struct ChosenGemm<ExecutorFor<Space>, Kokkos::complex<float>>; \
  prefix template struct ChosenGemm<ExecutorFor<Space>, Kokkos::complex<double>>;
KMUON_FOR_DEFAULT_SPACES(KMUON_GEMMS, extern)

}  // namespace kmuon::detail
