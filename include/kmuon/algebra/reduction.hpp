// Numbers taken from a matrix or an expression. Engines assign them to a view, or to a matrix of
// one column.
#pragma once

#include <kmuon/algebra/expression.hpp>

namespace kmuon {

template <detail::Algebraic A, detail::Measure M>
struct Reduction {
  using Scalar = typename detail::ExpressionOf<A>::value_type;
  /// Only the trace of a general complex matrix is complex.
  using value_type =
      std::conditional_t<M == detail::Measure::trace && !detail::ExpressionOf<A>::form.symmetric,
                         detail::Arithmetic<Scalar>, detail::Real<Scalar>>;

  A matrix;
};

/// One number a matrix. Assign it to a view of rank 0, or of rank 1 for a batch, or to a 1 × 1
/// matrix. It is a double for doubles, and else a float. Only the trace of a general complex matrix
/// is complex.
template <detail::Algebraic A>
KOKKOS_FUNCTION Reduction<A, detail::Measure::trace> trace(const A& a) {
  return {a};
}
template <detail::Algebraic A>
KOKKOS_FUNCTION Reduction<A, detail::Measure::frobenius_norm> frobenius_norm(const A& a) {
  return {a};
}

/// The largest sum of a row's magnitudes, which bounds every eigenvalue.
template <detail::Algebraic A>
KOKKOS_FUNCTION Reduction<A, detail::Measure::infinity_norm> infinity_norm(const A& a) {
  return {a};
}

/// One number a row. Assign it to a view of rank 1, or of rank 2 for a batch, or to a column.
template <detail::Algebraic A>
KOKKOS_FUNCTION Reduction<A, detail::Measure::row_norms> row_norms(const A& a) {
  return {a};
}
template <detail::Algebraic A>
KOKKOS_FUNCTION Reduction<A, detail::Measure::row_abs_sums> row_abs_sums(const A& a) {
  return {a};
}

}  // namespace kmuon
