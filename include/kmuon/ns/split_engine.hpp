// The engine for the short side, whose matrices every rank of a subset has whole.
#pragma once

#include <kmuon/kernels/backends.hpp>
#include <kmuon/ns/placement.hpp>

namespace kmuon::detail {

/// Each rank computes a band of a product, and then gets the others. Without ranks, and for all
/// that is not a product, it is its engine.
template <AnyEngine Engine>
struct SplitEngine {
  using value_type = typename Engine::value_type;
  using execution_space = typename Engine::execution_space;

  const Engine& engine;
  Collectives* ranks;
  decltype(Engine::executor) executor = engine.executor;

  template <class Result, AssignableTo<Result> Right>
  void assign(const Result& result, const Right& right) const {
    evaluate(lower<Engine>(result, right));
  }

  template <class Task>
  void evaluate(const Task& task) const {
    engine.evaluate(task);
  }
  void evaluate(const Assignment<value_type>& assignment) const {
    if (ranks == nullptr || !split(assignment)) engine.evaluate(assignment);
  }
  [[nodiscard]] auto fetch(const Measurement<value_type>& measurement) const {
    return engine.fetch(measurement);
  }

 private:
  /// Returns false if every rank had better compute all of it.
  [[nodiscard]] __attribute__((noinline)) bool split(
      const Assignment<value_type>& assignment) const {
    const auto& [result, sum] = assignment;
    if (!sum.has_product() || (!result.symmetric && !is_zero(sum.shift))) return false;
    const bool is_wide = result.cols > result.rows;
    const Operand<value_type> tall = is_wide ? result.transposed() : result;
    const auto band = ranks->own_band(tall.tensor(), result.symmetric, sum.product.left.cols);
    if (!band) return false;
    const Tile part{0, band->first, 0, band->end - band->first,
                    result.symmetric ? band->end : tall.cols};
    if (part.rows > 0) {
      engine.gemm.evaluate_part(executor, assignment, is_wide ? part.transposed() : part,
                                engine.scratch);
    }
    ranks->gather_bands(tall.tensor(), result.symmetric);
    return true;
  }
};

/// The ranks that share a larger batch deal its matrices out, and so split no product.
KMUON_ANY_EXECUTOR_TEMPLATE(AnyEngine Engine)
decltype(auto) short_side_engine(const Engine& engine, [[maybe_unused]] Collectives* ranks,
                                 [[maybe_unused]] Index batch = 1) {
  if constexpr (DrivenByHost<decltype(Engine::executor)>) {
    return SplitEngine<Engine>{engine, batch == 1 ? ranks : nullptr};
  } else {
    return engine;
  }
}

}  // namespace kmuon::detail
