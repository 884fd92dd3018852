// Dual numbers, which carry a slope through any functor that is a template over its number type.
// Duals of duals give higher derivatives. Each of kmuon's functors has its derivative here.
#pragma once

#include <kmuon/algebra/expression.hpp>
#include <kmuon/algebra/functions.hpp>

namespace kmuon::detail::tape {

template <class N>
struct Dual;

/// A slope of 0 gives 0 whatever the factor, so that an argument which does not vary has no say.
template <class N>
KOKKOS_INLINE_FUNCTION N times_slope(const N& factor, const N& slope) {
  if constexpr (std::floating_point<N>) {
    return Elementary<N>::select(slope == 0, 0, factor * slope);
  } else if constexpr (Complex<N>) {
    return slope == N(0) ? slope : factor * slope;
  } else {
    return {times_slope(factor.value, slope.value),
            times_slope(factor.value, slope.slope) + times_slope(factor.slope, slope.value)};
  }
}

template <class N>
struct Dual {
  static constexpr bool is_dual = true;

  N value, slope;

  Dual() = default;
  KOKKOS_FUNCTION Dual(const N& x, const N& dx) : value(x), slope(dx) {}
  template <Number Given>
  KOKKOS_FUNCTION Dual(const Given& constant) : value(static_cast<N>(constant)), slope(0) {}

