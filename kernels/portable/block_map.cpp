#include <kmuon/kernels/portable/block_map.hpp>

#include <algorithm>

#include <kmuon/kernels/portable/block_copy.hpp>

namespace kmuon::detail {
namespace {

constexpr Index block_bytes = 4096;
constexpr Index elements_per_task = 32768, least_elements_per_task = 4096;
constexpr Index blocks_per_run = 8;  // so that a sum down the columns reads long rows
constexpr Index transposed_width = 32;
constexpr Index tile_bytes = 256 * (1024 + 64);  // of a large transpose, in the L2 cache
constexpr Index long_row = 64;                   // from here on, a row is worth a loop of its own

Index block_capacity(const Operands& operands, ScalarType written) {
  Index largest = size_of(written);
  for (int t = 1; t < operands.count; ++t) largest = greater(largest, size_of(operands.at[t].type));
  return block_bytes / largest;
}

// Whether an operand lies by columns.
bool has_transpose(const Index* across, const Index* down, int count) {
  for (int t = 0; t < count; ++t) {
    if (down[t] > 0 && down[t] < across[t]) return true;
  }
  return false;
}

// Whether each input's rows lie end to end, so that a block of several needs no copy.
bool rows_adjoin(const Operands& operands, const Loops& across, const Loops& down) {
  for (int t = 1; t < operands.count; ++t) {
    const Index size = size_of(operands.at[t].type);
    if (across.stride[0][t] != size || down.stride[0][t] != across.extent[0] * size) return false;
  }
  return true;
}

// Runs a loop on blocks of the same strides.
class Stage {
 public:
  Stage(const DenseLoop& loop, const Operands& operands) : loop_(loop), operands_(operands) {}

  [[nodiscard]] bool is_dense(const Rectangles& block, int t) const {
    const Index size = size_of(operands_.at[t].type);
    return (block.width == 1 || block.across[t] == size) &&
           (block.height == 1 || block.down[t] == block.width * size);
  }

  /// Returns the values. Without `to`, they are good until the next call.
  std::byte* evaluate(const Rectangles& block, std::byte* to = nullptr) {
    arrays_[0] = to == nullptr ? copies_[0] : to;
    for (int t = 1; t < operands_.count; ++t) {
      arrays_[t] = is_dense(block, t) ? block.data[t] : copies_[t];
      const Copied now{block.data[t], block.width, block.height};
      if (arrays_[t] != copies_[t] || std::exchange(copied_[t], now) == now) continue;
      const Index size = size_of(operands_.at[t].type);
      copy_block(size, {block.data[t], block.across[t], block.down[t]},
                 {copies_[t], size, block.width * size}, block.width, block.height);
    }
    if (loop_.only_copies && to == nullptr) return arrays_[1];
    loop_.run(loop_.kernel, arrays_, block.width * block.height);
    return arrays_[0];
  }

 private:
  // A broadcast operand is often the same for many blocks.
  using Copied = std::tuple<const std::byte*, Index, Index>;

