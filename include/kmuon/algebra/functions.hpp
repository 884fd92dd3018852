// Functors for `map`. They have no branches and call no library, so that a CPU's loops vectorize.
// Numbers are selected by their bits, since a compiler keeps any branch whose arithmetic might
// trap.
#pragma once

#include <concepts>

#include <kmuon/core/scalar.hpp>

namespace kmuon {
namespace detail {

template <std::floating_point R>
struct Elementary {
  static constexpr bool wide = sizeof(R) == 8;
  using Bits = std::conditional_t<wide, std::int64_t, std::int32_t>;
  static constexpr int fraction_bits = wide ? 52 : 23;
  static constexpr Bits bias = wide ? 1023 : 127;
  static constexpr Bits infinity = (2 * bias + 1) << fraction_bits;
  static constexpr Bits magnitude_mask = infinity | ((Bits{1} << fraction_bits) - 1);
  /// Adding it rounds to an integer, and leaves that in the low bits.
  static constexpr R rounder = wide ? 0x1.8p52 : 0x1.8p23;
  /// ln 2 in two parts, the first of which an exponent multiplies exactly.
  static constexpr R ln2_high = wide ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  static constexpr R ln2_low = wide ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20;

  KOKKOS_FUNCTION static Bits bits(R x) { return bits_as<Bits>(x); }
  KOKKOS_FUNCTION static R select(bool condition, R yes, R no) {
    const Bits mask = -Bits{condition};
    return bits_as<R>((bits(yes) & mask) | (bits(no) & ~mask));
  }
  /// |x|, but at most `limit`. A NaN stays one.
  KOKKOS_FUNCTION static R magnitude(R x, R limit) {
    return select(std::fabs(x) > limit, limit, std::fabs(x));
  }
  /// Through the bits, or -ffast-math would cancel the rounder.
  KOKKOS_FUNCTION static R rounded(R x) {
    return static_cast<R>(static_cast<std::int16_t>(bits(x + rounder)));
  }
  /// For a whole n in the range of normal exponents.
  KOKKOS_FUNCTION static R two_to(R n) {
    using Unsigned = std::make_unsigned_t<Bits>;
    return bits_as<R>(bits_as<Unsigned>(n + (rounder + bias)) << fraction_bits);
  }

  /// 1/K! + r/(K + 1)! + ..., to the precision of R for |r| ≤ ½ ln 2.
  template <int K, std::int64_t Factorial>
  KOKKOS_FUNCTION static R exp_series(R r) {
    constexpr R coefficient = 1.0 / Factorial;
    if constexpr (K == (wide ? 13 : 7)) {
      return coefficient;
    } else {
      return coefficient + r * exp_series<K + 1, Factorial*(K + 1)>(r);
    }
  }

  /// eˣ = 2ⁿ·(1 + q)
  struct Split {
    R n, q;
  };
  KOKKOS_FUNCTION static Split split_exp(R x) {
    const R n = rounded(x * R(1.4426950408889634));
    const R r = (x - n * ln2_high) - n * ln2_low;
    return {n, r + r * r * exp_series<2, 2>(r)};
  }

  // In two factors, so that it overflows and underflows as it should.
  KOKKOS_FUNCTION static R exp(R x) {
    const auto [n, q] = split_exp(std::copysign(magnitude(x, wide ? 800 : 120), x));
    const R half = rounded(R(0.5) * n);
    return (1 + q) * two_to(half) * two_to(n - half);
  }

  // By e²ˣ − 1, which keeps its precision near 0.
  KOKKOS_FUNCTION static R tanh(R x) {
    const auto [n, q] = split_exp(2 * magnitude(x, 20));
    const R power = two_to(n), minus_one = power * q + (power - 1);
    return std::copysign(minus_one / (minus_one + 2), x);
  }

