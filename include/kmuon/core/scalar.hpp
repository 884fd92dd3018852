// The scalar types, as C++ types and as run-time tags.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include <kmuon/core/half.hpp>
#include <kmuon/core/names.hpp>

namespace kmuon {

/// A complex64 is two fp32, and a complex128 two fp64.
enum class ScalarType : std::uint8_t { bf16, fp16, fp32, fp64, complex64, complex128 };

constexpr detail::Spellings<6> spellings(ScalarType) {
  return {"scalar type", {"bf16", "fp16", "fp32", "fp64", "complex64", "complex128"}};
}

namespace detail {

/// T, or kmuon's type with the same bits if T is one of Kokkos's 16-bit types.
template <class T, class Bare = std::remove_const_t<T>>
using Canonical = std::conditional_t<is_kokkos_half<Bare>, Float16,
                                     std::conditional_t<is_kokkos_bhalf<Bare>, BFloat16, Bare>>;

template <class T, class... Types>
concept OneOf = (std::is_same_v<std::remove_cvref_t<T>, Types> || ...);

template <class T>
concept Complex = OneOf<T, Kokkos::complex<float>, Kokkos::complex<double>>;

/// The type in which arithmetic on a stored T is done, or on each of its two parts.
template <class T>
using Real = std::conditional_t<OneOf<T, double, Kokkos::complex<double>>, double, float>;

/// A number of the precision R, which is complex if T is.
template <class T, class R = Real<T>>
using Arithmetic = std::conditional_t<Complex<T>, Kokkos::complex<R>, R>;

template <class T>
KOKKOS_FUNCTION constexpr ScalarType scalar_type() {
  using Scalar = Canonical<T>;
  static_assert(Complex<T> || OneOf<Scalar, BFloat16, Float16, float, double>,
                "kmuon: elements must be float, double, BFloat16, Float16, or Kokkos::complex of "
                "float or double.");
  constexpr bool wide = std::is_same_v<Real<T>, double>;
  if (Complex<T>) return wide ? ScalarType::complex128 : ScalarType::complex64;
  if (sizeof(T) > 2) return wide ? ScalarType::fp64 : ScalarType::fp32;
  return std::is_same_v<Scalar, BFloat16> ? ScalarType::bf16 : ScalarType::fp16;
}

KOKKOS_INLINE_FUNCTION constexpr bool is_complex(ScalarType type) {
  return type >= ScalarType::complex64;
}

/// Whether it is made of doubles.
KOKKOS_INLINE_FUNCTION constexpr bool is_wide(ScalarType type) {
  return type == ScalarType::fp64 || type == ScalarType::complex128;
}

/// The type of a complex number's two parts. A real type is its own.
KOKKOS_INLINE_FUNCTION constexpr ScalarType part_type(ScalarType type) {
  if (!is_complex(type)) return type;
  return is_wide(type) ? ScalarType::fp64 : ScalarType::fp32;
}

/// The type of arithmetic that loses nothing of either.
KOKKOS_INLINE_FUNCTION constexpr ScalarType wider(ScalarType a, ScalarType b) {
  const bool wide = is_wide(a) || is_wide(b);
  if (is_complex(a) || is_complex(b)) return wide ? ScalarType::complex128 : ScalarType::complex64;
  return wide ? ScalarType::fp64 : ScalarType::fp32;
}

KOKKOS_INLINE_FUNCTION constexpr ScalarType arithmetic_type(ScalarType stored) {
  return greater(stored, ScalarType::fp32);
}

KOKKOS_INLINE_FUNCTION constexpr Index size_of(ScalarType type) {
  if (type <= ScalarType::fp32) return type == ScalarType::fp32 ? 4 : 2;
  return type == ScalarType::complex128 ? 16 : 8;
}

/// Calls action(T{}) with the C++ type of a tag.
template <class Action>
decltype(auto) with_scalar(ScalarType type, const Action& action) {
  if (type == ScalarType::bf16) return action(BFloat16{});
  if (type == ScalarType::fp16) return action(Float16{});
  if (type == ScalarType::complex64) return action(Kokkos::complex<float>{});
  if (type == ScalarType::complex128) return action(Kokkos::complex<double>{});
  return type == ScalarType::fp32 ? action(float{}) : action(double{});
}

/// A conversion between any two scalars, but from a complex to a real one.
template <class To, class From>
KOKKOS_INLINE_FUNCTION To converted(const From& from) {
  if constexpr (Complex<From>) {
    return To(static_cast<Real<To>>(from.real()), static_cast<Real<To>>(from.imag()));
  } else {
    return To(static_cast<Real<To>>(from));
  }
}

/// A complex number, or for a real `To` its real part.
template <class To, class R>
KOKKOS_INLINE_FUNCTION To in_field(const Kokkos::complex<R>& z) {
  if constexpr (Complex<To>) {
    return converted<To>(z);
  } else {
    return converted<To>(z.real());
  }
}

template <class T>
KOKKOS_INLINE_FUNCTION T conjugate_if([[maybe_unused]] bool condition, const T& x) {
  if constexpr (Complex<T>) return {x.real(), condition ? -x.imag() : x.imag()};
  return x;
}

template <class R>
KOKKOS_INLINE_FUNCTION Kokkos::complex<R> multiply_add(Kokkos::complex<R> a, Kokkos::complex<R> b,
                                                       Kokkos::complex<R> c) {
  return {multiply_add(a.real(), b.real(), multiply_add(-a.imag(), b.imag(), c.real())),
          multiply_add(a.real(), b.imag(), multiply_add(a.imag(), b.real(), c.imag()))};
}

/// Real and complex tensors are never converted into each other.
inline void require_same_field(const char* role, ScalarType type, ScalarType model) {
  require(is_complex(type) == is_complex(model), role, " is ", name_of(type), "; expected a ",
          is_complex(model) ? "complex" : "real", " type, to go with ", name_of(model));
}

/// Keeps a number that is stored as fp16 from becoming an infinity, or a zero, for good.
struct StateRange {
  double least = 0;
  double largest = HUGE_VAL;

