// How pinn and potential compare optimizers: each at its best rate, by error against wall time.
#pragma once

#include <functional>
#include <variant>

#include <kmuon/optim/optimizer.hpp>

#include "plot.hpp"

struct Method {
  std::string name, colour;
  std::variant<kmuon::AdamW, kmuon::Muon, kmuon::Soap> rule;  // of the matrices
  bool orthogonalizes = false;
  double share_of_rate = 1;  // for the matrices
};

/// An optimizer with a method's group for matrices, and AdamW's for the rest.
class Trainer {
 public:
  Trainer(const Method& method, double peak_rate, int steps);

  /// Steps until `last`. The rate rises for a twentieth of all steps, and then falls to 0.
  void train(int last, const std::function<void(int step)>& backward);
  /// Takes all steps, and has the error after each fortieth of them against their seconds.
  Curve curve(const std::function<void(int step)>& backward, const std::function<double()>& error);

  kmuon::Optimizer<> optimizer;
  kmuon::Group<kmuon::AdamW> rest;
  kmuon::AnyGroup matrices;

 private:
  double* matrix_rate_ = nullptr;
  double peak_rate_, share_of_rate_;
  int steps_;
};

struct Comparison {
  /// With the arguments [RATE [STEPS [OPTIMIZER...]]], where a rate of 0 is the `rates`.
  Comparison(int argc, char** argv, std::vector<double> usual_rates, int usual_steps);

  using Train = std::function<Curve(const Method&, double rate, unsigned seed)>;

  /// Prints each run, and plots those of each method's best rate. That is the one whose last errors
  /// have the least geometric mean. One given rate gets one seed, and no plot.
  void run(const Train& train, unsigned seeds, const char* title, const char* file) const;

  std::vector<Method> methods;
  std::vector<double> rates;
  int steps;
};
