#include <kmuon/kernels/portable/block_copy.hpp>

#include <cstring>

#include <kmuon/core/memory.hpp>
#include <kmuon/kernels/cpu/interface.hpp>

namespace kmuon::detail {
namespace {

/// Calls body(length), with a constant for the length of a few coordinates. A loop of unknown
/// length takes several times as long for those.
template <bool Specializes, class Body>
void with_length(Index length, const Body& body) {
  if constexpr (Specializes) {
    if (length == 2) return body(std::integral_constant<Index, 2>{});
    if (length == 3) return body(std::integral_constant<Index, 3>{});
    if (length == 4) return body(std::integral_constant<Index, 4>{});
  }
  body(length);
}

template <Index Size>
void copy_by_elements(StridedBytes from, StridedBytes to, Index width, Index height) {
  with_wide_loops([=] {
    const auto copy = [=](auto length, Index from_step, Index to_step) {
      for (Index i = 0; i < height; ++i) {
        const std::byte* __restrict const source = from.data + i * from.down;
        std::byte* __restrict const target = to.data + i * to.down;
        for (Index j = 0; j < length; ++j)
          std::memcpy(target + j * to_step, source + j * from_step, Size);
      }
    };
    if (to.across != Size) return copy(width, from.across, to.across);
    with_length<Size == 4 || Size == 8>(width, [=](auto length) {
      if (from.across == Size) return copy(length, Size, Size);
      from.across == 0 ? copy(length, 0, Size) : copy(length, from.across, Size);
    });
  });
}

template <Index Size, class Integer>
void gather_elements(StridedBytes from, BlockIndices indices, std::byte* to, Index width,
                     Index height) {
  constexpr Index rows_ahead = 4;  // a processor cannot guess where the next row starts
  const auto index = [=](Index i, Index j) -> Index {
    return *reinterpret_cast<const Integer*>(indices.values.data + i * indices.values.down +
                                             j * indices.values.across);
  };
  with_wide_loops([=] {
    if (indices.values.across == 0 && from.across == Size) {
      return with_length < Size == 4 ||
             Size ==
                 8 > (width, [=](auto length) {
                   for (Index i = 0; i < height; ++i) {
                     std::byte* const row = to + i * length * Size;
                     const Index k = index(i, 0);
                     if (length * Size > cache_line && i + rows_ahead < height) {
                       const std::byte* const later =
                           from.data + (i + rows_ahead) * from.down +
                           greater<Index>(index(i + rows_ahead, 0), 0) * indices.stride;
                       for (Index at = 0; at < lesser<Index>(length * Size, 1024); at += cache_line)
                         __builtin_prefetch(later + at);
                     }
                     k < 0 ? std::memset(row, 0, length * Size)
                           : std::memcpy(row, from.data + i * from.down + k * indices.stride,
                                         length * Size);
                   }
                 });
    }
    for (Index i = 0; i < height; ++i) {
      for (Index j = 0; j < width; ++j) {
        std::byte* const element = to + (i * width + j) * Size;
        const Index k = index(i, j);
        k < 0 ? std::memset(element, 0, Size)
              : std::memcpy(element,
                            from.data + i * from.down + j * from.across + k * indices.stride, Size);
      }
    }
  });
}

template <class Body>
void with_size(Index size, const Body& body) {
  if (size == 2) return body(std::integral_constant<Index, 2>{});
  if (size == 4) return body(std::integral_constant<Index, 4>{});
  size == 8 ? body(std::integral_constant<Index, 8>{}) : body(std::integral_constant<Index, 16>{});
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
  with_size(size, [&](auto bytes) { copy_by_elements<bytes()>(from, to, width, height); });
}

void gather_block(Index size, StridedBytes from, const BlockIndices& indices, std::byte* to,
                  Index width, Index height) {
  with_size(size, [&](auto bytes) {
    if (indices.size == 4)
      return gather_elements<bytes(), std::int32_t>(from, indices, to, width, height);
    gather_elements<bytes(), std::int64_t>(from, indices, to, width, height);
  });
}

}  // namespace kmuon::detail
