// What every instruction set's vectors have, in the compiler's own vector types.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#define KMUON_UNROLL _Pragma("GCC unroll 16")

namespace kmuon::detail::cpu {

template <class R, int Bytes>
struct Vectors {
  using Real = R;
  using Integer = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;
  using Floats [[gnu::vector_size(Bytes)]] = Real;
  using Ints [[gnu::vector_size(Bytes)]] = Integer;
  using Words [[gnu::vector_size(Bytes)]] = std::make_unsigned_t<Integer>;
  static constexpr int lanes = Bytes / sizeof(Real);
  static constexpr bool wide = sizeof(Real) == 8;

  [[gnu::always_inline]] static Ints lane_numbers() { return numbers(Lanes{}); }

  [[gnu::always_inline]] static Floats load(const Real* from) {
    Floats x;
    __builtin_memcpy(&x, from, sizeof x);
    return x;
  }
  // Not by memcpy, after which the compiler would have to read every stride again.
  [[gnu::always_inline]] static void store(Real* to, Floats x) {
    using Unaligned [[gnu::vector_size(Bytes), gnu::aligned(sizeof(Real))]] = Real;
    *reinterpret_cast<Unaligned*>(to) = x;
  }
  [[gnu::always_inline]] static Floats broadcast(const Real* from) { return *from - Floats{}; }

  /// Transposes the squares of 16 bytes, and then the square of those. Each shuffle is one
  /// instruction that needs no table.
  [[gnu::always_inline]] static void transpose(Floats (&rows)[lanes]) {
    KMUON_UNROLL for (int round = 1; round < chunk; round *= 2) {
      Floats zipped[lanes];
      KMUON_UNROLL for (int r = 0; r < lanes; r += 2) {
        const int from = r / chunk * chunk + r % chunk / 2;
        zipped[r] = zip<0>(rows[from], rows[from + chunk / 2], Lanes{});
        zipped[r + 1] = zip<1>(rows[from], rows[from + chunk / 2], Lanes{});
      }
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) rows[r] = zipped[r];
    }
    KMUON_UNROLL for (int distance = chunk; distance < lanes; distance *= 2) {
      KMUON_UNROLL for (int r = 0; r < lanes; ++r) {
        if ((r & distance) != 0) continue;
        const Floats even = unzip<0>(rows[r], rows[r | distance], Lanes{});
        rows[r | distance] = unzip<1>(rows[r], rows[r | distance], Lanes{});
        rows[r] = even;
      }
    }
  }

 private:
  using Lanes = std::make_integer_sequence<int, lanes>;
  static constexpr int chunk = 16 / sizeof(Real);

  template <int... I>
  [[gnu::always_inline]] static Ints numbers(std::integer_sequence<int, I...>) {
    return Ints{I...};
  }

  /// In each chunk, one half of a's and of b's elements in turn.
  template <int Half, int... I>
  [[gnu::always_inline]] static Floats zip(Floats a, Floats b, std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(
        a, b, (I % 2 * lanes + I / chunk * chunk + Half * chunk / 2 + I % chunk / 2)...);
  }

  /// The even or the odd chunks of a, and then of b.
  template <int Odd, int... I>
  [[gnu::always_inline]] static Floats unzip(Floats a, Floats b, std::integer_sequence<int, I...>) {
    return __builtin_shufflevector(a, b, ((I / chunk * 2 + Odd) * chunk + I % chunk)...);
  }
};

}  // namespace kmuon::detail::cpu
