// Evaluates an assignment of named tensors that has a reduction. It reduces first, and then maps
// what stands around the reduction.
#pragma once

#include <kmuon/algebra/tensor_assignment.hpp>
#include <kmuon/kernels/backends.hpp>
#include <kmuon/kernels/portable/reduce.hpp>

namespace kmuon::detail {

template <class Reduced, class Executor, class AnyAssignment>
void map_around(const Executor& executor, const AnyAssignment& assignment, const Labeled& reduced) {
  Operands outer = assignment.outer();
  outer.at[outer.reduced()] = reduced;
  map_tensors(executor, assignment.template outer_kernel<Reduced>(), outer);
}

template <class Right>
inline constexpr bool has_epilogue = !std::is_same_v<typename Right::formula_type, ReadReduced>;

template <class Executor, class T, class Out, class Right>
void contract(const Executor& executor, const ChosenGemm<Executor, T>& real_gemm,
              const TensorAssignment<Out, Right>& assignment, const Reserve& reserve) {
  using Reduction = typename Right::reduction_type;
  using Sum = std::conditional_t<Complex<typename decltype(assignment.inner_kernel())::value_type>,
                                 Kokkos::complex<Real<T>>, T>;
  constexpr unsigned types = Reduction::inner_type::form.types;
  constexpr ScalarType stored = scalar_type<Sum>();
  static_assert((types & ~bit_of(stored) & ~bit_of(part_type(stored))) == 0,
                "kmuon: the factors' scalar type is not the one that this precision stores.");

  // The numbers in the product are its value where both tensors are 1.
  const auto& product = assignment.right.reduction.inner;
  Sum one(1.F);
  std::byte* const ones[] = {reinterpret_cast<std::byte*>(&one),
                             reinterpret_cast<std::byte*>(&one)};
  const auto coefficient =
      converted<Arithmetic<Sum>>(product.formula.template at<double, void>(ones, 0));

  const Operands outer = assignment.outer();
  const Contraction contraction(
      outer, product.tensors[0], product.tensors[1],
      {Reduction::batch, Reduction::rows, Reduction::cols, Reduction::reduced},
      has_epilogue<Right>);
  const ChosenGemm<Executor, Sum> gemm{real_gemm.kind, real_gemm.precision};
  const auto kernel = assignment.template outer_kernel<Sum>();
  if constexpr (RunsBlocks<Executor>) {
    if (gemm.contract_by_tiles(executor, contraction, coefficient, DenseLoop(kernel), reserve))
      return;
  }
  if (const auto sums = gemm.contract(executor, contraction, coefficient, reserve))
    map_around<Sum>(executor, assignment, *sums);
}

template <class Executor, class Out, class Right>
void reduce(const Executor& executor, const TensorAssignment<Out, Right>& assignment,
            const Reserve& reserve) {
  using Reduction = typename Right::reduction_type;
  const auto kernel = assignment.inner_kernel();
  using Total = Arithmetic<typename decltype(kernel)::value_type, double>;
  Operands inner = assignment.inner();
  const ReductionPlan plan(inner, Reduction::kept, Reduction::reduced, Executor::processor);
  inner.at[0] = assignment.result;
  const bool is_direct = !has_epilogue<Right> && Complex<Out> == Complex<Total> &&
                         assignment.result.size() == plan.outputs && !overlaps_an_input(inner);
  const Index bytes = is_direct ? 0 : plan.outputs * Index{sizeof(Total)};
  const std::optional<std::byte*> memory =
      reserve(bytes + plan.scratch_bytes(scalar_type<Total>()));
  if (!memory) return;
  std::byte* const scratch = *memory;
  // The result may have an axis of its own under the name of a reduced one.
  inner.at[0] = is_direct ? assignment.result.along(Reduction::kept)
                          : assignment.inner().packed(scratch, scalar_type<Total>(), plan.kept);
  reduce_tensors<Reduction::op>(executor, kernel, inner, plan, scratch + bytes);
  if (!is_direct) map_around<Total>(executor, assignment, inner.at[0]);
}

}  // namespace kmuon::detail
