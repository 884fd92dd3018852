// Copies a rectangle of elements between any two layouts, on a CPU.
#pragma once

#include <cstddef>

#include <kmuon/core/shape.hpp>

namespace kmuon::detail {

/// Strides are in bytes.
struct StridedBytes {
  std::byte* data;
  Index across, down;
};

/// `size` is that of an element: 2, 4, 8 or 16 bytes.
void copy_block(Index size, StridedBytes from, StridedBytes to, Index width, Index height);

}  // namespace kmuon::detail
