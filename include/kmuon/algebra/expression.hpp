// Expressions are kept in the one form that engines evaluate: product + terms + shift · I.
#pragma once

#include <concepts>
#include <type_traits>

#include <kmuon/algebra/matrix.hpp>

namespace kmuon {
namespace detail {

/// What is known of an expression at compile time.
struct Form {
  int products = 0;
  int terms = 0;
  bool symmetric = true;
  bool plain = false;  // a number times one matrix, and so fit to be a factor
  bool scaled_rows = false, scaled_cols = false;  // the same, but for a diagonal on that side
};

template <class... Spaces>
struct SpaceList {};

template <class... A, class... B>
SpaceList<A..., B...> join(SpaceList<A...>, SpaceList<B...>);

template <class A, class B>
using SpacesOf = decltype(join(typename A::spaces{}, typename B::spaces{}));

}  // namespace detail

template <class Scalar, detail::Form F, class Spaces>
struct Expression {
  using value_type = Scalar;
  using spaces = Spaces;
  static constexpr detail::Form form = F;

  detail::Sum<Scalar, F.terms> sum;
};

template <class Number>
struct ScaledIdentity {
  Number coefficient = 1;
};
using Identity = ScaledIdentity<double>;

template <class Scalar, class MemorySpace>
struct Diagonal {
  KOKKOS_FUNCTION explicit Diagonal(const detail::Operand<const Scalar>& column)
      : entries{column.data,         column.batch,      column.rows,
                column.batch_stride, column.row_stride, column.cols} {}

