#include <kmuon/kernels/portable/block_map.hpp>

#include <algorithm>

#include <kmuon/kernels/portable/block_stage.hpp>

namespace kmuon::detail {
namespace {

constexpr Index least_elements_per_task = 4096;
constexpr Index transposed_width = 32;
constexpr Index tile_bytes = 256 * (1024 + 64);  // of a large transpose, in the L2 cache

// Whether an operand lies by columns.
bool has_transpose(const Index* across, const Index* down, int count) {
  for (int t = 0; t < count; ++t) {
    if (down[t] > 0 && down[t] < across[t]) return true;
  }
  return false;
}

// The result's fastest axis comes first. Then comes another operand's, or else a long one.
Loops loops_for_blocks(const Operands& operands) {
  Loops loops(operands.at[0].by_stride(), operands);
  int second = 1;
  for (int a = loops.rank - 1; a > 1 && loops.extent[0] * loops.extent[1] < long_row; --a) {
    if (loops.extent[a] > loops.extent[second]) second = a;
  }
  for (int a = loops.rank - 1; a > 0 && second == 1; --a) {
    for (int t = 1; t < operands.count; ++t) {
      if (loops.stride[a][t] == size_of(operands.at[t].type) && loops.stride[0][t] != 0) second = a;
    }
  }
  std::swap(loops.extent[1], loops.extent[second]);
  std::swap(loops.stride[1], loops.stride[second]);
  return loops;
}

struct Part {
  Index row, column, height, width;
};

void move_to(Rectangles& part, const Rectangles& all, int count, Part at) {
  for (int t = 0; t < count; ++t)
    part.data[t] = all.data[t] + at.row * all.down[t] + at.column * all.across[t];
  part.width = lesser(at.width, all.width - at.column);
  part.height = lesser(at.height, all.height - at.row);
}

bool lies_by_columns(const Operands& operands, const Rectangles& all, int t) {
  return all.down[t] == size_of(operands.at[t].type) && all.across[t] > all.down[t] &&
         !is_gathered(std::span(operands.at, operands.count), t);
}

// Inputs that lie by columns are first transposed into tiles, so that both their reads and the
// result's writes are long runs.
[[gnu::noinline]] void map_by_tiles(const DenseLoop& loop, const Operands& operands,
                                    const Rectangles& all) {
  const auto row_bytes = [&](Index side, int t) {
    return lies_by_columns(operands, all, t) ? side * all.down[t] + 64 : 0;
  };
  const auto fits = [&](Index side) {
    Index bytes = 0;
    for (int t = 1; t < operands.count; ++t) bytes += side * row_bytes(side, t);
    return bytes <= tile_bytes;
  };
  Index side = 256;
  while (!fits(side)) side /= 2;
  alignas(64) std::byte tiles[tile_bytes];
  for (Index i = 0; i < all.height; i += side) {
    for (Index j = 0; j < all.width; j += side) {
      Rectangles tile = all;
      move_to(tile, all, operands.count, {i, j, side, side});
      std::byte* free = tiles;
      for (int t = 1; t < operands.count; ++t) {
        if (row_bytes(side, t) == 0) continue;
        const StridedBytes copy{free, all.down[t], row_bytes(side, t)};
        copy_block(all.down[t], {tile.data[t], all.across[t], all.down[t]}, copy, tile.width,
                   tile.height);
        std::tie(tile.data[t], tile.across[t], tile.down[t]) =
            std::tie(free, copy.across, copy.down);
        free += side * copy.down;
      }
      map_rectangle(loop, operands, tile);
    }
  }
}

}  // namespace

Rectangles::Rectangles(const Operands& operands, const Index* across_strides,
                       const Index* down_strides) {
  for (int t = 0; t < max_tensors; ++t) {
    data[t] = static_cast<std::byte*>(operands.at[t].data);
    across[t] = across_strides[t];
    down[t] = down_strides[t];
  }
}

void map_rectangle(const DenseLoop& loop, const Operands& operands, const Rectangles& all) {
  const Index size = size_of(operands.at[0].type);
  const bool transposes = all.height > 1 && has_transpose(all.across, all.down, operands.count);
  if (transposes && loop.only_copies && operands.count == 2 &&
      lesser(all.width, all.height) < long_row) {
    return copy_block(size, {all.data[1], all.across[1], all.down[1]},
                      {all.data[0], all.across[0], all.down[0]}, all.width, all.height);
  }
  if (loop.only_copies && operands.count == 3 && Stage::is_dense(all, 0, size)) {
    return Stage::gather(operands, all, 1, all.data[0]);
  }
  const Index capacity = block_capacity(operands, operands.at[0].type);
  const Index width = lesser(all.width, transposes ? transposed_width : capacity);
  const Index height = width < long_row ? capacity / width : 1;
  Stage stage(loop, operands);
  Rectangles block = all;
  for (Index i = 0; i < all.height; i += height) {
    for (Index j = 0; j < all.width; j += width) {
      move_to(block, all, operands.count, {i, j, height, width});
      if (Stage::is_dense(block, 0, size)) {
        stage.evaluate(block, block.data[0]);
      } else {
        copy_block(size, {stage.evaluate(block), size, block.width * size},
                   {block.data[0], all.across[0], all.down[0]}, block.width, block.height);
      }
    }
  }
}

BlockMap::BlockMap(const DenseLoop& loop, const Operands& operands, int workers)
    : loop_(loop), operands_(operands), loops_(loops_for_blocks(operands)) {
  const bool transposes =
      loops_.rank > 1 && has_transpose(loops_.stride[0], loops_.stride[1], operands.count);
  // A transpose takes large squares, so that it uses much of each page that it touches.
  const Index elements = std::clamp(ceil_div(loops_.size(), workers), least_elements_per_task,
                                    transposes ? Index{1} << 20 : elements_per_task);
  width_ = std::clamp<Index>(loops_.extent[0], 1, transposes ? 1024 : elements);
  height_ = ceil_div(elements, width_);
}

Index BlockMap::tasks() const {
  if (loops_.size() == 0) return 0;
  const Index planes = loops_.size() / loops_.extent[0] / loops_.extent[1];
  return ceil_div(loops_.extent[0], width_) * ceil_div(loops_.extent[1], height_) * planes;
}

void BlockMap::run(Index task) const {
  const Index cols = loops_.extent[0], rows = loops_.extent[1];
  const Index across = ceil_div(cols, width_), down = ceil_div(rows, height_);
  const Index col = task % across * width_, row = task / across % down * height_;
  Rectangles all(operands_, loops_.stride[0], loops_.stride[1]);
  loops_.advance(all.data, operands_.count, (task / across / down * rows + row) * cols + col);
  all.width = lesser(width_, cols - col);
  all.height = lesser(height_, rows - row);
  bool needs_tiles = false;
  for (int t = 1; t < operands_.count; ++t) needs_tiles |= lies_by_columns(operands_, all, t);
  needs_tiles &= all.width >= long_row && all.height >= long_row;
  (needs_tiles ? map_by_tiles : map_rectangle)(loop_, operands_, all);
}

}  // namespace kmuon::detail
