// Brings a block of each operand into a dense array, and runs an element kernel on those.
#pragma once

#include <kmuon/kernels/portable/block_copy.hpp>
#include <kmuon/kernels/portable/block_map.hpp>

namespace kmuon::detail {

inline constexpr Index block_bytes = 4096;
inline constexpr Index elements_per_task = 32768;
inline constexpr Index long_row = 64;  // from here on, a row is worth a loop of its own

inline Index block_capacity(const Operands& operands, ScalarType written) {
  Index largest = size_of(written);
  for (const Labeled& input : operands.inputs()) largest = greater(largest, size_of(input.type));
  return block_bytes / largest;
}

/// For blocks of the same strides.
class Stage {
 public:
  Stage(const DenseLoop& loop, const Operands& operands) : loop_(loop), operands_(operands) {}

  [[nodiscard]] static bool is_dense(const Rectangles& block, int t, Index size) {
    return (block.width == 1 || block.across[t] == size) &&
           (block.height == 1 || block.down[t] == block.width * size) &&
           (block.planes == 1 || block.back[t] == block.height * block.width * size);
  }

  /// Of the operand t, into a dense array.
  static void gather(const Operands& operands, const Rectangles& block, int t, std::byte* to) {
    const Index size = size_of(operands.at[t].type);
    for (Index p = 0; p < block.planes; ++p) {
      const auto plane = [&](int which) {
        return StridedBytes{block.data[which] + (p == 0 ? 0 : p * block.back[which]),
                            block.across[which], block.down[which]};
      };
      const BlockIndices indices{plane(t + 1), size_of(operands.at[t + 1].type),
                                 operands.at[t][indexed_axis].stride * size};
      gather_block(size, plane(t), indices, to + p * block.height * block.width * size, block.width,
                   block.height);
    }
  }

  /// Returns the values. Without `to`, they are good until the next call.
  std::byte* evaluate(const Rectangles& block, std::byte* to = nullptr) {
    arrays_[0] = to == nullptr ? copies_[0] : to;
    for (int t = 1; t < operands_.count; ++t) {
      if (t + 1 < operands_.count && operands_.at[t + 1].indexes != 0) {
        gather(operands_, block, t, arrays_[t] = copies_[t]);
        ++t;
        continue;
      }
      arrays_[t] = is_dense(block, t, size_of(operands_.at[t].type)) ? block.data[t] : copies_[t];
      const Copied now{block.data[t], block.width, block.height, block.planes};
      if (arrays_[t] == copies_[t] && std::exchange(copied_[t], now) != now) copy(block, t);
    }
    if (loop_.only_copies && to == nullptr) return arrays_[1];
    loop_.loops.dense(loop_.kernel, arrays_, block.width * block.height * block.planes);
    return arrays_[0];
  }

 private:
  // A broadcast operand is often the same for many blocks.
  using Copied = std::tuple<const std::byte*, Index, Index, Index>;

  void copy(const Rectangles& block, int t) {
    const Index size = size_of(operands_.at[t].type), row = block.width * size;
    const StridedBytes from{block.data[t], block.across[t], block.down[t]};
    if (block.planes == 1 || block.back[t] == block.height * from.down)
      return copy_block(size, from, {copies_[t], size, row}, block.width,
                        block.height * block.planes);
    const Index rows = from.down == block.width * from.across ? block.height : 1;
    for (Index i = 0; i < block.height; i += rows) {
      copy_block(size, {from.data + i * from.down, from.across, block.back[t]},
                 {copies_[t] + i * row, size, block.height * row}, rows * block.width,
                 block.planes);
    }
  }

  const DenseLoop& loop_;
  const Operands& operands_;
  std::byte* arrays_[max_tensors] = {};  // clearing a local one would take as long as a short row
  Copied copied_[max_tensors] = {};
  alignas(64) std::byte copies_[max_tensors][block_bytes + 64];
};

}  // namespace kmuon::detail