  KOKKOS_FUNCTION static StateRange of(ScalarType type) {
    return type == ScalarType::fp16 ? StateRange{0x1p-24, 65504} : StateRange{};
  }

  template <class Value>
  [[nodiscard]] KOKKOS_FUNCTION Value capped(Value x) const {
    return greater(lesser(x, Value(largest)), -Value(largest));
  }
  template <class Value>
  [[nodiscard]] KOKKOS_FUNCTION Value kept_positive(Value x) const {
    return greater(lesser(x, Value(largest)), x > 0 ? Value(least) : Value(0));
  }
};

/// This and the next take real types.
template <class Value>
KOKKOS_INLINE_FUNCTION Value load_scalar(const void* data, ScalarType type, Index i) {
  if (type == ScalarType::fp32) return static_cast<const float*>(data)[i];
  if (type == ScalarType::fp64) return static_cast<Value>(static_cast<const double*>(data)[i]);
  if (type == ScalarType::bf16) return static_cast<const BFloat16*>(data)[i];
  return static_cast<const Float16*>(data)[i];
}

template <class Value>
KOKKOS_INLINE_FUNCTION void store_scalar(void* data, ScalarType type, Index i, Value value) {
  if (type == ScalarType::fp32) {
    static_cast<float*>(data)[i] = static_cast<float>(value);
  } else if (type == ScalarType::fp64) {
    static_cast<double*>(data)[i] = value;
  } else if (type == ScalarType::bf16) {
    static_cast<BFloat16*>(data)[i] = BFloat16(static_cast<float>(value));
  } else {
    static_cast<Float16*>(data)[i] = Float16(static_cast<float>(value));
  }
}

}  // namespace detail
}  // namespace kmuon
