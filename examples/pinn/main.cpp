// usage: pinn [LEARNING_RATE [STEPS [OPTIMIZER...]]]
// A physics-informed network for Poisson's equation Δu = f on the unit square, with u = 0 on its
// edge. It never sees the exact solution, sin(πx)·sin(2πy), against which it is scored.
//
// It trains with each optimizer, at several rates and from three seeds, and plots each one's best
// rate in pinn.svg. With a rate, it only trains each once.
#include "../compare.hpp"
#include "network.hpp"

namespace {

// AdamW takes the biases, and the outer layers too where a method orthogonalizes.
Curve train(const Method& method, double rate, int steps, unsigned seed) {
  Network network(seed);
  Trainer trainer(method, rate, steps);
  for (const Layer& layer : network.layers) {
    // Weights and biases share one array, so both are strided subviews.
    const int inputs = layer.weight.extent_int(1) - 1;
    const auto matrix = [=](const Weights& all) {
      return Kokkos::subview(all, Kokkos::ALL, std::pair(0, inputs));
    };
    const auto bias = [=](const Weights& all) { return Kokkos::subview(all, Kokkos::ALL, inputs); };
    const std::string name = std::to_string(&layer - network.layers.data());
    const bool is_left_out = method.orthogonalizes && inputs != layer.weight.extent_int(0);
    trainer.optimizer.add(is_left_out ? trainer.rest : trainer.matrices, name + ".weight",
                          matrix(layer.weight), matrix(layer.gradient));
    trainer.optimizer.add(trainer.rest, name + ".bias", bias(layer.weight), bias(layer.gradient));
  }
  return trainer.curve([&](int step) { network.backward(step + 1); },
                       [&] { return network.relative_error(); });
}

}  // namespace

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const Comparison comparison(argc, argv, {0.001, 0.003, 0.01, 0.03, 0.1}, 2000);
  const auto train_once = [&](const Method& method, double rate, unsigned seed) {
    return train(method, rate, comparison.steps, seed);
  };
  comparison.run(
      train_once, 3,
      "Poisson's equation: relative error at each optimizer's best rate, for three seeds",
      "pinn.svg");
}
