// Expressions of named tensors: maps, of which + - * / are some, around at most one reduction.
#pragma once

#include <kmuon/algebra/named_tensor.hpp>

namespace kmuon {
namespace detail {

struct Plus {
  template <class A, class B>
  KOKKOS_FUNCTION auto operator()(const A& a, const B& b) const {
    return a + b;
  }
};
struct Minus {
  template <class A, class B>
  KOKKOS_FUNCTION auto operator()(const A& a, const B& b) const {
    return a - b;
  }
};
struct Times {
  template <class A, class B>
  KOKKOS_FUNCTION auto operator()(const A& a, const B& b) const {
    return a * b;
  }
};
struct Over {
  template <class A, class B>
  KOKKOS_FUNCTION auto operator()(const A& a, const B& b) const {
    return a / b;
  }
};
/// A map of it converts between types.
struct Unchanged {
  template <class A>
  KOKKOS_FUNCTION A operator()(const A& a) const {
    return a;
  }
};
struct Conjugate {
  template <class A>
  KOKKOS_FUNCTION A operator()(const A& a) const {
    return conjugate_if(true, a);
  }
};

enum class Reducer : std::uint8_t { sum, max, min };

/// `inner` has the axes that are kept, and those that are reduced.
template <Reducer Op, AxisSet Reduced, class Inner>
struct AxisReduction {
  static constexpr Reducer op = Op;
  static constexpr AxisSet reduced = Reduced, kept = Inner::form.axes & ~Reduced;

  // A matrix product, if each factor has all of the summed axes and one of its own.
  static constexpr AxisSet left = Inner::form.first, right = Inner::form.last;
  static constexpr AxisSet batch = kept & left & right, rows = kept & ~right, cols = kept & ~left;
  static constexpr bool is_contraction =
      Op == Reducer::sum && Inner::form.is_product && Inner::formula_type::tensors == 2 &&
      (left & right & Reduced) == Reduced && rows != 0 && cols != 0;

