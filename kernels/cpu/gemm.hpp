// The Kokkos side of the CPU engine: it deals out the packing, and then the macrotiles of the
// result.
#pragma once

#include <algorithm>
#include <array>
#include <tuple>

#include <kmuon/kernels/contraction.hpp>
#include <kmuon/kernels/cpu/interface.hpp>
#include <kmuon/kernels/gemm.hpp>
#include <kmuon/kernels/parts.hpp>
#include <kmuon/kernels/portable/tiles.hpp>

namespace kmuon::detail::cpu {

/// Whether to compute the transpose, so that the result is written along its unit stride.
template <class T>
bool better_transposed(const Operand<T>& result) {
  return !result.symmetric && result.col_stride != 1 && result.row_stride == 1;
}

/// One matrix of an assignment, with the result stored by rows wherever that can be arranged.
template <class T, class R>
Arguments<R> make_arguments(const Assignment<T>& assignment, Index matrix,
                            const Kernels<R>& kernels, std::byte* scratch);
template <class R>
Index packed_bytes(const ProductShape& shape, const Kernels<R>& kernels);

template <class R>
bool is_tiny_batch(const ProductShape& shape, const Kernels<R>& kernels) {
  return shape.batch >= kernels.lanes / 2 && kernels.format == Format::plain &&
         std::max({shape.rows, shape.cols, shape.depth}) <= longest_tiny_side;
}
template <class R>
std::optional<SmallBatch<R>> as_small_batch(const Assignment<R>& assignment,
                                            const Kernels<R>& kernels, std::byte* scratch);
/// 0 unless it is one that packs.
template <class R>
Index small_batch_bytes(const ProductShape& shape, const Kernels<R>& kernels);

/// A contraction in the loop nest's terms.
template <class R>
class TensorProduct {
 public:
  TensorProduct(const Contraction& contraction, R coefficient, const DenseLoop& epilogue,
                const Kernels<R>& kernels);

  [[nodiscard]] Arguments<R> arguments(Index matrix, std::byte* scratch) const;
  /// One macrotile, and its epilogue.
  void compute(Index matrix, const Arguments<R>& arguments, Macrotile tile) const;

 private:
  const Contraction& contraction_;
  R coefficient_;
  const DenseLoop& epilogue_;
  const Kernels<R>& kernels_;
  Loops factor_batch_, batch_, rows_,
      cols_;  // the last three over the result and the epilogue's inputs
  bool is_direct_;
  std::array<std::array<MultiIndex, 2>, 2> axes_{};  // by factor
};

/// Marks the factors that are still packed, and notes those that will be.
template <class R>
void reuse_panels(Arguments<R>& arguments, GemmScratch& scratch);

template <class T>
struct Gemm {
  using value_type = T;
  using R = Real<T>;

  static constexpr bool vectorizes_across_batches = true;

  const Kernels<R>* kernels;

  [[nodiscard]] Index scratch_bytes(const ProductShape& shape, int workers) const {
    return greater(bytes_to_pack(goes_by_pieces ? piece_of(shape) : shape, workers),
                   shape.is_interleaved ? small_batch_bytes(shape, *kernels) : 0);
  }

  template <class Executor>
  void evaluate(const Executor& executor, const Assignment<T>& assignment,
                GemmScratch& memory) const {
    const auto evaluate_piece = [&](const Assignment<T>& one) { evaluate(executor, one, memory); };
    if (goes_by_pieces && assignment.sum.has_product() &&
        evaluate_by_pieces(assignment, evaluate_piece))
      return;
    const Operand<T>& result = assignment.result;
    std::byte* const scratch = assignment.sum.has_product() ? memory.data : nullptr;
    if (result.batch == 1) {
      Arguments<R> arguments = make_arguments(assignment, 0, *kernels, scratch);
      if (scratch != nullptr) reuse_panels(arguments, memory);
      std::ranges::replace(memory.pack_cache, result.data, nullptr);
      return solve(executor, arguments, kernels->compute);
    }
    if constexpr (std::is_same_v<T, R>) {
      if (auto small = as_small_batch(assignment, *kernels, scratch)) {
        if (kernels->format == Format::plain) {
          memory.pack_cache = {};  // it packs nothing
        } else {
          reuse_panels(small->first, memory);
          std::ranges::replace(memory.pack_cache, result.data, nullptr);
        }
        const Index per_task = kernels->lanes * ceil_div(256, result.rows * result.cols);
        return executor.deal("kmuon::cpu::across_batch", ceil_div(result.batch, per_task),
                             [&](int, Index task) {
                               kernels->compute_small(*small, task * per_task,
                                                      lesser((task + 1) * per_task, result.batch));
                             });
      }
    }
    memory.pack_cache = {};
    for_matrices(executor,
                 {result.batch, result.rows, result.cols, assignment.sum.product.left.cols},
                 scratch, [&](const Executor& own, Index matrix, std::byte* part) {
                   solve(own, make_arguments(assignment, matrix, *kernels, part), kernels->compute);
                 });
  }

