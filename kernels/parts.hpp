// One part of an assignment's result, for those who split a product among them.
#pragma once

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

}  // namespace kmuon::detail