  const DenseLoop& loop_;
  const Operands& operands_;
  std::byte* arrays_[max_tensors] = {};  // clearing a local one would take as long as a short row
  Copied copied_[max_tensors] = {};
  alignas(64) std::byte copies_[max_tensors][block_bytes + 64];
};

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
  return all.down[t] == size_of(operands.at[t].type) && all.across[t] > all.down[t];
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

// In sixteen fixed lanes, so that the bits do not depend on the vector width.
template <Reducer Op, class Total, class Value>
Total reduce_row(Total total, const Value* values, Index count) {
  constexpr int width = 16;
  // Finding the largest of some floats needs no doubles.
  using Lane = std::conditional_t<Op == Reducer::sum, Total, Value>;
  Index i = 0;
  if (count >= 2 * width) {
    Lane lanes[width];
    for (int lane = 0; lane < width; ++lane) lanes[lane] = converted<Lane>(values[lane]);
    for (i = width; i + width <= count; i += width) {
      KMUON_KEEP_LOOP
      for (int lane = 0; lane < width; ++lane)
        lanes[lane] = combined<Op>(lanes[lane], converted<Lane>(values[i + lane]));
    }
    for (int half = width / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane)
        lanes[lane] = combined<Op>(lanes[lane], lanes[lane + half]);
    }
    total = combined<Op>(total, converted<Total>(lanes[0]));
  }
  for (; i < count; ++i) total = combined<Op>(total, converted<Total>(values[i]));
  return total;
}

// The stores to the totals keep the processor from reading far enough ahead by itself.
template <Reducer Op, class Total, class Value>
void combine_rows(Total* totals, const Value* values, Index count) {
  constexpr int width = 16, ahead = 512;
  Index i = 0;
  for (; i + width <= count; i += width) {
    __builtin_prefetch(values + i + ahead);
    KMUON_KEEP_LOOP
    for (int lane = 0; lane < width; ++lane)
      totals[i + lane] = combined<Op>(totals[i + lane], converted<Total>(values[i + lane]));
  }
  for (; i < count; ++i) totals[i] = combined<Op>(totals[i], converted<Total>(values[i]));
}

template <Reducer Op, class Total, class Value>
void add_block(Total* totals, Index outputs, const Value* values, Index terms, bool along) {
  with_wide_loops([=] {
    for (Index i = 0; along && i < outputs; ++i)
      totals[i] = reduce_row<Op>(totals[i], values + i * terms, terms);
    for (Index k = 0; !along && k < terms; ++k)
      combine_rows<Op>(totals, values + k * outputs, outputs);
  });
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
  if (transposes && loop.only_copies && lesser(all.width, all.height) < long_row) {
    return copy_block(size, {all.data[1], all.across[1], all.down[1]},
                      {all.data[0], all.across[0], all.down[0]}, all.width, all.height);
  }
  const Index capacity = block_capacity(operands, operands.at[0].type);
  const Index width = lesser(all.width, transposes ? transposed_width : capacity);
  const Index height = width < long_row ? capacity / width : 1;
  Stage stage(loop, operands);
  Rectangles block = all;
  for (Index i = 0; i < all.height; i += height) {
    for (Index j = 0; j < all.width; j += width) {
      move_to(block, all, operands.count, {i, j, height, width});
      if (stage.is_dense(block, 0)) {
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

BlockReduction::BlockReduction(const DenseLoop& loop, ScalarType values, const Operands& operands,
                               const ReductionPass& pass)
    : loop_(loop), values_(values), operands_(operands), pass_(pass) {
  const Index capacity = block_capacity(operands, values);
  const Loops &across = pass.along ? pass.reduced : pass.kept,
              &down = pass.along ? pass.kept : pass.reduced;
  const Index width = std::clamp<Index>(across.extent[0], 1, capacity);
  const Index height =
      width < long_row || rows_adjoin(operands, across, down) ? capacity / width : 1;
  std::tie(outputs_, terms_) = pass.along ? std::pair(height, width) : std::pair(width, height);
  block_outputs_ = outputs_;
  if (!pass.along && width == capacity) outputs_ *= blocks_per_run;
  const Index line = pass.kept.extent[0];
  runs_ = pass.kept.size() == 0 ? 0 : pass.kept.size() / line * ceil_div(line, outputs_);
  const Index per_run = lesser(outputs_, line) * pass.reduced.size() / pass.parts;
  runs_per_task_ = ceil_div(elements_per_task, greater<Index>(per_run, 1));
}

Index BlockReduction::tasks() const { return ceil_div(runs_ * pass_.parts, runs_per_task_); }

void BlockReduction::run(Index task) const {
  const Index line = pass_.kept.extent[0], per_line = ceil_div(line, outputs_);
  const Index end = lesser((task + 1) * runs_per_task_, runs_ * pass_.parts);
  with_scalar(values_, [&]<class Value>(Value) {
    if constexpr (sizeof(Value) > 2) {
      auto kernel = &BlockReduction::reduce<Reducer::sum, Value>;
      if constexpr (!Complex<Value>) {
        if (pass_.op == Reducer::max) kernel = &BlockReduction::reduce<Reducer::max, Value>;
        if (pass_.op == Reducer::min) kernel = &BlockReduction::reduce<Reducer::min, Value>;
      }
      for (Index i = task * runs_per_task_; i < end; ++i) {
        const Index first = i % runs_ % per_line * outputs_;
        (this->*kernel)(i % runs_ / per_line * line + first, lesser(outputs_, line - first),
                        i / runs_);
      }
    }
  });
}

template <Reducer Op, class Value>
void BlockReduction::reduce(Index first_output, Index count, Index part) const {
  using Total = Arithmetic<Value, double>;
  const auto& [op, kept, reduced, along, parts, part_stride] = pass_;
  Total totals[blocks_per_run * block_bytes / sizeof(Value)];
  std::fill_n(totals, count, neutral_element<Op, Total>());
  Rectangles block(operands_, (along ? reduced : kept).stride[0],
                   (along ? kept : reduced).stride[0]);
  kept.advance(block.data, operands_.count, first_output);
  const Rectangles corner = block;
  Stage stage(loop_, operands_);
  // Not by a block's height, which depends on the strides, as the bits must not.
  const Index share = round_up(ceil_div(reduced.size(), parts), along ? terms_ : 1);
  const Index end = lesser((part + 1) * share, reduced.size());
  for (Index term = part * share, terms = 0; term < end; term += terms) {
    terms = std::min({terms_, end - term, reduced.extent[0] - term % reduced.extent[0]});
    for (Index first = 0; first < count; first += block_outputs_) {
      const Index outputs = lesser(block_outputs_, count - first);
      for (int t = 0; t < operands_.count; ++t)
        block.data[t] = corner.data[t] + first * kept.stride[0][t];
      reduced.advance(block.data, operands_.count, term);
      std::tie(block.width, block.height) =
          along ? std::pair(terms, outputs) : std::pair(outputs, terms);
      add_block<Op>(totals + first, outputs, reinterpret_cast<const Value*>(stage.evaluate(block)),
                    terms, along);
    }
  }
  for (Index i = 0; i < count; ++i)
    store_total(corner.data[0] + part * part_stride + i * kept.stride[0][0], operands_.at[0].type,
                totals[i]);
}

}  // namespace kmuon::detail