  using inner_type = Inner;
  Inner inner;
};

template <class T>
concept MapArgument = TensorValued<T> || Number<T> || AnyMatrix<T>;

template <MapArgument A>
KOKKOS_FUNCTION auto as_tensor(const A& a) {
  if constexpr (TensorValued<A>) {
    return a;
  } else if constexpr (AnyMatrix<A>) {
    return as_bij<true>(a);
  } else {
    using T = Arithmetic<A, double>;
    return axes::TensorExpression<TensorForm{}, Literal<T>, SpaceList<>>{{converted<T>(a)}};
  }
}

template <class A>
inline constexpr bool has_reduction = !std::is_same_v<typename A::reduction_type, NoReduction>;

template <class First, class... Others>
KOKKOS_FUNCTION auto reduction_in(const First& first, [[maybe_unused]] const Others&... others) {
  if constexpr (has_reduction<First> || sizeof...(Others) == 0) {
    return first.reduction;
  } else {
    return reduction_in(others...);
  }
}

template <class... A, class... B, class... Others>
auto join_all(SpaceList<A...>, SpaceList<B...>, Others... others) {
  if constexpr (sizeof...(Others) == 0) {
    return SpaceList<A..., B...>{};
  } else {
    return join_all(SpaceList<A..., B...>{}, others...);
  }
}

template <class Functor, class... A>
KOKKOS_FUNCTION constexpr TensorForm form_of_call() {
  TensorForm form{(A::form.axes | ...), (A::form.types | ...), (A::form.is_product && ...)};
  ((form.first = form.first == 0 ? A::form.first : form.first), ...);
  ((form.last = A::form.last == 0 ? form.last : A::form.last), ...);
  constexpr int counts[] = {A::formula_type::tensors...};
  const bool ends_in_a_number = counts[sizeof...(A) - 1] == 0;
  form.is_product =
      form.is_product && (OneOf<Functor, Times> || (OneOf<Functor, Over> && ends_in_a_number));
  return form;
}

template <class Functor, TensorValued... A>
KOKKOS_FUNCTION auto call(const Functor& functor, const A&... a) {
  static_assert(
      (int{has_reduction<A>} + ...) <= 1,
      "kmuon: an assignment holds one sum, max or min; assign the other to a tensor first.");
  using Formula = Call<Functor, typename A::formula_type...>;
  static_assert(Formula::tensors < max_tensors,
                "kmuon: an expression names at most 15 tensors; a functor can use one many times.");
  using Spaces = decltype(join_all(SpaceList<>{}, typename A::spaces{}...));
  axes::TensorExpression<form_of_call<Functor, A...>(), Formula, Spaces,
                         decltype(reduction_in(a...))>
      result{Formula(functor, a.formula...), {}, reduction_in(a...)};
  Labeled* next = result.tensors;
  const auto append = [&next](const Labeled* tensors, int count) {
    for (int t = 0; t < count; ++t) *next++ = tensors[t];
  };
  (append(a.tensors, A::formula_type::tensors), ...);
  return result;
}

template <Reducer Op, int Size, AxisSet Reduced, TensorValued A>
KOKKOS_FUNCTION auto reduce(const A& a) {
  check_letters<Size, Reduced>();
  static_assert((Reduced & ~A::form.axes) == 0,
                "kmuon: a sum, max or min names an axis that its argument does not have.");
  static_assert(
      !has_reduction<A>,
      "kmuon: an assignment holds one sum, max or min; assign the other to a tensor first.");
  constexpr TensorForm form{A::form.axes & ~Reduced, A::form.types, false};
  return axes::TensorExpression<form, ReadReduced, typename A::spaces,
                                AxisReduction<Op, Reduced, A>>{
      {}, {Labeled{.is_reduced = true}}, {a}};
}

template <class A, class B>
concept TensorOperands =
    (TensorValued<A> && (TensorValued<B> || Number<B>)) || (Number<A> && TensorValued<B>);

}  // namespace detail

namespace axes {

/// functor(a, b, ...) for each element. A matrix has the axes b, i and j, but for those of one
/// element, along which it is repeated.
template <class Functor, detail::MapArgument First, detail::MapArgument... Others>
KOKKOS_FUNCTION auto map(const Functor& functor, const First& first, const Others&... others) {
  return detail::call(functor, detail::as_tensor(first), detail::as_tensor(others)...);
}

template <class A, class B>
  requires detail::TensorOperands<A, B>
KOKKOS_FUNCTION auto operator+(const A& a, const B& b) {
  return map(detail::Plus{}, a, b);
}

template <class A, class B>
  requires detail::TensorOperands<A, B>
KOKKOS_FUNCTION auto operator-(const A& a, const B& b) {
  return map(detail::Minus{}, a, b);
}

template <class A, class B>
  requires detail::TensorOperands<A, B>
KOKKOS_FUNCTION auto operator*(const A& a, const B& b) {
  return map(detail::Times{}, a, b);
}

template <class A, class B>
  requires detail::TensorOperands<A, B>
KOKKOS_FUNCTION auto operator/(const A& a, const B& b) {
  return map(detail::Over{}, a, b);
}

template <detail::TensorValued A>
KOKKOS_FUNCTION auto operator-(const A& a) {
  return -1.0 * a;
}

/// The complex conjugate.
template <detail::TensorValued A>
KOKKOS_FUNCTION auto conj(const A& a) {
  return map(detail::Conjugate{}, a);
}

// That of a tensor is still a tensor, and so can be a factor of a matrix product.
template <detail::TensorForm F, class T, class Spaces>
KOKKOS_FUNCTION auto conj(const TensorExpression<F, detail::Read<T>, Spaces>& a) {
  TensorExpression<F, detail::Read<const T>, Spaces> result{{!a.formula.conjugated},
                                                            {a.tensors[0]}};
  result.tensors[0].conjugated = detail::Complex<T> && result.formula.conjugated;
  return result;
}

/// Over the named axes.
template <detail::Letters Names, detail::TensorValued A>
KOKKOS_FUNCTION auto sum(const A& a) {
  return detail::reduce<detail::Reducer::sum, Names.size, Names.set>(a);
}

/// A NaN wins. Of no elements, they are −∞ and +∞.
template <detail::Letters Names, detail::TensorValued A>
KOKKOS_FUNCTION auto max(const A& a) {
  return detail::reduce<detail::Reducer::max, Names.size, Names.set>(a);
}
template <detail::Letters Names, detail::TensorValued A>
KOKKOS_FUNCTION auto min(const A& a) {
  return detail::reduce<detail::Reducer::min, Names.size, Names.set>(a);
}

}  // namespace axes
}  // namespace kmuon