  friend KOKKOS_FUNCTION Dual operator+(const Dual& a) { return a; }
  friend KOKKOS_FUNCTION Dual operator-(const Dual& a) { return {-a.value, -a.slope}; }
  friend KOKKOS_FUNCTION Dual operator+(const Dual& a, const Dual& b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  friend KOKKOS_FUNCTION Dual operator-(const Dual& a, const Dual& b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  friend KOKKOS_FUNCTION Dual operator*(const Dual& a, const Dual& b) {
    return {a.value * b.value, times_slope(a.value, b.slope) + times_slope(b.value, a.slope)};
  }
  friend KOKKOS_FUNCTION Dual operator/(const Dual& a, const Dual& b) {
    const N quotient = a.value / b.value, inverse = N(1) / b.value;
    return {quotient, times_slope(inverse, a.slope - times_slope(quotient, b.slope))};
  }
  KOKKOS_FUNCTION Dual& operator+=(const Dual& b) { return *this = *this + b; }
  KOKKOS_FUNCTION Dual& operator-=(const Dual& b) { return *this = *this - b; }
  KOKKOS_FUNCTION Dual& operator*=(const Dual& b) { return *this = *this * b; }
  KOKKOS_FUNCTION Dual& operator/=(const Dual& b) { return *this = *this / b; }

  friend KOKKOS_FUNCTION bool operator==(const Dual& a, const Dual& b) {
    return a.value == b.value;
  }
  friend KOKKOS_FUNCTION bool operator<(const Dual& a, const Dual& b) { return a.value < b.value; }
  friend KOKKOS_FUNCTION bool operator>(const Dual& a, const Dual& b) { return a.value > b.value; }
  friend KOKKOS_FUNCTION bool operator<=(const Dual& a, const Dual& b) {
    return a.value <= b.value;
  }
  friend KOKKOS_FUNCTION bool operator>=(const Dual& a, const Dual& b) {
    return a.value >= b.value;
  }

  // For a functor that says `using std::sqrt`, and so on.
  friend KOKKOS_FUNCTION Dual abs(const Dual& x) { return axes::Abs{}(x); }
  friend KOKKOS_FUNCTION Dual fabs(const Dual& x) { return axes::Abs{}(x); }
  friend KOKKOS_FUNCTION Dual sqrt(const Dual& x) { return axes::Sqrt{}(x); }
  friend KOKKOS_FUNCTION Dual exp(const Dual& x) { return axes::Exp{}(x); }
  friend KOKKOS_FUNCTION Dual log(const Dual& x) { return axes::Log{}(x); }
  friend KOKKOS_FUNCTION Dual sin(const Dual& x) { return axes::Sin{}(x); }
  friend KOKKOS_FUNCTION Dual cos(const Dual& x) { return axes::Cos{}(x); }
  friend KOKKOS_FUNCTION Dual tanh(const Dual& x) { return axes::Tanh{}(x); }
  friend KOKKOS_FUNCTION Dual pow(const Dual& a, const Dual& b) { return axes::Pow{}(a, b); }
};

struct NormalCdf : RealFunction<NormalCdf> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return Elementary<R>::cdf(x);
  }
};

/// The slope follows from the value y alone, so a tape needs neither x nor a second evaluation.
template <class Functor>
concept HasSlopeOfValue =
    OneOf<Functor, axes::Exp, axes::Tanh, axes::Sigmoid, axes::Sqrt, axes::Relu>;

/// Where y = f(x).
template <class F, class N>
KOKKOS_INLINE_FUNCTION N slope_of([[maybe_unused]] const N& x, [[maybe_unused]] const N& y) {
  using namespace axes;  // NOLINT(google-build-using-namespace): all of its functors are named
  if constexpr (OneOf<F, Exp>)
    return y;
  else if constexpr (OneOf<F, Tanh>)
    return 1 - y * y;
  else if constexpr (OneOf<F, Sigmoid>)
    return y * (1 - y);
  else if constexpr (OneOf<F, Sqrt>)
    return N(0.5) / y;
  else if constexpr (OneOf<F, Relu>)
    return N(y > 0 ? 1 : 0);
  else if constexpr (OneOf<F, Abs>)
    return N(int{x > 0} - int{x < 0});
  else if constexpr (OneOf<F, Log>)
    return 1 / x;
  else if constexpr (OneOf<F, Sin>)
    return Cos{}(x);
  else if constexpr (OneOf<F, Cos>)
    return -Sin{}(x);
  else if constexpr (OneOf<F, Softplus>)
    return Sigmoid{}(x);
  else if constexpr (OneOf<F, Silu>)
    return Sigmoid{}(x) * (1 + x - y);
  else if constexpr (OneOf<F, Gelu>)
    return NormalCdf{}(x) + x * slope_of<NormalCdf>(x, y);
  else
    return N(0.3989422804014327) * Exp{}(x * x / -2);
}

template <class F, class N>
KOKKOS_INLINE_FUNCTION Dual<N> chain_rule(F function, const Dual<N>& x) {
  const N y = function(x.value);
  return {y, times_slope(slope_of<F>(x.value, y), x.slope)};
}

/// At a base of 0, both slopes are 0 where the power is constant, as in PyTorch.
template <class N>
KOKKOS_INLINE_FUNCTION Dual<N> chain_rule(axes::Pow pow, const Dual<N>& a, const Dual<N>& b) {
  const N y = pow(a.value, b.value);
  const N by_base = b.value * pow(a.value, b.value - N(a == 0 && b == 0 ? 0 : 1));
  const N by_exponent = y * axes::Log{}(a.value + N(a == 0 ? 1 : 0));
  return {y, times_slope(by_base, a.slope) + times_slope(by_exponent, b.slope)};
}

/// Its slopes are 0 at 0 / 0.
template <class N>
KOKKOS_INLINE_FUNCTION Dual<N> chain_rule(axes::Divide divide, const Dual<N>& a, const Dual<N>& b) {
  const N y = divide(a.value, b.value), inverse = divide(N(b == 0 ? 0 : 1), b.value);
  return {y, times_slope(inverse, a.slope - times_slope(y, b.slope))};
}

template <HasSlopeOfValue Functor>
struct SlopeOfValue {
  template <class N>
  KOKKOS_FUNCTION N operator()(const N& y) const {
    return slope_of<Functor>(y, y);
  }
};

template <class N, class>
struct DualFor {
  using type = Dual<N>;
};

/// A functor's derivative by one of its arguments. That of complex numbers is the holomorphic one.
template <class Functor, std::size_t Argument>
struct Partial {
  Functor functor;

  template <class... A>
  KOKKOS_FUNCTION auto operator()(const A&... a) const {
    [[maybe_unused]] const auto product = (a * ...);  // for its type
    return slope<std::remove_const_t<decltype(product)>>(std::index_sequence_for<A...>{}, a...);
  }

 private:
  template <class N, std::size_t... I, class... A>
  KOKKOS_FUNCTION N slope(std::index_sequence<I...>, const A&... a) const {
    constexpr bool takes_duals =
        std::is_invocable_v<const Functor&, typename DualFor<N, A>::type...>;
    static_assert(takes_duals,
                  "kmuon: to be differentiated, a functor must be a template over its number type; "
                  "or mark its tensors constant().");
    if constexpr (takes_duals) {
      return Dual<N>(functor(Dual<N>(N(a), N(I == Argument ? 1 : 0))...)).slope;
    } else {
      return N(0);
    }
  }
};

}  // namespace kmuon::detail::tape
