// usage: pinn [LEARNING_RATE]
// A physics-informed network for Poisson's equation Δu = f on the unit square, with u = 0 on its
// edge. It never sees the exact solution, sin(πx)·sin(2πy), against which it is scored.
//
// It trains with AdamW, Muon and SOAP, at several rates and from three seeds, and plots each one's
// best rate in pinn.svg. With a rate, it only trains each once.
#include <chrono>
#include <cstdio>
#include <fstream>

#include "../plot.hpp"
#include "network.hpp"

namespace {

constexpr int steps = 2000;

struct Method {
  std::string name, colour;
};

// AdamW takes the biases, and under Muon the outer layers too.
Curve train(const Method& method, double rate, unsigned seed) {
  Network network(seed);
  kmuon::Optimizer optimizer;
  const auto adamw = optimizer.add_group(kmuon::AdamW{.weight_decay = 0});
  const auto muon = optimizer.add_group(
      kmuon::Muon{.weight_decay = 0, .adjust_lr = kmuon::AdjustLr::match_rms_adamw});
  const auto soap = optimizer.add_group(kmuon::Soap{.weight_decay = 0});
  for (const Layer& layer : network.layers) {
    // Weights and biases share one array, so both are strided subviews.
    const int inputs = layer.weight.extent_int(1) - 1;
    const auto matrix = [=](const Weights& all) {
      return Kokkos::subview(all, Kokkos::ALL, std::pair(0, inputs));
    };
    const auto bias = [=](const Weights& all) { return Kokkos::subview(all, Kokkos::ALL, inputs); };
    const std::string name = std::to_string(&layer - network.layers.data());
    kmuon::AnyGroup group = adamw;
    if (method.name == "Muon" && inputs == layer.weight.extent_int(0)) group = muon;
    if (method.name == "SOAP") group = soap;
    optimizer.add(group, name + ".weight", matrix(layer.weight), matrix(layer.gradient));
    optimizer.add(adamw, name + ".bias", bias(layer.weight), bias(layer.gradient));
  }

  Curve curve{"", method.colour, {0}, {network.relative_error()}, true};
  for (int step = 1; step <= steps;) {
    const auto start = std::chrono::steady_clock::now();
    for (const int last = step + 49; step <= last; ++step) {
      optimizer.settings(adamw).lr = optimizer.settings(muon).lr = optimizer.settings(soap).lr =
          rate * std::min(step / 100.0, (steps + 1.0 - step) / (steps - 100));
      network.backward(step);
      optimizer.step();
    }
    Kokkos::fence();
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    curve.positions.push_back(curve.positions.back() + took.count());
    curve.errors.push_back(network.relative_error());
  }
  return curve;
}

// The curves of the rate whose last errors have the least geometric mean.
std::vector<Curve> tune(const Method& method, const std::vector<double>& rates, unsigned seeds) {
  std::vector<Curve> best;
  double least = INFINITY;
  for (const double rate : rates) {
    std::vector<Curve> curves;
    double mean = 1, seconds = 0;
    std::printf("%-5s lr %-5g relative error", method.name.c_str(), rate);
    for (unsigned seed = 0; seed < seeds; ++seed) {
      const Curve& curve = curves.emplace_back(train(method, rate, seed));
      mean *= std::pow(curve.errors.back(), 1.0 / seeds);
      seconds += curve.positions.back() / seeds;
      std::printf(" %.6f", curve.errors.back());
      std::fflush(stdout);
    }
    std::printf("  (%.2f s each)\n", seconds);
    char label[64];
    std::snprintf(label, sizeof label, "%s: %.2g at lr %g", method.name.c_str(), mean, rate);
    curves[0].label = label;
    if (mean < least) std::tie(least, best) = std::pair(mean, curves);
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const bool is_quick = argc > 1;
  const auto rates =
      is_quick ? std::vector{std::stod(argv[1])} : std::vector{0.001, 0.003, 0.01, 0.03, 0.1, 0.3};
  std::vector<Curve> curves;
  for (const Method& method :
       {Method{"AdamW", "#1d4ed8"}, {"Muon", "#c2410c"}, {"SOAP", "#15803d"}})
    std::ranges::copy(tune(method, rates, is_quick ? 1 : 3), std::back_inserter(curves));
  if (is_quick) return 0;

  std::ofstream svg("pinn.svg");
  plot(svg, curves,
       "Poisson's equation: relative error at each optimizer's best rate, for three seeds",
       "seconds of training");
  if (!svg.flush()) {
    std::perror("pinn.svg");
    return 1;
  }
  std::puts("The curves are in pinn.svg");
}
