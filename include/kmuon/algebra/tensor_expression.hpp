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
struct Negative {
  template <class A>
  KOKKOS_FUNCTION A operator()(const A& a) const {
    return -a;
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
  static constexpr bool scatters = false;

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
    return axes::TensorExpression<TensorForm{}, Literal<T>, AxesList<>, SpaceList<>>{
        {converted<T>(a)}};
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

template <class List>
List join_all(List);
template <class... A, class... B, class... Others>
auto join_all(SpaceList<A...>, SpaceList<B...>, Others... others) {
  return decltype(join_all(SpaceList<A..., B...>{}, others...)){};
}
template <AxisSet... A, AxisSet... B, class... Others>
auto join_all(AxesList<A...>, AxesList<B...>, Others... others) {
  return decltype(join_all(AxesList<A..., B...>{}, others...)){};
}

template <class... A>
KOKKOS_FUNCTION constexpr TensorForm form_of_call() {
  return {(A::form.axes | ...), (A::form.types | ...)};
}

template <class Functor, TensorValued... A>
KOKKOS_FUNCTION auto call(const Functor& functor, const A&... a) {
  static_assert(
      (int{has_reduction<A>} + ...) <= 1,
      "kmuon: an assignment holds one sum, max or min; assign the other to a tensor first.");
  using Formula = Call<Functor, typename A::formula_type...>;
  static_assert(Formula::tensors < max_tensors,
                "kmuon: an expression names at most 15 tensors; a functor can use one many times.");
  using Spaces = decltype(join_all(typename A::spaces{}...));
  using Each = decltype(join_all(typename A::axes_list{}...));
  axes::TensorExpression<form_of_call<A...>(), Formula, Each, Spaces, decltype(reduction_in(a...))>
      result{Formula(functor, a.formula...), {}, reduction_in(a...)};
  Labeled* next = result.tensors;
  const auto append = [&next](const Labeled* tensors, int count) {
    for (int t = 0; t < count; ++t) *next++ = tensors[t];
  };
  (append(a.tensors, A::formula_type::tensors), ...);
  return result;
}

template <class A>
KOKKOS_FUNCTION constexpr auto check_no_reduction() {
  static_assert(
      !has_reduction<A>,
      "kmuon: an assignment holds one sum, max or min; assign the other to a tensor first.");
}

template <Reducer Op, int Size, AxisSet Reduced, TensorValued A>
KOKKOS_FUNCTION auto reduce(const A& a) {
  check_letters<Size, Reduced>();
  static_assert((Reduced & ~A::form.axes) == 0,
                "kmuon: a sum, max or min names an axis that its argument does not have.");
  check_no_reduction<A>();
  constexpr AxisSet kept = A::form.axes & ~Reduced;
  constexpr TensorForm form{kept, A::form.types};
  return axes::TensorExpression<form, ReadReduced, AxesList<kept>, typename A::spaces,
                                AxisReduction<Op, Reduced, A>>{
      {}, {Labeled{.is_reduced = true}}, {a}};
}

template <class A, class Formula>
using WithFormula =
    axes::TensorExpression<form_of_call<A>(), Formula, typename A::axes_list, typename A::spaces>;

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
  using Formula = typename A::formula_type;
  if constexpr (detail::Leaf<Formula>) {  // it is still one tensor, and so needs no copy
    using Read = std::conditional_t<Formula::is_constant || Formula::tensors == 2, Formula,
                                    detail::Read<const typename Formula::scalar>>;
    detail::WithFormula<A, Read> result{};
    if constexpr (std::is_same_v<Read, Formula>) result = a;
    result.formula.conjugated = !a.formula.conjugated;
    result.tensors[0] = a.tensors[0];
    return result;
  } else {
    return map(detail::Conjugate{}, a);
  }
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
