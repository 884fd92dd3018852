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

struct BlockIndices {
  StridedBytes values;
  Index size;    // of one: 4 or 8 bytes
  Index stride;  // of the axis that they point into
};

/// The same into a dense block, with each element moved on by its index. −1 gives zeros.
void gather_block(Index size, StridedBytes from, const BlockIndices& indices, std::byte* to,
                  Index width, Index height);

}  // namespace kmuon::detail
