// Turns an assignment with a reduction into a task. All that the task points to lies on the stack,
// so it is handed to a function, and not returned.
#pragma once

#include <kmuon/algebra/factors.hpp>
#include <kmuon/algebra/tensor_assignment.hpp>
#include <kmuon/kernels/tensors/builtins.hpp>

namespace kmuon::detail {

/// Any Code is like a Compiler. A tape's compiles derivatives too.
template <class Code, Use U, Reducer Op = Reducer::sum, class Kernel>
TensorFactor formula_factor(const Kernel& kernel, const Labeled* tensors) {
  return {{tensors, static_cast<std::size_t>(Kernel::tensors - 1)},
          {Code::template code<Kernel, U, Op>(), &kernel, is_real_copy<Kernel>}};
}

/// One group of factors, with its tensors side by side.
template <class Value, class Formula>
struct FactorGroup {
  ElementKernel<Value, Real<Value>, void, Formula> kernel;
  Labeled tensors[Formula::tensors] = {};

  FactorGroup(const Formula& formula, const Labeled* all, unsigned own) : kernel{formula} {
    for (Labeled* next = tensors; own != 0; own >>= 1, ++all) {
      if ((own & 1U) != 0) *next++ = *all;
    }
  }

  template <class Code>
  [[nodiscard]] TensorFactor factor() const {
    if constexpr (Leaf<Formula>) {
      return {tensors,
              {},
              Complex<typename Formula::scalar> && kernel.formula.conjugated,
              Formula::is_constant};
    } else {
      return formula_factor<Code, Use::both>(kernel, tensors);
    }
  }
};

/// Takes a formula apart into sums of products.
template <class Code, class Value, class Inner>
struct SumsOfProducts {
  using Axes = typename Inner::axes_list;

  const Inner& inner;

  /// Calls take(first sum). `sum` has what all share, and the sums that follow.
  template <int First, class Formula, class Take>
  void with_sums(const Formula& formula, TensorSum sum, const Take& take) const {
    using G = GroupingOf<First, Formula, Axes>;
    const auto factors = factors_of<First>(formula);
    sum.coefficient *= converted<Coefficient>(
        product_of_group<G, numbers_group>(factors).template at<double, void>(nullptr, Index{}));
    constexpr int only = G::groups.only_factor, count = G::groups.count;
    if constexpr (only >= 0 && has_contraction<First, Formula, Axes>()) {
      constexpr int first = std::tuple_element_t<only, typename G::factors_type>::first;
      const auto& both = std::get<only>(factors).formula;
      TensorSum second = sum;
      if (is_call_of<std::remove_cvref_t<decltype(both)>, Minus>) second.coefficient *= -1.0;
      with_sums<first + decltype(both.first)::tensors>(both.others.first, second,
                                                       [&](const TensorSum& rest) {
                                                         sum.next = &rest;
                                                         with_sums<first>(both.first, sum, take);
                                                       });
    } else {
      constexpr AxisSet own = G::groups.axes(G::groups.tensors(all_groups));
      if (sum.index == nullptr) {  // a term that lacks a summed axis is the same all along it
        sum.coefficient *=
            AxisExtents({inner.tensors, Inner::formula_type::tensors}).size(sum.summed & ~own);
        sum.summed &= own;
      }
      if constexpr (G::groups.may_not_fit()) {
        const auto whole = group<G, all_groups>(factors);
        sum.whole = formula_factor<Code, Use::both>(whole.kernel, whole.tensors);
        with_groups<G>(factors, std::make_integer_sequence<int, count>{}, sum, take);
      } else {
        with_groups<G>(factors, std::make_integer_sequence<int, count>{}, sum, take);
      }
    }
  }

 private:
  template <class G, int Number>
  [[nodiscard]] auto group(const typename G::factors_type& factors) const {
    constexpr unsigned own = G::groups.tensors(Number);
    using Formula = decltype(product_of_group<G, Number>(factors));
    return FactorGroup<Value, Formula>(product_of_group<G, Number>(factors), inner.tensors, own);
  }

  template <class G, int... Number, class Take>
  void with_groups([[maybe_unused]] const typename G::factors_type& factors,
                   std::integer_sequence<int, Number...>, TensorSum sum, const Take& take) const {
    [[maybe_unused]] const auto groups = std::make_tuple(group<G, Number>(factors)...);
    const std::array<TensorFactor, sizeof...(Number)> erased{
        std::get<Number>(groups).template factor<Code>()...};
    sum.factors = erased;
    take(sum);
  }
};

/// What an assignment's reduction is done in, on an engine for matrices of T.
template <class T, class AnyAssignment>
struct ReductionTypes {
  using Reduction = typename AnyAssignment::Reduction;
  using Inner = typename Reduction::inner_type;
  static constexpr bool contracts =
      Reduction::op == Reducer::sum &&
      has_contraction<0, typename Inner::formula_type, typename Inner::axes_list>();
  /// Otherwise it is one formula, which is reduced as it is computed.
  static constexpr bool has_steps = contracts || Reduction::scatters;

  using Term = typename decltype(std::declval<AnyAssignment>().inner_kernel())::value_type;
  using Value = std::conditional_t<contracts && std::is_same_v<Real<T>, double>,
                                   Arithmetic<Term, double>, Term>;
  static constexpr unsigned engine_types =
      bit_of(scalar_type<T>()) |
      (Complex<Value> ? bit_of(scalar_type<Value>()) | bit_of(scalar_type<Real<Value>>()) : 0);
  static constexpr bool in_engine_precision =
      contracts && std::is_same_v<Real<Value>, Real<T>> && (Inner::form.types & ~engine_types) == 0;
  using Stored = std::conditional_t<in_engine_precision && !Complex<Value>, T, Value>;
};

/// Calls take(target, sum).
template <class Code, class T, class Out, class Right, class Take>
void with_task(const TensorAssignment<Out, Right>& assignment, Precision precision,
               const Take& take) {
  using Types = ReductionTypes<T, TensorAssignment<Out, Right>>;
  using Reduction = typename Types::Reduction;
  using Stored = typename Types::Stored;
  const Reduction& reduction = assignment.right.reduction;
  const auto outer = assignment.template outer_kernel<Stored>();
  const TensorTarget target{assignment.result,
                            formula_factor<Code, Use::map>(outer, assignment.right.tensors),
                            std::is_same_v<typename Right::formula_type, ReadReduced>};
  TensorSum sum{.type = scalar_type<Stored>(), .summed = Reduction::reduced, .op = Reduction::op};
  if constexpr (Reduction::scatters) sum.index = &reduction.index;
  if constexpr (Types::contracts) {
    sum.contract = Code::template contract<Stored>;
    sum.precision = Types::in_engine_precision ? precision
                    : is_wide(sum.type)        ? Precision::fp64
                                               : Precision::fp32;
  }
  if constexpr (Types::has_steps) {
    const SumsOfProducts<Code, typename Types::Value, typename Types::Inner> sums{reduction.inner};
    sums.template with_sums<0>(reduction.inner.formula, sum,
                               [&](const TensorSum& first) { take(target, first); });
  } else {
    const auto inner = assignment.inner_kernel();
    const TensorFactor factor =
        formula_factor<Code, Use::reduce, Reduction::op>(inner, reduction.inner.tensors);
    sum.factors = {&factor, 1};
    take(target, sum);
  }
}

}  // namespace kmuon::detail
