// usage: potential [LEARNING_RATE [STEPS]]
// Trains an interatomic potential on energies and forces, in fp64, with AdamW, Muon and SOAP. Then
// it repeats SOAP's best run with a restart halfway, from the folder potential.checkpoint.
#include <chrono>
#include <cstdio>

#include <kmuon/kmuon.hpp>

#include "potential.hpp"

namespace {

constexpr int clusters = 32;  // of a batch
constexpr int training_batches = 16;
constexpr const char* checkpoint = "potential.checkpoint";

class Run {
 public:
  /// AdamW takes all but the layers' matrices.
  Run(std::string_view method, double rate, int steps) : rate_(rate), steps_(steps) {
    kmuon::AnyGroup group = adamw_;
    if (method == "Muon") group = muon_;
    if (method == "SOAP") group = soap_;
    // The first axis counts the species, each of which has a matrix.
    const kmuon::MatrixForm each_species{.output_axes = {1}, .input_axes = {2}};
    for (const Layer& layer : potential.layers) {
      const std::string name = std::to_string(&layer - potential.layers.data());
      optimizer.add(group, name + ".weight", layer.weight, layer.weight_gradient,
                    method == "AdamW" ? kmuon::MatrixForm{} : each_species);
      optimizer.add(adamw_, name + ".bias", layer.bias, layer.bias_gradient);
    }
    optimizer.add(adamw_, "embedding", potential.embedding, potential.embedding_gradient);
    optimizer.add(adamw_, "readout", potential.readout, potential.readout_gradient);
  }

  void train(const std::vector<Structures>& batches, int last_step) {
    for (auto step = static_cast<int>(optimizer.steps()); step < last_step; ++step) {
      const double done = (step + 0.5) / steps_;
      optimizer.settings(adamw_).lr = optimizer.settings(muon_).lr = optimizer.settings(soap_).lr =
          rate_ * std::min(20 * done, 1 - done);
      potential.backward(batches[step % batches.size()]);
      optimizer.step();
    }
  }

  Potential potential{clusters};
  kmuon::Optimizer<> optimizer;

 private:
  double rate_;
  int steps_;
  kmuon::Group<kmuon::AdamW> adamw_ = optimizer.add_group(kmuon::AdamW{.weight_decay = 0});
  kmuon::Group<kmuon::Muon> muon_ = optimizer.add_group(
      kmuon::Muon{.weight_decay = 0, .adjust_lr = kmuon::AdjustLr::match_rms_adamw});
  kmuon::Group<kmuon::Soap> soap_ = optimizer.add_group(kmuon::Soap{.weight_decay = 0});
};

}  // namespace

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const auto rates = argc > 1 ? std::vector{std::stod(argv[1])} : std::vector{0.01, 0.03, 0.1, 0.3};
  const int steps = argc > 2 ? std::stoi(argv[2]) : 1000;
  const Structures test = make_structures(clusters, 0);
  std::vector<Structures> batches;
  for (unsigned seed = 1; seed <= training_batches; ++seed)
    batches.push_back(make_structures(clusters, seed));

  std::pair best{HUGE_VAL, rates[0]};  // SOAP's force error, and its rate
  for (const char* const method : {"AdamW", "Muon", "SOAP"}) {
    best.first = HUGE_VAL;
    for (const double rate : rates) {
      Run run(method, rate, steps);
      const auto start = std::chrono::steady_clock::now();
      run.train(batches, steps);
      const auto [energy, force] = run.potential.errors(test);
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      std::printf("%-5s lr %-5g error of the forces %.5f, of the energy per atom %.5f  (%.1f s)\n",
                  method, rate, force, energy, took.count());
      std::fflush(stdout);
      if (force < best.first) best = {force, rate};
    }
  }

  Run stopped("SOAP", best.second, steps), resumed("SOAP", best.second, steps);
  stopped.train(batches, steps / 2);
  stopped.optimizer.save(checkpoint);
  resumed.optimizer.load(checkpoint);
  resumed.train(batches, steps);
  const double force = resumed.potential.errors(test).second;
  std::printf("After a restart it is %.5f, which is %s\n", force,
              force == best.first ? "the same to the last bit" : "not the same");
}
