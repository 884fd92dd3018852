// What an engine is, and how `assign(result, expression)` becomes its plain-valued task.
#pragma once

#include <type_traits>

#include <kmuon/algebra/factorization.hpp>
#include <kmuon/algebra/reduction.hpp>
#include <kmuon/algebra/tensor_assignment.hpp>

namespace kmuon {

/// The matrices that an engine works on, in any layout.
template <class Engine, Structure S = Structure::general,
          class Scalar = typename Engine::value_type>
using MatrixFor =
    Matrix<Scalar, S, Kokkos::LayoutStride, typename Engine::execution_space::memory_space>;

/// An engine evaluates expressions over matrices of its `value_type`, in its `execution_space`.
template <class E>
concept AnyEngine =
    Kokkos::is_execution_space<typename E::execution_space>::value &&
    detail::Number<typename E::value_type> && !std::integral<typename E::value_type> &&
    requires(E& engine, MatrixFor<E, Structure::symmetric> s) {
      engine.assign(s, identity() + square(s));
    };

namespace detail {

// `auto`, so that the compiler says these sentences before any error that follows from them.
template <class Engine, class Scalar, class Spaces>
KOKKOS_FUNCTION constexpr auto check_operands(Spaces spaces) {
  check_reach<typename Engine::execution_space>(spaces);
  static_assert(std::is_same_v<std::remove_const_t<Scalar>, typename Engine::value_type>,
                "kmuon: the matrices' scalar type is not the one that this precision stores.");
}

template <class Engine, AnyMatrix Result, Summand Right>
KOKKOS_FORCEINLINE_FUNCTION auto lower(const Result& result, const Right& right) {
  static_assert(!std::is_const_v<typename Result::value_type>,
                "kmuon: the result of an assignment cannot be a view of const.");
  check_operands<Engine, typename Result::value_type>(SpaceList<typename Result::memory_space>{});
  Assignment<typename Engine::value_type> assignment{detail::operand_in(result)};
  if constexpr (!Algebraic<Right>) {
    static_assert(std::is_same_v<Right, Identity> || Result::structure == Structure::general,
                  "kmuon: a complex multiple of the identity is not Hermitian.");
    assignment.sum.shift = coefficient_for<typename Engine::value_type>(right.coefficient);
  } else {
    using A = ExpressionOf<Right>;
    check_operands<Engine, typename A::value_type>(typename A::spaces{});
    static_assert(A::form.symmetric || Result::structure == Structure::general,
                  "kmuon: a general result cannot go into a symmetric matrix; "
                  "gram(), square() and commuting() give symmetric products.");
    add_to<0>(assignment.sum, expression(right));
  }
  return assignment;
}

/// A result without memory, of the extents that a sum has.
template <class T>
KOKKOS_FUNCTION Operand<T> extents_of(const Sum<T>& sum) {
  const auto& [coefficient, left, right] = sum.product;
  Operand<T> all{nullptr, 1, left.rows, right.cols};
  const auto include = [&](Index batch) { all.batch = batch == 1 ? all.batch : batch; };
  include(left.batch);
  include(right.batch);
  for (int t = sum.term_count - 1; t >= 0; --t) {
    const Term<T>& term = sum.terms[t];
    all.rows = term.matrix.rows;
    all.cols = term.matrix.cols;
    include(term.matrix.batch);
    include(term.row_factors.batch);
    include(term.col_factors.batch);
  }
  return all;
}

template <class Engine, ViewOrMatrix Values, Algebraic A, Measure M>
KOKKOS_FORCEINLINE_FUNCTION auto lower(const Values& values, const Reduction<A, M>& reduction) {
  using T = typename Engine::value_type;
  using Value = typename Values::value_type;
  check_operands<Engine, typename ExpressionOf<A>::value_type>(decltype(join(
      typename ExpressionOf<A>::spaces{}, SpaceList<typename Values::memory_space>{})){});
  static_assert(
      std::is_same_v<Value, typename Reduction<A, M>::value_type>,
      "kmuon: a norm or trace is double for matrices of doubles, and float for all others; "
      "the trace of a general complex matrix is complex.");
  Operand<Value> numbers;
  if constexpr (AnyMatrix<Values>) {
    numbers = detail::operand_in(values);
  } else {
    constexpr int batch_axes = int{Values::rank} - int{is_by_rows(M)};
    static_assert(batch_axes == 0 || batch_axes == 1,
                  "kmuon: this view's rank does not fit the norm or trace assigned to it.");
    if constexpr (is_by_rows(M)) {
      numbers = operand_of<1>(values);
    } else if constexpr (batch_axes == 1) {
      const Operand<Value> all = operand_of<1>(values);
      numbers = {all.data, all.rows, 1, 1, all.row_stride};
    } else {
      numbers = {values.data(), 1, 1, 1};
    }
  }
  constexpr int parts = Complex<Value> ? 2 : 1;
  Measurement<T> measurement{{reinterpret_cast<Real<T>*>(numbers.data), numbers.batch, numbers.rows,
                              numbers.cols, parts * numbers.batch_stride, numbers.row_stride},
                             {},
                             M,
                             Complex<Value>};
  add_to<0>(measurement.of.sum, expression(reduction.matrix));
  measurement.of.result = extents_of(measurement.of.sum);
  return measurement;
}

template <class Engine, class Input, class... Results>
KOKKOS_FUNCTION constexpr auto check_factorization() {
  static_assert(std::is_floating_point_v<typename Input::value_type>,
                "kmuon: a factorization takes floats or doubles.");
  static_assert(((Results::structure == Structure::general &&
                  std::is_same_v<typename Results::value_type, typename Engine::value_type>) &&
                 ...),
                "kmuon: a factorization goes into general matrices of the engine's type.");
  check_operands<Engine, typename Input::value_type>(
      SpaceList<typename Input::memory_space, typename Results::memory_space...>{});
}

template <class Engine, AnyMatrix Result, class A>
KOKKOS_FUNCTION auto lower(const Result& result, const OrthonormalRows<A>& rows) {
  check_factorization<Engine, A, Result>();
  return Orthonormalization<typename Engine::value_type>{operand_in(result),
                                                         operand_in(rows.of).as_const()};
}

template <class Engine, AnyMatrix Result, class A, class Keys>
KOKKOS_FUNCTION auto lower(const Result& result, const SortedRows<A, Keys>& rows) {
  check_factorization<Engine, A, Result, Keys>();
  return RowSort<typename Engine::value_type>{operand_in(result), operand_in(rows.of).as_const(),
                                              operand_in(rows.keys).as_const()};
}

template <class Engine, class Values, class Vectors, class S>
KOKKOS_FUNCTION auto lower(const Eigenpairs<Values, Vectors>& result,
                           const EigenpairsOf<S>& pairs) {
  check_factorization<Engine, S, Values, Vectors>();
  return Diagonalization<typename Engine::value_type>{
      operand_in(result.values), operand_in(result.vectors), operand_in(pairs.of).as_const()};
}

template <class Engine, AnyMatrix Result, class S>
KOKKOS_FUNCTION auto lower(const Result& result, const CholeskyOf<S>& factor) {
  check_factorization<Engine, S, Result>();
  return CholeskySolution<typename Engine::value_type>{operand_in(result),
                                                       operand_in(factor.of).as_const()};
}

template <class Engine, AnyMatrix Result, class S, class B>
KOKKOS_FUNCTION auto lower(const Result& result, const SolutionOf<S, B>& solution) {
  check_factorization<Engine, S, Result>();
  check_factorization<Engine, B>();
  return CholeskySolution<typename Engine::value_type>{
      operand_in(result), operand_in(solution.of).as_const(),
      operand_in(solution.right_side).as_const(), true};
}

template <class Engine, AnyMatrix Result, class S>
auto lower(const Result& result, const InverseCholesky<S>& factor) {
  check_factorization<Engine, S, Result>();
  return CholeskyInversion<typename Engine::value_type>{
      operand_in(result), operand_in(factor.of).as_const(), factor.shift, factor.least_pivot};
}

/// What `value` needs of an engine: one number, of one matrix, into memory that the engine picks.
template <class Engine, Algebraic A, Measure M>
auto lower_to_number(const Reduction<A, M>& reduction) {
  static_assert(!is_by_rows(M), "kmuon: value() takes a trace or a norm of the whole matrix.");
  using Result = MatrixFor<Engine, Structure::general, typename Reduction<A, M>::value_type>;
  return lower<Engine>(Result({nullptr, 1, 1, 1}), reduction);
}

/// What `value` returns: a double, or a complex one.
template <class A, Measure M>
using ValueOf = Arithmetic<typename Reduction<A, M>::value_type, double>;

/// The kinds of result and expression that go together. Their details are checked in `lower`.
template <class Right, class Result>
concept AssignableTo = (AnyMatrix<Result> && (Summand<Right> || TensorValued<Right>)) ||
                       (TensorValued<Result> && (TensorValued<Right> || Number<Right>)) ||
                       (ViewOrMatrix<Result> && requires(Right reduction) { reduction.matrix; }) ||
                       requires(Right factorization) { factorization.of; };

template <class Result, class Right>
KOKKOS_FUNCTION constexpr auto check_assignable() {
  static_assert(AssignableTo<Right, Result>,
                "kmuon: assign() takes a matrix or a named tensor, and an expression of its kind; "
                "general(view) is a matrix, and 0 * x is zeros.");
}

/// For a static_assert that fails wherever it is reached.
template <class>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace kmuon
