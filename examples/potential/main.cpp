// usage: potential [LEARNING_RATE [STEPS [OPTIMIZER...]]]
// Trains an interatomic potential on energies and forces, in fp64, with each optimizer. It plots
// the error of the forces at each one's best rate in potential.svg. Then it repeats the best run
// with a restart halfway, from the folder potential.checkpoint.
#include <cstdio>

#include "../compare.hpp"
#include "potential.hpp"

namespace {

constexpr int clusters = 32;  // of a batch
constexpr int training_batches = 16;
constexpr const char* checkpoint = "potential.checkpoint";

struct Run {
  /// AdamW takes all but the layers' matrices.
  Run(const Method& method, double rate, int steps) : trainer(method, rate, steps) {
    kmuon::Optimizer<>& optimizer = trainer.optimizer;
    kmuon::MatrixForm form;  // the first axis counts the species, each of which has a matrix
    if (!std::holds_alternative<kmuon::AdamW>(method.rule))
      form = {.output_axes = {1}, .input_axes = {2}};
    for (const Layer& layer : potential.layers) {
      const std::string name = std::to_string(&layer - potential.layers.data());
      optimizer.add(trainer.matrices, name + ".weight", layer.weight, layer.weight_gradient, form);
      optimizer.add(trainer.rest, name + ".bias", layer.bias, layer.bias_gradient);
    }
    optimizer.add(trainer.rest, "embedding", potential.embedding, potential.embedding_gradient);
    optimizer.add(trainer.rest, "readout", potential.readout, potential.readout_gradient);
  }

  Potential potential{clusters};
  Trainer trainer;
};

}  // namespace

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const Comparison comparison(argc, argv, {0.01, 0.03, 0.1, 0.3}, 1000);
  const int steps = comparison.steps;
  const Structures test = make_structures(clusters, 0);
  std::vector<Structures> batches;
  for (unsigned seed = 1; seed <= training_batches; ++seed)
    batches.push_back(make_structures(clusters, seed));
  const auto backward_of = [&](Run& run) {
    return [&](int step) { run.potential.backward(batches[step % batches.size()]); };
  };

  std::tuple best{HUGE_VAL, comparison.methods[0], comparison.rates[0]};
  const auto train = [&](const Method& method, double rate, unsigned) {
    Run run(method, rate, steps);
    Curve curve =
        run.trainer.curve(backward_of(run), [&] { return run.potential.errors(test).second; });
    if (curve.errors.back() < get<0>(best)) best = {curve.errors.back(), method, rate};
    return curve;
  };
  comparison.run(train, 1, "A potential: error of the forces at each optimizer's best rate",
                 "potential.svg");

  const auto& [least, method, rate] = best;
  Run stopped(method, rate, steps), resumed(method, rate, steps);
  stopped.trainer.train(steps / 2, backward_of(stopped));
  stopped.trainer.optimizer.save(checkpoint);
  resumed.trainer.optimizer.load(checkpoint);
  resumed.trainer.train(steps, backward_of(resumed));
  const auto [energy, force] = resumed.potential.errors(test);
  std::printf(
      "After a restart, %s has an error of %.6f, which is %s. That of the energy per atom is "
      "%.6f\n",
      method.name.c_str(), force, force == least ? "the same to the last bit" : "not the same",
      energy);
}
