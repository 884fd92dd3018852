#pragma once

#include <memory>
#include <tuple>

#include <kmuon/ns/matrix_form.hpp>
#include <kmuon/ns/options.hpp>

namespace kmuon {

struct Extents {
  Index rows = 0;
  Index cols = 0;

  bool operator==(const Extents&) const = default;
};

/// State that each matrix has in a shape of its own. It starts as zeros.
struct MatrixState {
  std::string name{};
  Extents extents{};
  bool replicated = false;  ///< on every rank; else only on the one that computes the function

  bool operator==(const MatrixState&) const = default;
};

/// What a rule does to each whole matrix, between its prologue and its epilogue.
struct MatrixWork {
  std::optional<NewtonSchulz> polar{};  ///< Newton–Schulz, which comes first
  bool function = true;                 ///< the rule's `function`, if it has one
  std::vector<MatrixState> state{};
  std::vector<Extents> scratch{};
  std::optional<double> flops{};  ///< the function's, for the planner; by default, one product's
  bool slices = false;            ///< the function also works on a slice of the long side
  bool reads_values = false;      ///< it calls engine.value, and so gets one matrix at a time
  EngineKind engine = EngineKind::automatic;  ///< the function's, unless `polar` names its own

  bool operator==(const MatrixWork&) const = default;
};

namespace detail {

/// One block of a tensor's matrices, and what is to be done to them.
struct Problem {
  Block block;
  Index matrices;
  ScalarType source;
  std::shared_ptr<const MatrixWork> work;
  int rule = 0;  // the number of its kernels

  /// A polynomial gives the same whichever side of a square matrix is the short one. AOL does not.
  [[nodiscard]] bool has_short_side() const {
    return block.rows != block.columns || (work->polar && work->polar->scaling == Scaling::aol);
  }
  [[nodiscard]] bool is_tall() const {
    return block.rows == block.columns ? has_short_side() && !block.outputs_are_rows
                                       : block.rows > block.columns;
  }
  [[nodiscard]] bool can_be_sliced() const {
    return work->polar && (!work->function || work->slices);
  }
  [[nodiscard]] bool reads_values() const {
    return (work->function && work->reads_values) ||
           (work->polar && detail::reads_values(*work->polar));
  }
  /// Problems of one kind can be in one batch.
  [[nodiscard]] auto kind() const {
    return std::tuple(block.rows, block.columns, arithmetic_type(source), work.get(), is_tall(),
                      work->function && block.outputs_are_rows);
  }

  [[nodiscard]] Choice choice(Processor processor) const {
    return choose(*work->polar, block.rows, block.columns, processor, block.is_complex);
  }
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

/// What Newton–Schulz has made of one problem's matrices.
struct Outcome {
  Outcome() = default;
  /// With room for the ranks, if there are to be any.
  explicit Outcome(const Problem& problem);

  Taken most{};
  std::vector<int> ranks{};  // by matrix
};

/// What was done to a tensor's first block, with the most steps that any block took, and all ranks.
Choice as_taken(std::span<const Outcome> blocks, const Problem& first, Processor processor);

std::shared_ptr<const MatrixWork> polar_alone(const NewtonSchulz& options);

}  // namespace detail
}  // namespace kmuon
