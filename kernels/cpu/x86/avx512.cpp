#include <immintrin.h>

#include <kmuon/kernels/cpu/loop_nest.hpp>
#include <kmuon/kernels/cpu/x86/amx.hpp>

namespace kmuon::detail::cpu {
namespace {

template <class Real, bool Vnni = false>
struct Avx512 : Vectors<Real, 64> {
  using Base = Vectors<Real, 64>;
  using Base::wide;
  using typename Base::Floats, typename Base::Ints, typename Base::Words;

  static constexpr int registers = 32, tile_height = 8, tile_width = 3;
  using Tiles = AmxTiles<Avx512>;

  static __mmask16 first(int count) { return static_cast<__mmask16>((1U << count) - 1); }

  static Floats load_first(const Real* from, int count) {
    if constexpr (wide)
      return _mm512_maskz_loadu_pd(first(count), from);
    else
      return _mm512_maskz_loadu_ps(first(count), from);
  }
  static void store_first(Real* to, Floats x, int count) {
    if constexpr (wide)
      _mm512_mask_storeu_pd(to, first(count), x);
    else
      _mm512_mask_storeu_ps(to, first(count), x);
  }
  static Floats widen(const std::uint16_t* from) {
    return Floats(Words(_mm512_cvtepu16_epi32(_mm256_loadu_epi16(from))) << 16);
  }
  static void store_halves(std::uint16_t* to, Words x) {
    _mm256_storeu_epi16(to, _mm512_cvtepi32_epi16(__m512i(x)));
  }
  static Floats fma(Floats a, Floats b, Floats c) {
    if constexpr (wide)
      return _mm512_fmadd_pd(a, b, c);
    else
      return _mm512_fmadd_ps(a, b, c);
  }
  static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  static Floats sqrt(Floats x) { return _mm512_sqrt_ps(x); }

  // In assembly, so that one file serves both processors, and because GCC copies each sum of the
  // intrinsic to another register and back.
  [[gnu::always_inline]] static void add_pair_products(Ints& sums, Floats a, Floats b) {
    if constexpr (Vnni) {
      asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    } else {
      Floats products;
      asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
          : "+v"(sums), "=&v"(products)
          : "v"(a), "v"(b));
    }
  }

  [[gnu::always_inline]] static void add_pair_products(Floats& sums, Floats a, Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  }
};

constexpr auto fp32 = kernels_of<Avx512<float>, Format::plain>();
constexpr auto fp64 = kernels_of<Avx512<double>, Format::plain>();
constexpr auto bf16 = kernels_of<Avx512<float>, Format::bf16>();
constexpr auto vnni = kernels_of<Avx512<float, true>, Format::int16>();

}  // namespace

constinit const InstructionSet avx512{"AVX-512", kernels_of<Avx512<float>, Format::int16>(), fp32,
                                      fp32, fp64};
constinit const InstructionSet avx512_vnni{"AVX-512 VNNI", vnni, fp32, fp32, fp64};
constinit const InstructionSet avx512_bf16{"AVX-512 VNNI and BF16", vnni, fp32, bf16, fp64};
constinit const InstructionSet amx{"AMX", kernels_of<Avx512<float, true>, Format::split_int16>(),
                                   fp32, bf16, fp64};

}  // namespace kmuon::detail::cpu
