// Deflation's constants. They are measured on momenta from training, and on the search's inputs;
// run `./dev search` after a change.
#pragma once

#include <algorithm>

#include <kmuon/core/precision.hpp>
#include <kmuon/core/shape.hpp>

namespace kmuon::detail::deflation {

// The pairs.

inline constexpr Index least_block = 32, largest_block = 96;
/// How many vectors iterate. A little over half of them settle. From a side of 768 on, they cost
/// about a tenth of the steps that are left. In 16 bits they cost far less, and β is fixed.
constexpr Index block_for(Index side, bool is_narrow) {
  return is_narrow ? lesser<Index>(side / 8 * 8, 64)
                   : std::clamp(round_up(side / 24, 16), least_block, largest_block);
}
/// Beside int16's quick steps, a fourth sweep would cost more than its accuracy is worth.
constexpr int first_sweeps(Precision precision) { return precision == Precision::int16 ? 3 : 4; }
/// A sweep costs far less than a step, so more follow while they might save one. In 16 bits none
/// could, as the steps are fixed.
constexpr int later_sweeps(bool is_narrow) { return is_narrow ? 0 : 3; }
/// Keeps V·R above fp16's subnormal numbers.
inline constexpr double lift = 1024;
/// In Cholesky QR, a shift above fp32's rounding keeps every row. But it leaves weak rows leaning
/// on strong ones, which would tilt the Ritz vectors. So a last pass has none, and drops such rows.
inline constexpr float cholesky_shift = 3e-5F, least_last_pivot = 0.01F;
/// Over its eigenvalue. A residual goes into the result, so a pair with more than a small one must
/// save a step.
inline constexpr double largest_residual = 0.02, small_residual = 0.003;

// The bound β on the singular values beside the pairs.

/// A Ritz value may fall short by the margin. β is then rounded up to a ladder, so that the
/// matrices on one rung share their coefficients and their launches.
inline constexpr double margin = 1.02, rungs_per_octave = 12;
/// In 16 bits the ladder has one rung: the widest bound for three steps, over this room. The proven
/// bound is up to 1.25 times the true one, if thousands of singular values lie near it. In fp16 a
/// smaller bound also leaves less of R's rounding, which `fast` needs on short sides.
constexpr double room_for_proof(bool is_fp16) { return is_fp16 ? 1.4 : 1.25; }
/// How far a short schedule may move the image of a singular value: up to the bound that it is
/// fitted to, and up to the one that is proven. With `jordan`, β ≤ 0.17 so leaves four steps,
/// β ≤ 0.05 three, and β ≤ 0.015 two.
inline constexpr double largest_fit_error = 0.002, largest_proven_error = 0.03;

// Projection. Its one run amplifies the rounding of X 485 times, so it is not for every matrix.

/// Of the squared norm, beside the pairs. A smaller result cannot bear that rounding.
inline constexpr double least_rest = 1e-3;
/// Of R or X, for the two tests that follow.
inline constexpr Index sampled_rows = 16;
/// Entries of R that are equal, to an eighth of int16's unit, round alike. Their errors add up to
/// more than one run can bear, and at times to less than the probe can tell from noise.
inline constexpr double ticks_per_norm = 8 * 46000, most_tied_pairs = 0.01;
/// Where a few columns hold most of X, PyTorch loses little, and one run on a short side could have
/// over a fifth of its error.
inline constexpr double least_columns = 20;
inline constexpr Index side_for_any_columns = 768;
inline constexpr Index probe_rows = 16;
/// Real momenta stay below these. Four steps mean a flat spectrum, on which PyTorch has little
/// error, and `fast` may have only a fifth of that.
constexpr double largest_defect(int steps) { return steps < 4 ? 0.12 : 0.055; }

// Shrinking.

/// No probe follows its run, which so is no longer than a plain one.
inline constexpr int most_shrunken_steps = 3;
/// They free the pairs of R's rounding. In fp16, which `fast` takes on a GPU, they would add four
/// passes over X and a wait, and the two limits below stand in for them.
constexpr int sweeps_on_x(bool is_fp16) { return is_fp16 ? 0 : 2; }
/// In fp16, over a shrunken pair's eigenvalue. Its residual turns its image, and the error of the
/// eigenvalue itself moves that image about twice as far. bf16 rounds eight times as much.
inline constexpr double largest_turn = 0.028, largest_move = 0.012, bf16_over_fp16 = 8;

}  // namespace kmuon::detail::deflation
