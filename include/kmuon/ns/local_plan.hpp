// One rank's plan: which matrices are computed together, and which get a thread of their own.
#pragma once

#include <map>
#include <vector>

#include <kmuon/kernels/backends.hpp>
#include <kmuon/ns/load_store.hpp>
#include <kmuon/ns/problem.hpp>

namespace kmuon::detail {

/// One rank's slice of the long side of some matrices.
struct Slice {
  Position corner;
  Index rows;
  Index columns;
  bool tall;  // as the whole matrix is
};

/// What all matrices of one kind share.
struct BatchPlan {
  /// It appends its steps to `steps`.
  BatchPlan(const Problem& whole, const std::optional<Slice>& part, Processor processor,
            std::vector<Step>& steps);

  struct Memory {
    Workspace polar;
    FunctionWorkspace function{};
    ThinWorkspace thin{};
    Index bytes = 0;  // the engines' scratch follows them
  };
  /// For `count` matrices. With a null `start`, only the bytes count.
  [[nodiscard]] Memory lay_out(Index count, std::byte* start = nullptr) const;
  /// The largest products of Newton–Schulz, of deflation, and of the function.
  [[nodiscard]] std::array<ProductShape, 2> polar_products(Index count) const;
  [[nodiscard]] std::array<ProductShape, 3> deflation_products() const;
  [[nodiscard]] std::vector<ProductShape> function_products(Index count) const;
  /// Those of the function's matrices, and of their transposes.
  [[nodiscard]] std::vector<Extents> function_shapes() const;

  /// That of the iteration's matrices.
  [[nodiscard]] ScalarType stored_type() const {
    return storage_type(choice.precision, problem.block.is_complex);
  }

  Problem problem;
  Slice slice;
  Choice choice;  // without Newton–Schulz, only its engine and precision count
  EngineKind function_engine;
  Precision function_precision;
  PolarOptions options;
  Index first_step;
  Index row_multiple;
  Index side_multiple = 1;  // the iteration sees sides filled up with zeros, which stay zeros
  Index lanes = 1;          // a batch of 2 up to so many is interleaved, and needs no such zeros
  bool in_teams = false;    // each matrix iterates inside one team of a GPU
  bool has_smaller_matrices = false;  // than its slice, which zeros fill up
  bool is_alone = false;   // the host decides by each matrix's values, in a batch of its own
  double batch_bound = 0;  // what a GPU's deflation fits its schedule to; 0 if it does not deflate
  double flops;            // for one matrix
};

class LocalPlan {
 public:
  /// With a slice, all matrices are of one kind, and make one batch.
  explicit LocalPlan(Processor processor, const std::optional<Slice>& slice = {})
      : processor_(processor), slice_(slice) {}

  void add(const Problem& problem, Entry entry);
  /// Once all are added.
  void divide_among(int threads);
  [[nodiscard]] Index draws() const { return std::ssize(draw_starts) - 1; }
  [[nodiscard]] std::span<const Entry> draw(Index i) const {
    return std::span(solo).subspan(draw_starts[i], draw_starts[i + 1] - draw_starts[i]);
  }
  [[nodiscard]] bool is_sliced() const { return slice_.has_value(); }

  std::vector<BatchPlan> kinds;
  std::vector<Step> steps;
  std::vector<Entry> shared;          // all threads work on these, batch after batch
  std::vector<Entry> solo;            // threads draw these, the costliest first,
  std::vector<Index> draw_starts{0};  // from one of these to the next at a time

 private:
  void join_similar_kinds();

  Processor processor_;
  std::optional<Slice> slice_;
  std::map<decltype(Problem{}.kind()), int> known_;
};

inline constexpr Index most_lanes = 16;

/// Whether a second thread makes a matrix of these flops quicker.
bool gains_from_help(double flops);

}  // namespace kmuon::detail
