// usage: [mpirun -n RANKS] burgers [PLOT.svg]
// Learns the map from an initial state and a viscosity to the solution of Burgers' equation, with
// Muon and with AdamW. Validation data picks each one's learning rate; test data scores it.
// Several ranks each take a share of every batch.
#include <chrono>
#include <cstdio>
#include <fstream>

#include "../plot.hpp"
#include "network.hpp"

namespace {

constexpr int steps = 2000;
constexpr int training_batches = 128;

struct Method {
  const char* name;
  const char* colour;
  bool uses_muon;
  std::vector<double> rates;
};

struct Splits {
  Dataset training = solve_burgers(training_batches * batch_size, 1);
  Dataset validation = solve_burgers(8 * batch_size, 2);
  Dataset test = solve_burgers(8 * batch_size, 3);
};

struct Outcome {
  std::vector<double> steps, validation_errors;
  double test_error = 0;
};

Outcome train(const kmuon::Communicator& comm, const Splits& data, bool uses_muon, double rate) {
  Network network({points + 1, 128, 128, 128, points});
  const Kokkos::DefaultExecutionSpace exec;
  kmuon::Optimizer optimizer(exec, comm);
  const kmuon::Shard share = kmuon::Partition::rows({batch_size}).shard(comm.place());
  // This adjustment gives Muon's updates the size of AdamW's, so that one rate serves both.
  const auto muon = optimizer.add_group(
      kmuon::Muon{.weight_decay = 0.01, .adjust_lr = kmuon::AdjustLr::match_rms_adamw});
  const auto adamw = optimizer.add_group(kmuon::AdamW{.weight_decay = 0.01});
  for (std::size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    const auto group = uses_muon ? kmuon::AnyGroup(muon) : kmuon::AnyGroup(adamw);
    optimizer.add(group, std::to_string(i) + ".weight", layer.weight, layer.weight_gradient);
    optimizer.add(adamw, std::to_string(i) + ".bias", layer.bias, layer.bias_gradient);
  }

  Outcome outcome{{0}, {network.relative_error(data.validation)}};
  for (int step = 1; step <= steps; ++step) {
    const double warmed_then_decayed = std::min(step / 100.0, (steps + 1.0 - step) / (steps - 100));
    optimizer.settings(muon).lr = optimizer.settings(adamw).lr = rate * warmed_then_decayed;
    network.backward(data.training, step % training_batches * batch_size + share.first,
                     share.length);
    optimizer.step(kmuon::LocalGradients{static_cast<double>(share.length)});
    if (step % 50 != 0) continue;
    outcome.steps.push_back(step);
    outcome.validation_errors.push_back(network.relative_error(data.validation));
  }
  outcome.test_error = network.relative_error(data.test);
  return outcome;
}

// Tries each rate, adds the curves, and returns a line about the best.
std::string tune(const kmuon::Communicator& comm, const Splits& data, const Method& method,
                 std::vector<Curve>& curves) {
  std::size_t best = curves.size();
  for (const double rate : method.rates) {
    std::printf("%-5s lr %-6g ", method.name, rate);
    std::fflush(stdout);
    const auto start = std::chrono::steady_clock::now();
    const Outcome outcome = train(comm, data, method.uses_muon, rate);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    std::printf("validation error %.4f  (%.1f s)\n", outcome.validation_errors.back(),
                took.count());

    char label[64];
    std::snprintf(label, sizeof label, "%s: test error %.4f at lr %g", method.name,
                  outcome.test_error, rate);
    curves.push_back({label, method.colour, outcome.steps, outcome.validation_errors});
    if (curves.back().errors.back() < curves[best].errors.back()) best = curves.size() - 1;
  }
  curves[best].chosen = true;
  return curves[best].label;
}

}  // namespace

int main(int argc, char** argv) {
  const kmuon::World world;
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const kmuon::Communicator comm = world.communicator();
  if (comm.rank() != 0 && std::freopen("/dev/null", "w", stdout) == nullptr) return 1;
  if (const std::string warning = world.binding_warning(comm.size()); !warning.empty())
    std::printf("Warning: %s\n", warning.c_str());
  const char* const path = argc > 1 ? argv[1] : "burgers.svg";
  std::puts("Solving Burgers' equation for the training data");
  const Splits data;

  std::vector<Curve> curves;
  const std::vector rates{0.003, 0.01, 0.03, 0.1};
  const std::string muon = tune(comm, data, {"Muon", "#c2410c", true, rates}, curves);
  const std::string adamw = tune(comm, data, {"AdamW", "#1d4ed8", false, rates}, curves);
  std::printf("\n%s\n%s\n", muon.c_str(), adamw.c_str());

  if (comm.rank() != 0) return 0;
  std::ofstream svg(path);
  plot(svg, curves,
       "Burgers operator: relative error on validation data (faint: other learning rates)", "step");
  if (!svg.flush()) {
    std::perror(path);
    return 1;
  }
  std::printf("The curves are in %s\n", path);
}