  /// 1/K + s²/(K + 2) + ..., to the precision of R for |s| ≤ 0.172.
  template <int K>
  KOKKOS_FUNCTION static R atanh_series(R square) {
    if constexpr (K == (wide ? 21 : 9)) {
      return R(1.0 / K);
    } else {
      return R(1.0 / K) + square * atanh_series<K + 2>(square);
    }
  }

  // x = 2ⁿ·m with m near 1, and ln m = 2·atanh((m − 1) / (m + 1)).
  KOKKOS_FUNCTION static R log(R x) {
    using Unsigned = std::make_unsigned_t<Bits>;
    const bool subnormal = bits(x) < (Bits{1} << fraction_bits);
    const R normal = std::fabs(x) * select(subnormal, R(0x1p60), 1);
    const Unsigned biased =
        (bits_as<Unsigned>(normal) + bits(1) - bits(R(0.7071067811865476))) >> fraction_bits;
    const R m = bits_as<R>(bits_as<Unsigned>(normal) + bits(1) - (biased << fraction_bits));
    const R n = (bits_as<R>(bits(rounder) + biased) - (rounder + bias)) - select(subnormal, 60, 0);
    const R s = (m - 1) / (m + 1);
    const R finite = n * ln2_high + (2 * s * atanh_series<1>(s * s) + n * ln2_low);
    const R not_positive = select(x == 0, -bits_as<R>(infinity), bits_as<R>(magnitude_mask));
    return select(x > 0, select(bits(x) == infinity, x, finite), not_positive);
  }

  /// ln(1 + eˣ), by the series of `log`, but without rounding the sum.
  KOKKOS_FUNCTION static R softplus(R x) {
    const R e = exp(-std::fabs(x));
    const bool is_halved = e > R(0.41421356);
    const R s = (e - select(is_halved, 1, 0)) / (e + select(is_halved, 3, 2));
    return select(x < 0, 0, x) +
           (2 * s * atanh_series<1>(s * s) + select(is_halved, ln2_high + ln2_low, 0));
  }

  /// 1/K! − r²/(K + 2)! + ..., to the precision of R for |r| ≤ π/4.
  template <int K, std::int64_t Factorial>
  KOKKOS_FUNCTION static R sin_series(R square) {
    constexpr R coefficient = 1.0 / Factorial;
    if constexpr (K >= (wide ? 16 : 9)) {
      return coefficient;
    } else {
      return coefficient - square * sin_series<K + 2, Factorial*(K + 1) * (K + 2)>(square);
    }
  }

  /// sin(x + turns·π/2). The first two parts of π/2 have 33 bits, so that up to 2²⁰ of them are
  /// exact. Beyond that, it is the sine of a number that rounds to about x.
  KOKKOS_FUNCTION static R sin(R x, int turns) {
    using Wide = Elementary<double>;
    const double shifted = x * 0.6366197723675814 + Wide::rounder;
    const double n = bits_as<double>(Wide::bits(shifted) & Wide::magnitude_mask) - Wide::rounder;
    const auto rest = static_cast<R>(((x - n * 0x1.921fb544p0) - n * 0x1.0b4611a6p-34) -
                                     n * 0x1.3198a2e037073p-69);
    // An infinity gives a NaN.
    const R r = std::copysign(magnitude(rest, 1), rest) + 0 * x, square = r * r;
    const auto quadrant = static_cast<Bits>((Wide::bits(shifted) & 3) + turns);
    const R value = select((quadrant & 1) == 0, r - r * square * sin_series<3, 6>(square),
                           1 - square * sin_series<2, 2>(square));
    return select((quadrant & 2) == 0, value, -value);
  }

