// How `assign(tensor, expression)` becomes operands and element kernels.
#pragma once

#include <kmuon/algebra/indices.hpp>

namespace kmuon::detail {

template <class Out, class Right>
struct TensorAssignment {
  using Formula = typename Right::formula_type;
  using Reduction = typename Right::reduction_type;
  /// Arithmetic is in double if the result or any operand is.
  using R = std::conditional_t<((Right::form.types | bit_of(scalar_type<Out>())) &
                                (bit_of(ScalarType::fp64) | bit_of(ScalarType::complex128))) != 0,
                               double, float>;

  Labeled result;
  Right right;

  /// What stands around the reduction, whose value is an array of `Reduced`. Without one, it is
  /// all.
  template <class Reduced = void>
  [[nodiscard]] KOKKOS_FUNCTION auto outer_kernel() const {
    static_assert(
        Complex<Out> || !Complex<ResultOf<Formula, R, Reduced>>,
        "kmuon: a complex value cannot go into a real tensor; map RealPart or Abs over it.");
    return ElementKernel<Out, R, Reduced, Formula>{right.formula};
  }
  [[nodiscard]] KOKKOS_FUNCTION Operands outer() const {
    return {result, right.tensors, Formula::tensors};
  }

  [[nodiscard]] auto inner_kernel() const {
    using Inner = typename Reduction::inner_type::formula_type;
    using Value = ResultOf<Inner, R, void>;
    static_assert(Reduction::op == Reducer::sum || !Complex<Value>,
                  "kmuon: complex numbers have no max or min; map Abs over them.");
    return ElementKernel<Value, R, void, Inner>{right.reduction.inner.formula};
  }
  [[nodiscard]] Operands inner() const {
    return {{}, right.reduction.inner.tensors, Reduction::inner_type::formula_type::tensors};
  }
};

/// Its type is double, or a complex one if the expression's value is.
template <TensorValued A>
auto exact_value_of() {
  if constexpr (has_reduction<A>) {
    using Reduced = decltype(exact_value_of<typename A::reduction_type::inner_type>());
    return ResultOf<typename A::formula_type, double, Reduced>{};
  } else {
    return ResultOf<typename A::formula_type, double, void>{};
  }
}

template <class Formula>
struct Written {
  using type = const float;
};
template <class T>
struct Written<Read<T>> {
  using type = T;
};

template <class ExecSpace, class... Spaces>
KOKKOS_FUNCTION constexpr auto check_reach(SpaceList<Spaces...>) {
  static_assert((can_reach<ExecSpace, Spaces> && ...),
                "kmuon: the engine's execution space cannot reach an operand's memory space.");
}

template <class Engine, TensorValued Result, class Value>
KOKKOS_FUNCTION auto lower(const Result& result, const Value& value) {
  using Out = typename Written<typename Result::formula_type>::type;
  using Right = decltype(as_tensor(value));
  static_assert(!std::is_const_v<Out>,
                "kmuon: the result of an assignment must be a tensor, and not a const one.");
  static_assert((Right::form.axes & ~Result::form.axes) == 0,
                "kmuon: the expression has an axis that the result lacks; only sum, max and min "
                "remove one.");
  check_reach<typename Engine::execution_space>(SpacesOf<Result, Right>{});
  return TensorAssignment<std::remove_const_t<Out>, Right>{result.tensors[0], as_tensor(value)};
}

template <class Engine, AnyMatrix Result, TensorValued Right>
KOKKOS_FUNCTION auto lower(const Result& result, const Right& right) {
  static_assert(Result::structure == Structure::general,
                "kmuon: a map's result is general; assign it to general(matrix).");
  return lower<Engine>(as_bij<false>(result), right);
}

template <class Out, class Right>
void check(const TensorAssignment<Out, Right>& assignment) {
  const Operands outer = assignment.outer();
  require_same_extents(outer);
  require_same_or_apart(outer);
  if constexpr (has_reduction<Right>) {
    using Reduction = typename Right::reduction_type;
    Operands inner = assignment.inner();
    require_same_extents(inner);
    if constexpr (Reduction::scatters) {
      inner.at[0] = assignment.right.reduction.index;
      require_same_extents(inner);
    }
    inner.at[0] = assignment.result;
    require_same_extents(inner, Reduction::kept);
  }
}

}  // namespace kmuon::detail
