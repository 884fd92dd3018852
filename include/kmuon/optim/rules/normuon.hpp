// NorMuon divides each output of Muon's update O by the root of its running mean square v, and
// then restores ‖O‖. Z. Li et al., "NorMuon: Making Muon more efficient and scalable" (2025).
#pragma once

#include <kmuon/optim/rule.hpp>

namespace kmuon::detail {

inline MatrixWork normuon_work(const NewtonSchulz& ns, Index outputs) {
  return {.polar = ns,
          .state = {{"row_moment", {outputs, 1}, /*replicated=*/true}},
          .flops = 0,
          .slices = true,
          .rehearse_at = {1}};
}

// All that it needs of O is each output's sum of squares, which ranks can add up.
void even_out_outputs(const auto& engine, const auto& m, double beta2) {
  using namespace axes;
  const auto column = engine.scratch(m.outputs, 1);
  const auto own_rows = column.row_range(m.first_output, m.x.rows());
  const auto v = tensor<"bi">(m.state[0]), squares = tensor<"bi">(column);
  const auto before = tensor<"b">(engine.scratch(1, 1)), after = tensor<"b">(engine.scratch(1, 1));
  const auto root = map(Sqrt{}, v) + 1e-8;

  if (own_rows.rows() < m.outputs) engine.assign(squares, 0);
  engine.assign(own_rows, row_norms(m.x));  // on short rows, quicker than a named sum
  engine.assign(squares, map(Square{}, squares));
  m.placement.sum(column);
  engine.assign(v, beta2 * v + (1 - beta2) / m.inputs * squares);
  engine.assign(before, sum<"i">(squares));
  engine.assign(after, sum<"i">(squares / map(Square{}, root)));
  engine.assign(tensor<"bi">(column), map(Sqrt{}, map(Divide{}, before, after)) / root);
  engine.assign(m.x, diagonal(own_rows) * m.x);
}

}  // namespace kmuon::detail
