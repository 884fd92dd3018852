// Small matrices iterate with one in each lane of a vector, and must not show it.
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

TEST_CASE_TEMPLATE("a small matrix has the same bits in the lanes of a vector as alone", T, float,
                   double) {
  NEEDS("a CPU engine", has_cpu_engine())
  constexpr Index count = 43;  // whole vectors and a part of one
  for (const auto& shape : {std::pair(1, 9), {7, 6}, {17, 17}, {27, 100}, {96, 32}, {50, 50}}) {
    const Index rows = shape.first, cols = shape.second;
    Dense all = noise(count * rows, cols, 1);
    all(rows, 0) = NAN;
    for (const Precision precision : {Precision::fast, Precision::int16, Precision::fp64}) {
      if (precision == Precision::int16 && !runs_here(EngineKind::x86, precision)) continue;
      INFO(rows, " x ", cols, " in ", name_of(precision));
      const auto batch = fill(Kokkos::View<T***, Right>("batch", count, rows, cols), all);
      orthogonalize(Exec{}, batch, batch, {.precision = precision});
      const Dense results = dense(batch);
      CHECK(std::isnan(results(2 * rows - 1, cols - 1)));
      for (const Index i : {Index{0}, Index{2}, Index{21}, count - 1}) {
        const auto one = view_of<T>(rows_of(all, i * rows, rows));
        orthogonalize(Exec{}, one, one, {.precision = precision});
        CHECK(dense(one) == rows_of(results, i * rows, rows));
        const double bound = precision == Precision::int16 ? 1e-2 : 1e-3;
        CHECK(error(dense(one), exact_ns(rows_of(all, i * rows, rows))) < bound);
      }
    }
  }
}

TEST_CASE("small matrices share vectors only if that leaves no thread idle") {
  NEEDS("a CPU engine", has_cpu_engine())
  const auto thread_batches = [](Index count, Index side, int threads) {
    detail::LocalPlan plan(detail::Processor::cpu);
    const detail::Problem problem{
        {side, side, 0, 0, side, side, true}, count, ScalarType::fp32, detail::polar_alone({})};
    for (Index i = 0; i < count; ++i) plan.add(problem, {0, {i, 0, 0}});
    plan.divide_among(threads);
    return plan.thread_batches();
  };
  const Index lanes = detail::cpu::supported().front()->fp32.lanes;
  CHECK(thread_batches(4 * lanes, 33, 2) == 4);
  CHECK(thread_batches(4 * lanes + 1, 33, 2) == 5);
  CHECK(thread_batches(4 * lanes, 33, 64) == 4 * lanes);
  CHECK(thread_batches(4 * lanes, 64, 2) == 4 * lanes);
}

TEST_CASE("small parameters that miss steps get the updates that each would get alone") {
  NEEDS("a CPU engine", has_cpu_engine())
  for (const bool normuon : {false, true}) {
    const auto trained = [&](Index first, Index end) {
      Optimizer<> optimizer;
      const auto group = optimizer.add_group(Muon{.lr = 0.1, .normuon = normuon});
      std::vector<Kokkos::View<float**, Right>> weights, gradients;
      std::vector<Parameter> parameters;
      for (Index i = first; i < end; ++i) {
        weights.push_back(view_of(noise(12, 21, i)));
        gradients.push_back(view_of(noise(12, 21, 100 + i)));
        parameters.push_back(
            optimizer.add(group, std::to_string(i), weights.back(), gradients.back()));
      }
      for (const Index period : {3, 1, 16, 1}) {
        for (Index i = first; i < end; ++i) {
          const Parameter parameter = parameters[i - first];
          i % period == 0 ? optimizer.set_gradient(parameter, gradients[i - first])
                          : optimizer.clear_gradient(parameter);
        }
        optimizer.step();
      }
      std::vector<Dense> all(weights.size());
      std::ranges::transform(weights, all.begin(), [](const auto& w) { return dense(w); });
      return all;
    };
    const std::vector together = trained(0, 40);
    for (const Index i : {0, 1, 15, 16, 39}) CHECK(together[i] == trained(i, i + 1).front());
  }
}

TEST_CASE("more small matrices than a cache holds keep their bits") {
  NEEDS("a CPU engine", has_cpu_engine())
  const auto batch =
      fill(Kokkos::View<float***, Right>("batch", 9000, 2, 128), noise(18000, 128, 1));
  const auto last = view_of(rows_of(dense(batch), 17998, 2));
  orthogonalize(Exec{}, batch, batch);
  orthogonalize(Exec{}, last, last);
  CHECK(rows_of(dense(batch), 17998, 2) == dense(last));
}

}  // namespace
}  // namespace kmuon::test