  /// The factors stay whole, because int16 must know where a symmetric one has its diagonal. The
  /// pack cache then serves only products of which the same part is asked.
  template <class Executor>
  void evaluate_part(const Executor& executor, const Assignment<T>& assignment, Tile part,
                     GemmScratch& memory) const {
    Arguments<R> arguments = make_arguments(assignment, 0, *kernels, memory.data);
    reuse_panels(arguments, memory);
    std::ranges::replace(memory.pack_cache, assignment.result.data, nullptr);
    if (better_transposed(assignment.result)) part = part.transposed();
    const auto& [left, right] = std::tie(arguments.left, arguments.right);
    const Index end_row = part.row + part.rows, end_col = part.col + part.cols;
    if (left.words == right.words) {
      pack(executor, left, 0, greater(end_row, end_col));
    } else {
      pack(executor, left, arguments.symmetric ? 0 : part.row, end_row);
      pack(executor, right, part.col, end_col);
    }
    const Tiles tiles = macrotiles({nullptr, 1, part.rows, part.cols}, executor.workers());
    executor.deal("kmuon::cpu::product", tiles.count(), [&](int, Index task) {
      const Tile tile = tiles[task];
      kernels->compute(arguments, {part.row + tile.row, part.col + tile.col, tile.rows, tile.cols});
    });
  }

  /// Packs the factors straight from their strides, and runs the epilogue on each macrotile.
  /// Returns false for what is better done as plain matrices.
  template <class Executor>
  bool contract(const Executor& executor, const Contraction& contraction, R coefficient,
                const DenseLoop& epilogue, const Reserve& reserve) const {
    const ProductShape& shape = contraction.shape;
    if (contraction.is_broadcast || shape.depth == 0 || coefficient == 0 ||
        is_tiny_batch(shape, *kernels))
      return false;
    const std::optional<std::byte*> memory = reserve(bytes_to_pack(shape, executor.workers()));
    if (!memory) return true;
    const TensorProduct product(contraction, coefficient, epilogue, *kernels);
    for_matrices(executor, shape, *memory,
                 [&](const Executor& own, Index matrix, std::byte* scratch) {
                   solve(own, product.arguments(matrix, scratch),
                         [&](const Arguments<R>& arguments, Macrotile tile) {
                           product.compute(matrix, arguments, tile);
                         });
                 });
    return true;
  }

 private:
  /// Panels are whole vectors wide, so those of a long, thin product would take many times the
  /// memory of its factors. But a 16-bit result would be rounded once for each piece.
  static constexpr bool goes_by_pieces = std::is_same_v<T, R>;

  [[nodiscard]] Index bytes_to_pack(const ProductShape& shape, int workers) const {
    return packed_bytes(shape, *kernels) * (one_per_thread(shape.batch, workers) ? workers : 1);
  }

  /// Calls body(executor, matrix, scratch): on a thread each if there are enough, else one after
  /// another.
  template <class Executor, class Body>
  void for_matrices(const Executor& executor, const ProductShape& shape, std::byte* scratch,
                    const Body& body) const {
    // A thread's helpers come and go, so the scratch cannot have a part for each.
    if (executor.exec == nullptr || !one_per_thread(shape.batch, executor.workers())) {
      for (Index matrix = 0; matrix < shape.batch; ++matrix) body(executor, matrix, scratch);
      return;
    }
    const Index share = scratch == nullptr ? 0 : packed_bytes(shape, *kernels);
    executor.deal("kmuon::cpu::batch", shape.batch, [&](int worker, Index matrix) {
      body(Executor(), matrix, scratch + worker * share);
    });
  }

  static bool one_per_thread(Index batch, int workers) {
    return workers > 1 && batch >= 2 * Index{workers};
  }

  /// The largest macrotiles that still give each thread several.
  static Tiles macrotiles(const Operand<R>& result, int workers) {
    Index side = max_macrotile_side;
    while (workers > 1 && side > macrotile_step &&
           Tiles(result, side).count() < 8 * Index{workers}) {
      side -= macrotile_step;
    }
    return {result, side};
  }

  [[nodiscard]] Index blocks(const Factor<R>& factor) const {
    return ceil_div(factor.source.rows, kernels->block_depth);
  }

  template <class Executor>
  void pack(const Executor& executor, const Factor<R>& factor) const {
    pack(executor, factor, 0, factor.source.cols);
  }

  template <class Executor>
  void pack(const Executor& executor, const Factor<R>& factor, Index first, Index end) const {
    if (factor.ready) return;
    const Index columns_per_pack = executor.workers() > 4 ? 64 : 256;
    const Index across = ceil_div(end - first, columns_per_pack);
    executor.deal("kmuon::cpu::pack", blocks(factor) * across, [&](int, Index task) {
      const Index column = first + task % across * columns_per_pack;
      kernels->pack(factor, task / across, column, lesser(column + columns_per_pack, end));
    });
  }

