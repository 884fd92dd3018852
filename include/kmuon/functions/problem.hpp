#pragma once

#include <memory>
#include <tuple>

#include <kmuon/core/matrix_form.hpp>
#include <kmuon/functions/function.hpp>

namespace kmuon::detail {

/// One block of a tensor's matrices, and what is to be done to them.
struct Problem {
  Block block;
  Index matrices;
  ScalarType source;
  std::shared_ptr<const MatrixWork> work;  // as `with_variant` has made it
  int rule = 0;                            // the number of its kernels

  /// The rule's, or a variant that is one.
  [[nodiscard]] bool has_function() const {
    return work->function || (work->polar && is_function(*work->polar));
  }
  /// A polynomial gives the same whichever side of a square matrix is the short one. AOL does not.
  [[nodiscard]] bool has_short_side() const {
    return block.rows != block.columns || (work->polar && work->polar->scaling == Scaling::aol);
  }
  [[nodiscard]] bool is_tall() const {
    return block.rows == block.columns ? has_short_side() && !block.outputs_are_rows
                                       : block.rows > block.columns;
  }
  [[nodiscard]] bool can_be_sliced() const {
    return work->polar && !is_function(*work->polar) && (!work->function || work->slices);
  }
  [[nodiscard]] bool reads_values() const {
    return (has_function() && work->reads_values) ||
           (work->polar && detail::reads_values(*work->polar));
  }
  /// Problems with one key can be in one batch.
  [[nodiscard]] auto batch_key() const {
    return std::tuple(block.rows, block.columns, arithmetic_type(source), work.get(), is_tall(),
                      has_function() && block.outputs_are_rows);
  }
  /// The same matrices, with the work of its variant, which is a function.
  [[nodiscard]] Problem of_variant() const;

  [[nodiscard]] Choice choice(Processor processor) const;
  /// Where several ranks share a matrix. Deflation would cost GPUs their batches there.
  [[nodiscard]] Choice sliced_choice(Processor processor) const {
    return choose(unasked_deflation_off(*work->polar, processor), block.rows, block.columns,
                  processor, block.is_complex);
  }
  /// How many real products a product of its matrices costs.
  [[nodiscard]] int real_products() const { return block.is_complex ? 4 : 1; }
  /// For one matrix.
  [[nodiscard]] double likely_flops(Processor processor) const;
  [[nodiscard]] double function_flops() const;
};

/// What a function has made of one problem's matrices.
struct Outcome {
  Outcome() = default;
  /// With room for the ranks, if there are to be any.
  explicit Outcome(const Problem& problem);

  /// Threads may call it at once.
  void note(Index matrix, Taken taken);

  Taken most{};
  std::vector<int> ranks{};  // by matrix
};

/// What was done to a tensor's first block, with the most steps that any block took, and all ranks.
Choice as_taken(std::span<const Outcome> blocks, const Problem& first, Processor processor);

/// If its variant is a function, that one's state comes before the work's own.
MatrixWork with_variant(MatrixWork work, Index outputs, Index inputs);

std::shared_ptr<const MatrixWork> polar_alone(const NewtonSchulz& options);
/// The very same work, unless it depends on the block.
std::shared_ptr<const MatrixWork> work_for(const std::shared_ptr<const MatrixWork>& work,
                                           const Block& block);

}  // namespace kmuon::detail
