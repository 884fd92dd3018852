// Parts of an assignment, for ranks that split a product, and for a product too long to pack.
#pragma once

#include <algorithm>

#include <kmuon/algebra/collectives.hpp>
#include <kmuon/kernels/gemm.hpp>
#include <kmuon/kernels/portable/tiles.hpp>

namespace kmuon::detail {

/// A part's sides lie at multiples of this, which is whole vectors, or at the result's ends.
inline constexpr Index part_multiple = 16;

template <class T>
Operand<T> sub_block(Operand<T> whole, Index row, Index col, Index rows, Index cols) {
  whole.data = &whole(0, row, col);
  whole.rows = rows;
  whole.cols = cols;
  whole.symmetric = false;
  return whole;
}

/// The block lies along the diagonal, or else has none of it.
template <class T>
Assignment<T> sub_block(Assignment<T> whole, const Tile& block) {
  const auto [matrix, row, col, rows, cols] = block;
  auto& [result, sum] = whole;
  const bool symmetric = result.symmetric && row == col;
  result = sub_block(result, row, col, rows, cols);
  result.symmetric = symmetric;
  const Index depth = sum.product.left.cols;
  sum.product.left = sub_block(sum.product.left, row, 0, rows, depth);
  sum.product.right = sub_block(sum.product.right, 0, col, depth, cols);
  for (Term<T>& term : std::span(sum.terms, sum.term_count)) {
    term.matrix = sub_block(term.matrix, row, col, rows, cols);
    term.row_factors.data += row * term.row_factors.stride;
    term.col_factors.data += col * term.col_factors.stride;
  }
  if (row != col) sum.shift = 0;
  return whole;
}

inline constexpr Index longest_piece = 32768;

/// A product with one very long side, cut down along it. No symmetric matrix has that side.
constexpr ProductShape piece_of(ProductShape shape) {
  const auto cut = [](Index& side, Index a, Index b) {
    if (side > longest_piece && greater(a, b) <= longest_piece / 8) side = longest_piece;
  };
  cut(shape.rows, shape.cols, shape.depth);
  cut(shape.cols, shape.rows, shape.depth);
  cut(shape.depth, shape.rows, shape.cols);
  return shape;
}

/// Calls evaluate(piece) on assignments that add up to the whole. Returns false, and does nothing,
/// if the whole is its only piece.
template <class T, class Evaluate>
bool evaluate_by_pieces(const Assignment<T>& whole, const Evaluate& evaluate) {
  const Operand<T>& result = whole.result;
  const Product<T>& product = whole.sum.product;
  const Index depth = product.left.cols;
  const ProductShape most = piece_of({result.batch, result.rows, result.cols, depth});
  if (most.rows == result.rows && most.cols == result.cols && most.depth == depth) return false;
  for (Index first = 0; first < std::max({result.rows, result.cols, depth});
       first += longest_piece) {
    const auto count = [first](Index side) { return lesser(longest_piece, side - first); };
    Assignment<T> piece = whole;
    if (most.rows < result.rows) {
      piece = sub_block(whole, {0, first, 0, count(result.rows), result.cols});
      piece.sum.product.right = product.right;  // which may be symmetric
    } else if (most.cols < result.cols) {
      piece = sub_block(whole, {0, 0, first, result.rows, count(result.cols)});
      piece.sum.product.left = product.left;
    } else {
      if (first > 0) piece.sum = {product, {{1, result.as_const()}}, 1};
      piece.sum.product.left = sub_block(product.left, 0, first, result.rows, count(depth));
      piece.sum.product.right = sub_block(product.right, first, 0, count(depth), result.cols);
    }
    evaluate(piece);
  }
  return true;
}

/// For any GEMM, as whole assignments. See ChosenGemm::evaluate_part.
template <class Gemm, class Executor, class T>
void evaluate_by_blocks(const Gemm& gemm, const Executor& executor, const Assignment<T>& assignment,
                        const Tile& part, GemmScratch& scratch) {
  if (!assignment.result.symmetric)
    return gemm.evaluate(executor, sub_block(assignment, part), scratch);
  gemm.evaluate(executor, sub_block(assignment, {0, part.row, part.row, part.rows, part.rows}),
                scratch);
  if (part.row == 0) return;
  const Assignment<T> beside = sub_block(assignment, {0, part.row, 0, part.rows, part.row});
  gemm.evaluate(executor, beside, scratch);
  Assignment<T> image{sub_block(assignment.result, 0, part.row, part.row, part.rows)};
  Term<T>& term =
      image.sum.terms[image.sum.term_count++] = {1, beside.result.as_const().transposed()};
  term.matrix.conjugated = Complex<T>;
  gemm.evaluate(executor, image, scratch);
}

/// Each rank computes a band of a product, and then gets the others. Returns false, and does
/// nothing, if every rank had better compute all of it.
template <class Executor, class Gemm, class T>
__attribute__((noinline)) bool evaluate_by_bands(const Executor& executor, const Gemm& gemm,
                                                 const Assignment<T>& assignment,
                                                 Collectives& ranks, GemmScratch& scratch) {
  const auto& [result, sum] = assignment;
  if (!sum.has_product() || (!result.symmetric && !is_zero(sum.shift))) return false;
  const bool is_wide = result.cols > result.rows;
  const Operand<T> tall = is_wide ? result.transposed() : result;
  const auto band = ranks.own_band(tall.tensor(), result.symmetric, sum.product.left.cols);
  if (!band) return false;
  const Tile part{0, band->first, 0, band->end - band->first,
                  result.symmetric ? band->end : tall.cols};
  if (part.rows > 0)
    gemm.evaluate_part(executor, assignment, is_wide ? part.transposed() : part, scratch);
  ranks.gather_bands(tall.tensor(), result.symmetric);
  return true;
}

}  // namespace kmuon::detail
