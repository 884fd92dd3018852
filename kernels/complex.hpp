// A complex product as two real ones of twice the depth, on any back end's GEMM:
//
//     Re A·B = [Re A, Im A]·[Re B; −Im B]        Im A·B = [Re A, Im A]·[Im B; Re B]
//
// Both right factors are parts of one matrix, [Im B; Re B; −Im B]. For a Hermitian result each real
// product computes only the lower triangle, which is all that the epilogue reads.
#pragma once

#include <kmuon/core/memory.hpp>
#include <kmuon/kernels/gemm.hpp>
#include <kmuon/kernels/portable/epilogue.hpp>
#include <kmuon/kernels/portable/tiles.hpp>

namespace kmuon::detail {

/// Writes a factor's real and imaginary parts one below the other.
template <class T, class Part>
struct SplitParts {
  static constexpr const char* label = "kmuon::algebra::split_parts";

  Operand<const T> factor;  // depth × width
  Operand<Part> parts;
  bool is_right;
  Tiles tiles{factor, tile_side};

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const Tile tile = tiles[index];
    const Operand<const T> from = factor;
    const Index down = parts.row_stride, plane = factor.rows * down;
    Part* const corner = &parts(tile.matrix, tile.row, tile.col);
    for_tile(team, tile.rows, tile.cols, true, [&, right = is_right](int k, int j) {
      const T z = from.value(tile.matrix, tile.row + k, tile.col + j);
      Part* const to = corner + k * down + j;
      to[0] = Part(right ? z.imag() : z.real());
      to[plane] = Part(right ? z.real() : z.imag());
      if (right) to[2 * plane] = Part(-z.imag());
    });
  }
};

template <class RealGemm>
struct ComplexGemm {
  using Part = typename RealGemm::value_type;
  using value_type = Kokkos::complex<Real<Part>>;

  RealGemm real;

  [[nodiscard]] Index scratch_bytes(const ProductShape& shape, int workers) const {
    const auto [batch, rows, cols, depth, any_operands, is_interleaved] = shape;
    return bytes(batch, 2 * depth, rows) + bytes(batch, 3 * depth, cols) +
           bytes(batch, 2 * rows, cols) +
           real.scratch_bytes({batch, rows, cols, 2 * depth, true}, workers);
  }

  template <class Executor>
  void evaluate(const Executor& executor, const Assignment<value_type>& assignment,
                GemmScratch& scratch) const {
    if (!assignment.sum.has_product()) return apply_epilogue(executor, assignment);
    const auto& [coefficient, left, right] = assignment.sum.product;
    const Operand<value_type>& result = assignment.result;
    std::byte* free = scratch.data;
    const Operand<const Part> a = split(executor, left.transposed(), false, free).transposed();
    Operand<const Part> b = split(executor, right, true, free);
    const Operand<Part> sums = take(free, result.batch, 2 * result.rows, result.cols);
    const Index imaginary_offset = result.rows * sums.row_stride;

    b.rows = a.cols;
    for (const Index offset : {imaginary_offset, Index{0}}) {
      Assignment<Part> product{sums, {{1, a, b}}};
      product.result.data += offset;
      product.result.rows = result.rows;
      product.result.symmetric = result.symmetric;
      GemmScratch rest{free};
      real.evaluate(executor, product, rest);
      b.data += right.rows * b.row_stride;
    }
    apply_epilogue(executor, assignment, sums.as_const(), imaginary_offset);
  }

 private:
  static Index padded(Index cols) { return round_up(cols, 8); }
  static Index bytes(Index batch, Index rows, Index cols) {
    return round_up(batch * rows * padded(cols) * Index{sizeof(Part)}, 4 * cache_line);
  }
  static Operand<Part> take(std::byte*& free, Index batch, Index rows, Index cols) {
    auto* const data =
        reinterpret_cast<Part*>(std::exchange(free, free + bytes(batch, rows, cols)));
    return {data, batch, rows, cols, batch == 1 ? 0 : rows * padded(cols), padded(cols), 1};
  }

  template <class Executor>
  static Operand<const Part> split(const Executor& executor, Operand<const value_type> factor,
                                   bool is_right, std::byte*& free) {
    factor.symmetric = false;  // all of its tiles are needed
    const Operand<Part> parts =
        take(free, factor.batch, (is_right ? 3 : 2) * factor.rows, factor.cols);
    const SplitParts<value_type, Part> task{factor, parts, is_right};
    executor.for_each(task.tiles.count(), task);
    return parts.as_const();
  }
};

}  // namespace kmuon::detail
