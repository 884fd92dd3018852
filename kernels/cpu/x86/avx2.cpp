#include <immintrin.h>

#include <kmuon/kernels/cpu/loop_nest.hpp>

namespace kmuon::detail::cpu {
namespace {

template <class Real>
struct Avx2 : Vectors<Real, 32> {
  using Base = Vectors<Real, 32>;
  using Base::lanes, Base::wide;
  using typename Base::Floats, typename Base::Ints, typename Base::Words;

  static constexpr int registers = 16, tile_height = 4, tile_width = 3;

  static Floats load_first(const Real* from, int count) {
    const auto mask = __m256i(Base::lane_numbers() < count);
    if constexpr (wide)
      return _mm256_maskload_pd(from, mask);
    else
      return _mm256_maskload_ps(from, mask);
  }
  // In pieces, since masked stores are slow on Zen.
  [[gnu::always_inline]] static void store_first(Real* to, Floats x, int count) {
    if (count == lanes) return Base::store(to, x);
    const std::size_t bytes = count * sizeof(Real);
    auto* at = reinterpret_cast<char*>(to);
    __m128i rest = _mm256_castsi256_si128(__m256i(x));
    if ((bytes & 16) != 0) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(at), rest);
      rest = _mm256_extracti128_si256(__m256i(x), 1);
      at += 16;
    }
    if ((bytes & 8) != 0) {
      _mm_storel_epi64(reinterpret_cast<__m128i*>(at), rest);
      rest = _mm_unpackhi_epi64(rest, rest);
      at += 8;
    }
    if ((bytes & 4) != 0) _mm_store_ss(reinterpret_cast<float*>(at), __m128(rest));
  }
  static Floats widen(const std::uint16_t* from) {
    return Floats(
        Words(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))))
        << 16);
  }
  static void store_halves(std::uint16_t* to, Words x) {
    const auto all = __m256i(x);
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(to),
        _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
  }
  static Floats fma(Floats a, Floats b, Floats c) {
    if constexpr (wide)
      return _mm256_fmadd_pd(a, b, c);
    else
      return _mm256_fmadd_ps(a, b, c);
  }
  static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  static Floats sqrt(Floats x) { return _mm256_sqrt_ps(x); }

  // In assembly, because compilers reorder the integer sums and then spill them.
  [[gnu::always_inline]] static void add_pair_products(Ints& sums, Floats a, Floats b) {
    Floats products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
  }
  [[gnu::always_inline]] static void add_pair_products(Ints& sums, Floats a, const Floats* b) {
    Floats products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "m"(*b));
  }
};

constexpr auto avx2_fp32 = kernels_of<Avx2<float>, Format::plain>();

}  // namespace

constinit const InstructionSet avx2{"AVX2", kernels_of<Avx2<float>, Format::int16>(), avx2_fp32,
                                    avx2_fp32, kernels_of<Avx2<double>, Format::plain>()};

}  // namespace kmuon::detail::cpu