  /// The normal distribution's. For floats, erfc z = exp(−z²)·t·P(t) with t = 1 / (1 + 0.4z), where
  /// P is a least-squares fit whose relative error is 3e-8.
  KOKKOS_FUNCTION static R cdf(R x) {
    if constexpr (wide) {
      return std::erfc(x * -0.7071067811865476) / 2;
    } else {
      const R t = 1 / (1 + 0.28284271F * std::fabs(x));
      const R high =
          -0.274363972F +
          t * (0.534369263F + t * (-0.48815932F + t * (0.193092384F + t * -0.0286120131F)));
      const R p = 0.225705147F +
                  t * (0.224988062F +
                       t * (0.214601167F + t * (0.131268271F + t * (0.267111039F + t * high))));
      const R tail = 0.5F * exp(-0.5F * x * x) * t * p;
      return select(x < 0, tail, 1 - tail);
    }
  }
};

template <class N>
concept RealOrDual = std::floating_point<N> || N::is_dual;

/// Has a functor's `of` take real numbers, and a tape's dual numbers too.
template <class Functor>
struct RealFunction {
  template <RealOrDual N>
  KOKKOS_FUNCTION N operator()(const N& x) const {
    return apply<N>(x);
  }
  template <class A, class B, RealOrDual N = decltype(std::declval<A>() * std::declval<B>())>
  KOKKOS_FUNCTION N operator()(const A& a, const B& b) const {
    return apply<N>(static_cast<N>(a), static_cast<N>(b));
  }

 private:
  template <class N, class... A>
  KOKKOS_FUNCTION static N apply(const A&... a) {
    if constexpr (std::floating_point<N>) {
      return Functor::of(a...);
    } else {
      return chain_rule(Functor{}, a...);
    }
  }
};

}  // namespace detail

namespace axes {

struct Exp : detail::RealFunction<Exp> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::exp(x);
  }
};

struct Log : detail::RealFunction<Log> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::log(x);
  }
};

struct Tanh : detail::RealFunction<Tanh> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::tanh(x);
  }
};

struct Sigmoid : detail::RealFunction<Sigmoid> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return 1 / (1 + Exp{}(-x));
  }
};

struct Silu : detail::RealFunction<Silu> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return x / (1 + Exp{}(-x));
  }
};

/// The exact one, x·Φ(x). For doubles it calls std::erfc.
struct Gelu : detail::RealFunction<Gelu> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return x * detail::Elementary<R>::cdf(x);
  }
};

struct Relu : detail::RealFunction<Relu> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::select(x < 0, 0, x);
  }
};

struct Softplus : detail::RealFunction<Softplus> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::softplus(x);
  }
};

struct Sin : detail::RealFunction<Sin> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::sin(x, 0);
  }
};

struct Cos : detail::RealFunction<Cos> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return detail::Elementary<R>::sin(x, 1);
  }
};

/// It calls std::pow, and so does not vectorize.
struct Pow : detail::RealFunction<Pow> {
  template <class R>
  KOKKOS_FUNCTION static R of(R base, R exponent) {
    return std::pow(base, exponent);
  }
};

/// It vectorizes under -fno-math-errno.
struct Sqrt : detail::RealFunction<Sqrt> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return std::sqrt(x);
  }
};

struct Square {
  template <class T>
  KOKKOS_FUNCTION T operator()(const T& x) const {
    return x * x;
  }
};

/// a / b, but 0 / 0 is 0, so that a row of zeros can be divided by its norm.
struct Divide : detail::RealFunction<Divide> {
  template <class R>
  KOKKOS_FUNCTION static R of(R a, R b) {
    return a / detail::Elementary<R>::select((a == 0) & (b == 0), 1, b);
  }
};

struct RealPart {
  template <class R>
  KOKKOS_FUNCTION R operator()(const Kokkos::complex<R>& z) const {
    return z.real();
  }
};

struct ImaginaryPart {
  template <class R>
  KOKKOS_FUNCTION R operator()(const Kokkos::complex<R>& z) const {
    return z.imag();
  }
};

struct Abs : detail::RealFunction<Abs> {
  template <class R>
  KOKKOS_FUNCTION static R of(R x) {
    return std::fabs(x);
  }
  using RealFunction::operator();
  template <class R>
  KOKKOS_FUNCTION R operator()(const Kokkos::complex<R>& z) const {
    return std::hypot(z.real(), z.imag());
  }
};

}  // namespace axes
}  // namespace kmuon