  template <class Executor, class Compute>
  void solve(const Executor& executor, const Arguments<R>& arguments,
             const Compute& compute) const {
    const auto& [result, left, right] = std::tie(arguments.result, arguments.left, arguments.right);
    const Index longest = greater(result.rows, result.cols);
    const bool one_factor = right.words == left.words;
    const bool packs_wider = !one_factor && !(result.cols >= result.rows ? right : left).ready;
    if (packs_wider && !arguments.symmetric &&
        longest >= Index{4} * max_macrotile_side * executor.workers()) {
      return stream(executor, arguments, compute);
    }
    pack(executor, left);
    if (!one_factor) pack(executor, right);
    if (longest <= macrotile_step && executor.exec == nullptr) {
      return compute(arguments, {0, 0, result.rows, result.cols});
    }
    const Tiles tiles = macrotiles(
        {nullptr, 1, result.rows, result.cols, 0, 0, 0, arguments.symmetric}, executor.workers());
    executor.deal("kmuon::cpu::product", tiles.count(), [&](int, Index task) {
      const Tile tile = tiles[task];
      compute(arguments, {tile.row, tile.col, tile.rows, tile.cols});
    });
  }

  /// Packs the wider factor a strip at a time, and uses each strip while it is still in cache. It
  /// has at least four strips, so that there is room for one for each worker of a group.
  template <class Executor, class Compute>
  void stream(const Executor& executor, const Arguments<R>& whole, const Compute& compute) const {
    static_assert(WorkSharingGroup::max_workers <= 4);
    constexpr Index width = max_macrotile_side;
    const bool across = whole.result.cols >= whole.result.rows;
    const Factor<R>& narrow = across ? whole.left : whole.right;
    const Factor<R>& wide = across ? whole.right : whole.left;
    pack(executor, narrow);
    executor.deal(
        "kmuon::cpu::stream", ceil_div(wide.source.cols, width), [&](int worker, Index task) {
          Arguments<R> arguments = whole;
          Factor<R>& strip = across ? arguments.right : arguments.left;
          strip.first_column = task * width;
          strip.block_stride = width / kernels->lanes * strip.panel_stride;
          strip.words += worker * blocks(strip) * strip.block_stride;
          const Index first = strip.first_column;
          const Index count = lesser(width, wide.source.cols - first);
          for (Index block = 0; block < blocks(strip); ++block)
            kernels->pack(strip, block, first, first + count);
          for (Index i = 0; i < narrow.source.cols; i += max_macrotile_side) {
            const Index side = lesser<Index>(max_macrotile_side, narrow.source.cols - i);
            compute(arguments,
                    across ? Macrotile{i, first, side, count} : Macrotile{first, i, count, side});
          }
        });
  }
};

template <class T>
const Kernels<Real<T>>& kernels_for(const InstructionSet& set, Precision precision) {
  if constexpr (std::is_same_v<T, double>) {
    return set.fp64;
  } else {
    if (precision == Precision::int16) return set.int16;
    return precision == Precision::bf16 ? set.bf16 : set.fp32;
  }
}

#ifdef __aarch64__
inline constexpr EngineKind native_kind = EngineKind::arm;
#else
inline constexpr EngineKind native_kind = EngineKind::x86;
#endif

/// Why Linux keeps the tiles from this process; empty if it grants them.
std::string refusal_of_amx();

/// The `amx` engine is the `x86` one with another int16 product.
template <EngineKind Kind>
struct Backend {
  static constexpr EngineKind kind = Kind;
  static constexpr bool is_amx = Kind == EngineKind::amx;
  static constexpr bool is_native = (is_amx ? EngineKind::x86 : Kind) == native_kind;

  static BackendTraits traits(Processor processor) {
    if (processor != Processor::cpu) return {"it does not run on a GPU"};
    if (is_amx && !has_amx()) return {"it needs Linux on a processor with AMX"};
    if (supported().empty() || !is_native) {
      return {kind == EngineKind::x86 ? "it needs a processor with AVX2 and FMA"
                                      : "it needs a 64-bit ARM processor"};
    }
    const InstructionSet& best = instruction_set();
    BackendTraits traits{.details = best.name,
                         .precisions = {Precision::bf16, Precision::fp32, Precision::fp64},
                         .row_multiple = 16,
                         .vector_bytes = best.fp32.lanes * Index{sizeof(float)},
                         .has_own_threads = false,
                         .is_tuned = !is_amx,  // no whole step has run on real tiles
                         .ask_system = is_amx ? refusal_of_amx : nullptr};
    if (best.int16.lanes > 0) {
      traits.precisions.insert(traits.precisions.begin(), traits.fast = Precision::int16);
      traits.least_side_for_fast = 49;  // below it, packing costs more than the products save
    }
    return traits;
  }

  template <class Executor, class T>
    requires(is_native && Executor::processor == Processor::cpu &&
             OneOf<T, BFloat16, float, double>)
  static Gemm<T> gemm(Precision precision) {
    static const InstructionSet& best = instruction_set();
    return {&kernels_for<T>(best, precision)};
  }

  static const InstructionSet& instruction_set() {
#ifdef __x86_64__
    if (is_amx) return amx;
#endif
    return *supported().front();
  }
};

}  // namespace kmuon::detail::cpu
