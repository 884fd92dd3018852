// Whole optimizer steps on fp32 weights, with default settings.
#include <map>
#include <vector>

#include "../examples/rule/muon_eq.hpp"
#include "benchmarks.hpp"

namespace kmuon::bench {
namespace {

void time_step(benchmark::State& state, const std::vector<Matrices>& shapes,
               const std::string& text) {
  Optimizer optimizer(Exec{});
  const auto group = optimizer.add_group(Muon{});
  std::map<Precision, double> flops;
  for (const Matrices& m : shapes) {
    const Stack<float> weights = noise<float>(m.count, m.rows, m.cols);
    const Stack<float> gradients = gradients_of(m);
    const Stack<float> scratch("kmuon::bench::scratch", 1, m.rows, m.cols);
    for (Index i = 0; i < m.count; ++i) {
      const auto one = [](const Stack<float>& stack, Index matrix) {
        return Kokkos::subview(stack, matrix, Kokkos::ALL, Kokkos::ALL);
      };
      Choice choice = optimizer.choice(optimizer.add(
          group, detail::concat(&m - shapes.data(), ".", i), one(weights, i), one(gradients, i)));
      // The momentum is a multiple of the gradient here, and so takes the same runs.
      if (choice.may_deflate)
        choice =
            orthogonalize(Exec{}, one(gradients, i), one(scratch, 0), {.deflation = Deflation::on});
      flops[choice.precision] += detail::flops(choice, m.rows, m.cols);
    }
  }
  measure(state, [&] { optimizer.step(); });

  for (const auto& [precision, count] : flops)
    state.counters[detail::concat(name_of(precision), "_flops")] = rate(count);
  state.counters["workspace_bytes"] = static_cast<double>(optimizer.workspace_bytes());
  state.SetLabel(text);
}

template <class Rule>
void time_rule(benchmark::State& state) {
  const Matrices m{1, 768, 3072};
  Optimizer optimizer(Exec{});
  optimizer.add(optimizer.add_group(Rule{}), "w", noise<float>(m.count, m.rows, m.cols),
                gradients_of(m), {.fold = Fold::stack});
  measure(state, [&] { optimizer.step(); });
}

}  // namespace

void add_rules() {
  add("rule/muon", time_rule<Muon>);
  add("rule/muon-eq", time_rule<MuonEq>);
}

void add_step(const std::string& name, const std::string& shapes) {
  add("step/" + name, [shapes, parsed = parse_shapes(shapes)](benchmark::State& state) {
    time_step(state, parsed, shapes);
  });
}

}  // namespace kmuon::bench
