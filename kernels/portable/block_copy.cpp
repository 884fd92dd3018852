#include <kmuon/kernels/portable/block_copy.hpp>

#include <cstring>

#include <kmuon/core/compat.hpp>
#include <kmuon/kernels/cpu/interface.hpp>

namespace kmuon::detail {
namespace {

template <Index Size>
void copy_by_elements(StridedBytes from, StridedBytes to, Index width, Index height) {
  with_wide_loops([=] {
    const auto copy = [=](Index from_step, Index to_step) {
      for (Index i = 0; i < height; ++i) {
        const std::byte* __restrict const source = from.data + i * from.down;
        std::byte* __restrict const target = to.data + i * to.down;
        for (Index j = 0; j < width; ++j)
          std::memcpy(target + j * to_step, source + j * from_step, Size);
      }
    };
    if (to.across == Size && from.across == Size) return copy(Size, Size);
    to.across == Size&& from.across == 0 ? copy(0, Size) : copy(from.across, to.across);
  });
}

/// Any elements of a Real's size. Returns false if this is no transpose, or too narrow a one.
template <class Real>
bool transpose_in_registers(const cpu::Kernels<Real>& kernels, StridedBytes from, StridedBytes to,
                            Index width, Index height) {
  constexpr Index size = sizeof(Real);
  if (from.down != size || to.across != size || from.across <= size ||
      2 * lesser(width, height) < kernels.lanes)
    return false;
  const auto matrix = [&](StridedBytes m) {
    return cpu::StridedMatrix<Real>{
        reinterpret_cast<Real*>(m.data), height, width, m.down / size, m.across / size, false};
  };
  kernels.copy(matrix(from), matrix(to));
  return true;
}

}  // namespace

void copy_block(Index size, StridedBytes from, StridedBytes to, Index width, Index height) {
  const auto swap_axes = [&] {
    std::swap(from.across, from.down);
    std::swap(to.across, to.down);
    std::swap(width, height);
  };
  static const std::span sets = cpu::supported();
  if (to.down == size && to.across > size && height > 1) swap_axes();
  if (!sets.empty() && (size == 4 || size == 8) &&
      (size == 4 ? transpose_in_registers(sets[0]->fp32, from, to, width, height)
                 : transpose_in_registers(sets[0]->fp64, from, to, width, height)))
    return;
  if (greater(from.down, to.down) < greater(from.across, to.across) && height > 1) swap_axes();
  if (size == 2) return copy_by_elements<2>(from, to, width, height);
  if (size == 4) return copy_by_elements<4>(from, to, width, height);
  (size == 8 ? copy_by_elements<8> : copy_by_elements<16>)(from, to, width, height);
}

}  // namespace kmuon::detail
