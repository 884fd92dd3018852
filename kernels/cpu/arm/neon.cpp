// It has no narrow format. NEON's int16 and fp16 products with 32-bit sums do four at a time, as
// fp32 does, and bf16 does not keep the accuracy promise.
#include <arm_neon.h>

#include <kmuon/kernels/cpu/loop_nest.hpp>

namespace kmuon::detail::cpu {
namespace {

template <class Real>
struct Neon : Vectors<Real, 16> {
  using Base = Vectors<Real, 16>;
  using Base::lanes, Base::wide;
  using typename Base::Floats, typename Base::Words;

  // Four pipes with a latency of four need at least sixteen sums.
  static constexpr int registers = 32, tile_height = lanes, tile_width = wide ? 8 : 6;

  static Floats load_first(const Real* from, int count) {
    Floats x{};
    for (int i = 0; i < count; ++i) x[i] = from[i];
    return x;
  }
  static void store_first(Real* to, Floats x, int count) {
    for (int i = 0; i < count; ++i) to[i] = x[i];
  }
  static Floats widen(const std::uint16_t* from) { return Floats(vshll_n_u16(vld1_u16(from), 16)); }
  static void store_halves(std::uint16_t* to, Words x) { vst1_u16(to, vmovn_u32(x)); }
  static Floats fma(Floats a, Floats b, Floats c) {
    if constexpr (wide)
      return vfmaq_f64(c, a, b);
    else
      return vfmaq_f32(c, a, b);
  }
};

constexpr auto neon_fp32 = kernels_of<Neon<float>, Format::plain>();

}  // namespace

constinit const InstructionSet neon{
    "NEON", {}, neon_fp32, neon_fp32, kernels_of<Neon<double>, Format::plain>()};

}  // namespace kmuon::detail::cpu
