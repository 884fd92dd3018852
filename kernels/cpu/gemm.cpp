#include <kmuon/kernels/cpu/gemm.hpp>

#include <algorithm>
#include <bit>
#include <utility>

#include <kmuon/core/memory.hpp>

namespace kmuon::detail::cpu {
namespace {

static_assert(std::size(Arguments<float>{}.addends) == max_terms);

template <class T, class R = Real<std::remove_const_t<T>>>
StridedMatrix<R> strided(const Operand<T>& operand, Index matrix, bool transposed) {
  // A symmetric matrix reads the same either way, so read it along its unit stride.
  const auto a =
      (operand.symmetric ? operand.row_stride == 1 : transposed) ? operand.transposed() : operand;
  using Element = std::remove_const_t<T>;
  return {reinterpret_cast<R*>(const_cast<Element*>(a.data) + matrix * a.batch_stride),
          a.rows,
          a.cols,
          a.row_stride,
          a.col_stride,
          std::is_same_v<Element, BFloat16>};
}

template <class R>
Index panel_floats(Index depth, const Kernels<R>& kernels) {
  const Index words = ceil_div(depth, kernels.block_depth / panel_words);
  return (header_vectors + std::min<Index>(round_up(words, kernels.lanes), panel_words)) *
         kernels.lanes;
}

template <class R>
Index packed_floats(Index depth, Index width, const Kernels<R>& kernels) {
  const Index panels = ceil_div(depth, kernels.block_depth) * ceil_div(width, kernels.lanes);
  return round_up(panels * panel_floats(depth, kernels), cache_line / sizeof(R));
}

template <class R>
Factor<R> make_factor(const StridedMatrix<R>& source, bool symmetric, Index other_width,
                      const Kernels<R>& kernels, R* memory) {
  const Index lanes = kernels.lanes;
  // Packing gains nothing if the factor fits the L1 cache, or meets only a panel or two.
  constexpr Index fits_l1 = 16384 / sizeof(R);
  const bool is_read_in_place =
      source.rows * source.row_stride <= fits_l1 || other_width <= 2 * lanes;
  if (kernels.block_depth == panel_words && !source.bf16 && source.col_stride == 1 &&
      source.cols % lanes == 0 && is_read_in_place) {
    return {source, symmetric,         true,  source.data,
            0,      source.row_stride, lanes, panel_words * source.row_stride,
            nullptr};
  }
  const Index panel = panel_floats(source.rows, kernels);
  return {source, symmetric, false, memory + header_vectors * lanes,
          0,      lanes,     panel, ceil_div(source.cols, lanes) * panel,
          nullptr};
}

template <class R>
bool same_panels(const Factor<R>& a, const Factor<R>& b) {
  const auto key = [](const Factor<R>& f) {
    return std::tie(f.source.data, f.source.cols, f.source.row_stride, f.source.col_stride,
                    f.symmetric);
  };
  return key(a) == key(b);
}

template <class R>
Diagonal<R> diagonal_of(const Factors<R>& factors, Index matrix) {
  return {factors.data + matrix * factors.batch_stride, factors.stride};
}

MultiIndex multi_index(const Loops& loops, Index element_size) {
  MultiIndex index{greater(loops.rank, 1), {}, {}};
  for (int a = 0; a < index.rank; ++a) {
    index.extent[a] = loops.extent[a];
    index.stride[a] = loops.stride[a][0] / element_size;
  }
  return index;
}

}  // namespace

template <class R>
Index packed_bytes(const ProductShape& shape, const Kernels<R>& kernels) {
  return (packed_floats(shape.depth, shape.rows, kernels) +
          packed_floats(shape.depth, shape.cols, kernels)) *
         Index{sizeof(R)};
}

template <class T, class R>
Arguments<R> make_arguments(const Assignment<T>& assignment, Index matrix,
                            const Kernels<R>& kernels, std::byte* scratch) {
  const auto& [result, sum] = assignment;
  const Product<T>& product = sum.product;
  const bool flip = better_transposed(result);

  Arguments<R> arguments;  // not zeroed: that would take as long as a tiny product
  arguments.result = strided(result, matrix, flip);
  arguments.symmetric = result.symmetric;
  arguments.coefficient = product.coefficient;
  arguments.shift = sum.shift;
  arguments.addend_count = 0;
  for (const Term<T>& term : std::span(sum.terms, sum.term_count)) {
    if (term.coefficient == 0) continue;
    arguments.addends[arguments.addend_count++] = {
        term.coefficient, strided(term.matrix, matrix, flip),
        diagonal_of(flip ? term.col_factors : term.row_factors, matrix),
        diagonal_of(flip ? term.row_factors : term.col_factors, matrix)};
  }
  if (scratch == nullptr) {
    arguments.left = arguments.right = {};
    return arguments;
  }

  auto* const memory = reinterpret_cast<R*>(scratch);
  Factor<R>& first = flip ? arguments.right : arguments.left;
  Factor<R>& second = flip ? arguments.left : arguments.right;
  first = make_factor(strided(product.left, matrix, true), product.left.symmetric,
                      product.right.cols, kernels, memory);
  second =
      make_factor(strided(product.right, matrix, false), product.right.symmetric, product.left.rows,
                  kernels, memory + packed_floats(product.left.cols, product.left.rows, kernels));
  if (same_panels(first, second)) second.words = first.words;
  return arguments;
}

template <class R>
std::optional<SmallBatch<R>> as_small_batch(const Assignment<R>& assignment,
                                            const Kernels<R>& kernels) {
  const auto& [result, sum] = assignment;
  const auto& [coefficient, left, right] = sum.product;
  const Index depth = sum.has_product() ? left.cols : 0;
  const auto is_interleaved = [](const auto& matrix) { return matrix.batch_stride == 1; };
  const bool in_place =
      kernels.compute_small != nullptr && result.batch % kernels.lanes == 0 &&
      std::max({result.rows, result.cols, depth}) <= kernels.block_depth &&
      is_interleaved(result) && (depth == 0 || (is_interleaved(left) && is_interleaved(right))) &&
      std::ranges::all_of(std::span(sum.terms, sum.term_count), is_interleaved, &Term<R>::matrix);
  if (!in_place && !is_tiny_batch({result.batch, result.rows, result.cols, depth}, kernels))
    return std::nullopt;
  SmallBatch<R> batch{
      make_arguments(assignment, 0, kernels, nullptr), result.batch_stride, 0, 0, {}};
  Index* stride = batch.addend_strides;
  for (const Term<R>& term : std::span(sum.terms, sum.term_count)) {
    if (term.row_factors.size >= 0 || term.col_factors.size >= 0) return std::nullopt;
    if (term.coefficient != 0) *stride++ = term.matrix.batch_stride;
  }
  if (!sum.has_product()) return batch;
  const bool flip = better_transposed(result);
  Factor<R>& first = flip ? batch.first.right : batch.first.left;
  Factor<R>& second = flip ? batch.first.left : batch.first.right;
  std::tie(first.source, first.symmetric) = std::pair(strided(left, 0, true), left.symmetric);
  std::tie(second.source, second.symmetric) = std::pair(strided(right, 0, false), right.symmetric);
  (flip ? batch.right_stride : batch.left_stride) = left.batch_stride;
  (flip ? batch.left_stride : batch.right_stride) = right.batch_stride;
  return batch;
}

template <class R>
TensorProduct<R>::TensorProduct(const Contraction& contraction, R coefficient,
                                const DenseLoop& epilogue, const Kernels<R>& kernels)
    : contraction_(contraction),
      coefficient_(coefficient),
      epilogue_(epilogue),
      kernels_(kernels),
      factor_batch_(contraction.batch, Operands(contraction.left, &contraction.right, 1)),
      batch_(contraction.batch, contraction.outer),
      rows_(contraction.rows, contraction.outer),
      cols_(contraction.cols, contraction.outer),
      is_direct_(contraction.is_bare && contraction.outer.at[0].type == contraction.left.type &&
                 rows_.rank <= 1 && cols_.rank <= 1) {
  const auto axes_of = [&](const Labeled& factor, const AxisList& width) {
    const Operands alone(factor, nullptr, 0);
    return std::array{multi_index({contraction.depth, alone}, size_of(factor.type)),
                      multi_index({width, alone}, size_of(factor.type))};
  };
  axes_ = {axes_of(contraction.left, contraction.rows),
           axes_of(contraction.right, contraction.cols)};
}

template <class R>
Arguments<R> TensorProduct<R>::arguments(Index matrix, std::byte* scratch) const {
  const auto [batch, rows, cols, depth, any_operands] = contraction_.shape;
  const bool bf16 = contraction_.left.type == ScalarType::bf16;
  const Index size = size_of(contraction_.left.type);
  std::byte* factors[] = {static_cast<std::byte*>(contraction_.left.data),
                          static_cast<std::byte*>(contraction_.right.data)};
  factor_batch_.advance(factors, 2, matrix);
  const auto factor = [&](int which, Index width, Index floats_before) {
    const auto& [down, across] = axes_.at(which);
    const bool is_matrix = down.rank == 1 && across.rank == 1;
    Factor<R> made = make_factor<R>(
        {reinterpret_cast<R*>(factors[which]), depth, width, is_matrix ? down.stride[0] : 0,
         is_matrix ? across.stride[0] : 0, bf16},
        false, which == 0 ? cols : rows, kernels_, reinterpret_cast<R*>(scratch) + floats_before);
    made.axes = is_matrix ? nullptr : axes_.at(which).data();
    return made;
  };
  auto* result = static_cast<std::byte*>(contraction_.outer.at[0].data);
  batch_.advance(&result, 1, matrix);
  return {{reinterpret_cast<R*>(result), rows, cols, rows_.stride[0][0] / size,
           cols_.stride[0][0] / size, bf16},
          false,
          coefficient_,
          factor(0, rows, 0),
          factor(1, cols, packed_floats(depth, rows, kernels_)),
          {},
          0,
          0};
}

template <class R>
void TensorProduct<R>::compute(Index matrix, const Arguments<R>& arguments, Macrotile tile) const {
  if (is_direct_) return kernels_.compute(arguments, tile);
  const Operands& outer = contraction_.outer;
  const Index size = size_of(contraction_.left.type);
  const Index down = round_up(tile.cols, kernels_.lanes);
  alignas(cache_line) std::byte sums[max_macrotile_side * max_macrotile_side * sizeof(R)];
  Arguments<R> into_tile = arguments;
  into_tile.result.data =
      std::bit_cast<R*>(std::bit_cast<Index>(+sums) - (tile.row * down + tile.col) * size);
  into_tile.result.row_stride = down;
  into_tile.result.col_stride = 1;
  kernels_.compute(into_tile, tile);

  Operands operands = outer;
  const int product = outer.reduced();
  operands.at[product].type = contraction_.left.type;
  Rectangles corner(outer, cols_.stride[0], rows_.stride[0]);
  corner.across[product] = size;
  corner.down[product] = down * size;
  batch_.advance(corner.data, outer.count, matrix);
  const auto run = [](const Loops& loops, Index first, Index left) {
    return lesser(left, loops.extent[0] - first % loops.extent[0]);
  };
  for (Index i = 0; i < tile.rows; i += run(rows_, tile.row + i, tile.rows - i)) {
    for (Index j = 0; j < tile.cols; j += run(cols_, tile.col + j, tile.cols - j)) {
      Rectangles part = corner;
      rows_.advance(part.data, outer.count, tile.row + i);
      cols_.advance(part.data, outer.count, tile.col + j);
      part.data[product] = sums + (i * down + j) * size;
      part.height = run(rows_, tile.row + i, tile.rows - i);
      part.width = run(cols_, tile.col + j, tile.cols - j);
      map_rectangle(epilogue_, operands, part);
    }
  }
}

template <class R>
void reuse_panels(Arguments<R>& arguments, GemmScratch& scratch) {
  auto& cached = scratch.pack_cache;
  Factor<R>&left = arguments.left, &right = arguments.right;
  const void *const a = left.source.data, *const b = right.source.data;
  if (!arguments.symmetric || !left.symmetric || !right.symmetric || left.ready || right.ready ||
      left.words > right.words) {
    cached = {};
  } else if (left.words == right.words) {
    left.ready = right.ready = std::exchange(cached[0], a) == a;
  } else {
    const bool crossed = cached[0] == b || cached[1] == a;
    if (crossed) std::swap(left.words, right.words);
    left.ready = std::exchange(cached[int{crossed}], a) == a;
    right.ready = std::exchange(cached[int{!crossed}], b) == b;
  }
}

#define KMUON_CPU_GEMM(R)                                                                        \
  template Arguments<R> make_arguments(const Assignment<R>&, Index, const Kernels<R>&,           \
                                       std::byte*);                                              \
  template Index packed_bytes(const ProductShape&, const Kernels<R>&);                           \
  template std::optional<SmallBatch<R>> as_small_batch(const Assignment<R>&, const Kernels<R>&); \
  template void reuse_panels(Arguments<R>&, GemmScratch&);                                       \
  template class TensorProduct<R>;
KMUON_CPU_GEMM(float)
KMUON_CPU_GEMM(double)
template Arguments<float> make_arguments(const Assignment<BFloat16>&, Index, const Kernels<float>&,
                                         std::byte*);

}  // namespace kmuon::detail::cpu
