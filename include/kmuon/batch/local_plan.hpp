// One rank's plan: which matrices are computed together, and which get a thread of their own.
#pragma once

#include <map>
#include <vector>

#include <kmuon/batch/load_store.hpp>
#include <kmuon/functions/matrix_function.hpp>

namespace kmuon::detail {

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

  std::vector<MatrixFunction> kinds;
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
