// A formula computes one element of a tensor expression, and knows nothing of axes or strides.
// at<R, Reduced>(data, i) reads element i of an array for each of its `tensors`, and works in the
// precision R. The value of a reduction is one of those arrays, whose elements are `Reduced`.
#pragma once

#include <cstddef>

#include <kmuon/core/scalar.hpp>

namespace kmuon::detail {

template <class R, class T>
KOKKOS_INLINE_FUNCTION Arithmetic<T, R> in_precision(const T& x) {
  return converted<Arithmetic<T, R>>(x);
}

/// In place of i, where each pointer is at its own element. Otherwise the arrays are dense, and
/// whoever made them has done the gathers.
struct Here {
  KOKKOS_FUNCTION constexpr operator Index() const { return 0; }
};

template <class T>
struct Read {
  using scalar = std::remove_const_t<T>;
  static constexpr int tensors = 1;
  static constexpr bool is_constant = false;

  bool conjugated = false;

  template <class R, class Reduced>
  KOKKOS_FUNCTION Arithmetic<T, R> at(std::byte* const* data, Index i) const {
    if constexpr (Complex<T>) {  // by its parts, because a loop over structs does not vectorize
      const auto* const parts = reinterpret_cast<const Real<T>*>(data[0]);
      return {R(parts[2 * i]), R(conjugated ? -1 : 1) * R(parts[2 * i + 1])};
    } else {
      return in_precision<R>(reinterpret_cast<const T*>(data[0])[i]);
    }
  }
};

/// Reads a tensor, and then its indices.
template <class Source, class Integer>
struct Gather : Source {
  static constexpr int tensors = 2;

  Index extent, stride;

  template <class R, class Reduced, class At>
  KOKKOS_FUNCTION auto at(std::byte* const* data, At i) const {
    using Value = Arithmetic<typename Source::scalar, R>;
    if constexpr (std::is_same_v<At, Here>) {
      const Index j = *reinterpret_cast<const Integer*>(data[1]);
      return j < 0 || j >= extent ? Value(0) : Source::template at<R, Reduced>(data, j * stride);
    } else {
      return Source::template at<R, Reduced>(data, i);
    }
  }
};

/// No gradient goes to it.
template <class Source>
struct ConstantRead : Source {
  static constexpr bool is_constant = true;
};

/// A formula that is one tensor, as it lies or gathered.
template <class Formula>
concept Leaf = requires { typename Formula::scalar; };

struct ReadReduced {
  static constexpr int tensors = 1;

  template <class R, class Reduced>
  KOKKOS_FUNCTION auto at(std::byte* const* data, Index i) const {
    return Read<Reduced>{}.template at<R, Reduced>(data, i);
  }
};

template <class T>
struct Literal {
  static constexpr int tensors = 0;

  T value;

  template <class R, class Reduced>
  KOKKOS_FUNCTION Arithmetic<T, R> at(std::byte* const*, Index) const {
    return in_precision<R>(value);
  }
};

/// A functor and the formulas for its arguments. Those that have been evaluated are `values`.
template <class Functor, class... Arguments>
struct Call {
  static constexpr int tensors = 0;

  Functor functor;

  KOKKOS_FUNCTION explicit Call(const Functor& f) : functor(f) {}

  template <class R, class Reduced, class... Values>
  KOKKOS_FUNCTION auto at(std::byte* const*, Index, const Values&... values) const {
    return in_precision<R>(functor(values...));
  }
};

template <class Functor, class First, class... Others>
struct Call<Functor, First, Others...> {
  static constexpr int tensors = (First::tensors + ... + Others::tensors);

  First first;
  Call<Functor, Others...> others;

  KOKKOS_FUNCTION Call(const Functor& f, const First& a, const Others&... rest)
      : first(a), others(f, rest...) {}

  template <class R, class Reduced, class At, class... Values>
  KOKKOS_FUNCTION auto at(std::byte* const* data, At i, const Values&... values) const {
    return others.template at<R, Reduced>(data + First::tensors, i, values...,
                                          first.template at<R, Reduced>(data, i));
  }
};

template <class Formula, class... Functors>
inline constexpr bool is_call_of = false;
template <class Functor, class... Arguments, class... Functors>
inline constexpr bool is_call_of<Call<Functor, Arguments...>, Functors...> =
    OneOf<Functor, Functors...>;

template <class Formula, class R, class Reduced>
using ResultOf = decltype(std::declval<Formula>().template at<R, Reduced>(nullptr, Index{}));

/// A formula with its types settled. Its arrays are the result's, of `Out`, and then the inputs'.
template <class Out, class R, class Reduced, class Formula>
struct ElementKernel {
  using value_type = Out;
  static constexpr int tensors = 1 + Formula::tensors;

  Formula formula;

  template <class At>
  [[nodiscard]] KOKKOS_FUNCTION Out value(std::byte* const* data, At i) const {
    return converted<Out>(formula.template at<R, Reduced>(data + 1, i));
  }

  template <class At>
  KOKKOS_FUNCTION void write(std::byte* const* data, At at) const {
    const Out x = value(data, at);
    const Index i = at;
    if constexpr (Complex<Out>) {
      reinterpret_cast<Real<Out>*>(data[0])[2 * i] = x.real();
      reinterpret_cast<Real<Out>*>(data[0])[2 * i + 1] = x.imag();
    } else {
      reinterpret_cast<Out*>(data[0])[i] = x;
    }
  }
};

template <class To, class From = To>
using CopyKernel = ElementKernel<To, Real<To>, void, Read<From>>;

template <class Kernel>
inline constexpr bool is_real_copy =
    std::is_same_v<Kernel, CopyKernel<Real<typename Kernel::value_type>>>;

}  // namespace kmuon::detail