  detail::Factors<Scalar> entries;
};

/// I, of whatever size the rest of the expression has.
KOKKOS_INLINE_FUNCTION Identity identity() { return {}; }

/// A real rank-1 view as a diagonal, or a rank-2 view as a batch of them. It scales rows from the
/// left, and columns from the right.
template <detail::KokkosView View>
KOKKOS_FORCEINLINE_FUNCTION auto diagonal(const View& view) {
  static_assert(int{View::rank} == 1 || int{View::rank} == 2,
                "kmuon: a diagonal is a view of rank 1, or of rank 2 for a batch.");
  return Diagonal<typename View::non_const_value_type, typename View::memory_space>(
      detail::operand_of<1>(view).as_const());
}

/// The same of a matrix with one column.
template <AnyMatrix Column>
KOKKOS_FORCEINLINE_FUNCTION auto diagonal(const Column& column) {
  return Diagonal<std::remove_const_t<typename Column::value_type>, typename Column::memory_space>(
      detail::operand_in(column).as_const());
}

namespace detail {

template <class T>
inline constexpr bool is_expression = false;
template <class Scalar, Form F, class Spaces>
inline constexpr bool is_expression<Expression<Scalar, F, Spaces>> = true;

template <class T>
concept Algebraic = is_matrix<T> || is_expression<T>;

template <class T>
concept Summand = Algebraic<T> || OneOf<T, Identity, ScaledIdentity<Kokkos::complex<double>>>;

template <Algebraic A>
KOKKOS_FORCEINLINE_FUNCTION decltype(auto) expression(const A& a) {
  if constexpr (is_matrix<A>) {
    using Scalar = std::remove_const_t<typename A::value_type>;
    constexpr Form form{0, 1, A::structure == Structure::symmetric, true};
    Expression<Scalar, form, SpaceList<typename A::memory_space>> result{};
    result.sum.terms[0] = {1, detail::operand_in(a).as_const()};
    result.sum.term_count = 1;
    return result;
  } else {
    return a;
  }
}

template <class A>
using ExpressionOf = std::remove_cvref_t<decltype(expression(std::declval<A>()))>;

/// Every index is a constant, so that the compiler builds no intermediate expression in memory.
template <int FirstTerm, class AnySum, class A>
KOKKOS_FORCEINLINE_FUNCTION void add_to(AnySum& sum, const A& a) {
  if constexpr (A::form.products > 0) sum.product = a.sum.product;
  if constexpr (A::form.terms > 0) sum.terms[FirstTerm] = a.sum.terms[0];
  for (int t = 1; t < A::form.terms; ++t) sum.terms[FirstTerm + t] = a.sum.terms[t];
  sum.term_count = FirstTerm + A::form.terms;
  sum.shift += a.sum.shift;
}

template <class A, class B>
KOKKOS_FUNCTION constexpr auto check_same_scalar() {
  static_assert(std::is_same_v<typename A::value_type, typename B::value_type>,
                "kmuon: all matrices of an assignment must have the same scalar type.");
}

template <bool Symmetric, Algebraic Left, Algebraic Right>
KOKKOS_FORCEINLINE_FUNCTION auto multiply(const Left& left, const Right& right) {
  using A = ExpressionOf<Left>;
  using B = ExpressionOf<Right>;
  check_same_scalar<A, B>();
  static_assert(A::form.products + B::form.products == 0,
                "kmuon: an assignment holds one product; assign the other to a matrix first.");
  static_assert(A::form.products + B::form.products > 0 || (A::form.plain && B::form.plain),
                "kmuon: a factor must be a matrix, not a sum; assign the sum to a matrix first.");
  const auto a = expression(left).sum.terms[0];
  const auto b = expression(right).sum.terms[0];
  Expression<typename A::value_type, Form{1, 0, Symmetric}, SpacesOf<A, B>> result{};
  result.sum.product = {a.coefficient * b.coefficient, a.matrix, b.matrix};
  return result;
}

template <bool Rows, class Factor, class MemorySpace, Algebraic Scaled>
KOKKOS_FORCEINLINE_FUNCTION auto scale(const Diagonal<Factor, MemorySpace>& by, const Scaled& a) {
  using A = ExpressionOf<Scaled>;
  static_assert(A::form.plain || (Rows ? !A::form.scaled_rows && A::form.scaled_cols
                                       : A::form.scaled_rows && !A::form.scaled_cols),
                "kmuon: a diagonal scales a matrix, not a sum or a product, and once on a side.");
  static_assert(std::is_same_v<Factor, Real<typename A::value_type>>,
                "kmuon: a diagonal is double for matrices of doubles, and float for all others.");
  constexpr Form form{
      0, 1, false, false, Rows || A::form.scaled_rows, !Rows || A::form.scaled_cols};
  using Spaces = decltype(join(typename A::spaces{}, SpaceList<MemorySpace>{}));
  Expression<typename A::value_type, form, Spaces> result{expression(a).sum};
  (Rows ? result.sum.terms[0].row_factors : result.sum.terms[0].col_factors) = by.entries;
  return result;
}

template <class T>
concept Number = Complex<T> || std::convertible_to<T, double>;

template <class Scalar, Number From>
KOKKOS_FORCEINLINE_FUNCTION auto coefficient_for(From number) {
  static_assert(Complex<Scalar> || !Complex<From>,
                "kmuon: a complex number cannot scale a real matrix.");
  return converted<Arithmetic<Scalar>>(number);
}

}  // namespace detail

template <detail::Algebraic Left, detail::Algebraic Right>
KOKKOS_FORCEINLINE_FUNCTION auto operator*(const Left& left, const Right& right) {
  return detail::multiply<false>(left, right);
}

/// X·Xᵀ, or X·Xᴴ of complex numbers, which is symmetric.
template <AnyMatrix X>
KOKKOS_FORCEINLINE_FUNCTION auto gram(const X& x) {
  return detail::multiply<true>(x, adjoint(x));
}

/// S·T for symmetric matrices that, on the caller's word, commute: the product is symmetric.
template <AnyMatrix S, AnyMatrix T>
KOKKOS_FORCEINLINE_FUNCTION auto commuting(const S& s, const T& t) {
  static_assert(S::structure == Structure::symmetric && T::structure == Structure::symmetric,
                "kmuon: commuting() takes two symmetric matrices.");
  return detail::multiply<true>(s, t);
}

/// An expression that, on the caller's word, is symmetric. Only its lower triangle is computed.
template <class Scalar, detail::Form F, class Spaces>
KOKKOS_FORCEINLINE_FUNCTION auto symmetric(const Expression<Scalar, F, Spaces>& a) {
  return Expression<Scalar, detail::Form{F.products, F.terms, true}, Spaces>{a.sum};
}

/// A·A, which is symmetric if A is.
template <AnyMatrix A>
KOKKOS_FORCEINLINE_FUNCTION auto square(const A& a) {
  return detail::multiply < A::structure == Structure::symmetric > (a, a);
}

template <detail::Number Number, class Coefficient>
KOKKOS_FORCEINLINE_FUNCTION auto operator*(Number number, ScaledIdentity<Coefficient> a) {
  const auto product =
      detail::converted<detail::Arithmetic<Number, double>>(number) * a.coefficient;
  return ScaledIdentity<std::remove_const_t<decltype(product)>>{product};
}

// The number's type is deduced, or Clang would take `float * BFloat16` for an operator on two
// built-in types, and reject it before it looks at the constraints.
template <detail::Number Number, detail::Algebraic Right>
KOKKOS_FORCEINLINE_FUNCTION auto operator*(Number number, const Right& right) {
  using A = detail::ExpressionOf<Right>;
  using Scalar = typename A::value_type;
  constexpr detail::Form form{
      A::form.products, A::form.terms,       A::form.symmetric && !detail::Complex<Number>,
      A::form.plain,    A::form.scaled_rows, A::form.scaled_cols};
  Expression<Scalar, form, typename A::spaces> result{};
  detail::add_to<0>(result.sum, detail::expression(right));
  const auto factor = detail::coefficient_for<Scalar>(number);
  result.sum.product.coefficient *= factor;
  for (int t = 0; t < form.terms; ++t) result.sum.terms[t].coefficient *= factor;
  result.sum.shift *= factor;
  return result;
}

template <detail::Summand A, detail::Number Number>
KOKKOS_FORCEINLINE_FUNCTION auto operator*(const A& a, Number number) {
  return detail::converted<detail::Arithmetic<Number, double>>(number) * a;
}

template <detail::Summand A, detail::Number Number>
KOKKOS_FORCEINLINE_FUNCTION auto operator/(const A& a, Number number) {
  return 1.0 / detail::converted<detail::Arithmetic<Number, double>>(number) * a;
}

template <class Factor, class MemorySpace, detail::Algebraic Right>
KOKKOS_FORCEINLINE_FUNCTION auto operator*(const Diagonal<Factor, MemorySpace>& rows,
                                           const Right& right) {
  return detail::scale<true>(rows, right);
}

template <detail::Algebraic Left, class Factor, class MemorySpace>
KOKKOS_FORCEINLINE_FUNCTION auto operator*(const Left& left,
                                           const Diagonal<Factor, MemorySpace>& cols) {
  return detail::scale<false>(cols, left);
}

template <detail::Algebraic Left, detail::Algebraic Right>
KOKKOS_FORCEINLINE_FUNCTION auto operator+(const Left& left, const Right& right) {
  using A = detail::ExpressionOf<Left>;
  using B = detail::ExpressionOf<Right>;
  detail::check_same_scalar<A, B>();
  constexpr detail::Form form{A::form.products + B::form.products, A::form.terms + B::form.terms,
                              A::form.symmetric && B::form.symmetric};
  static_assert(form.products <= 1,
                "kmuon: an assignment holds one product; assign the other to a matrix first.");
  static_assert(form.terms <= detail::max_terms,
                "kmuon: an assignment holds at most four matrices beside its product.");
  Expression<typename A::value_type, form, detail::SpacesOf<A, B>> result{};
  detail::add_to<0>(result.sum, detail::expression(left));
  detail::add_to<A::form.terms>(result.sum, detail::expression(right));
  return result;
}

template <detail::Algebraic Left, class Number>
KOKKOS_FORCEINLINE_FUNCTION auto operator+(const Left& left, ScaledIdentity<Number> right) {
  using A = detail::ExpressionOf<Left>;
  constexpr detail::Form form{A::form.products, A::form.terms,
                              A::form.symmetric && !detail::Complex<Number>};
  Expression<typename A::value_type, form, typename A::spaces> result{detail::expression(left).sum};
  result.sum.shift += detail::coefficient_for<typename A::value_type>(right.coefficient);
  return result;
}

template <class Number, detail::Algebraic Right>
KOKKOS_FORCEINLINE_FUNCTION auto operator+(ScaledIdentity<Number> left, const Right& right) {
  return right + left;
}

template <detail::Summand A>
KOKKOS_FORCEINLINE_FUNCTION auto operator-(const A& a) {
  return -1.0 * a;
}

template <detail::Summand Left, detail::Summand Right>
KOKKOS_FORCEINLINE_FUNCTION auto operator-(const Left& left, const Right& right) {
  return left + -right;
}

}  // namespace kmuon
