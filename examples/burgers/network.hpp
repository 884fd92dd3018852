// A multilayer perceptron in kmuon's algebra. A tape gives its gradients.
#pragma once

#include <vector>

#include <kmuon/kmuon.hpp>

#include "data.hpp"

inline constexpr int batch_size = 128;

struct Layer {
  Columns weight, weight_gradient;
  Kokkos::View<float*> bias, bias_gradient;
  Columns sum, output;  // before and after the activation
};

class Network {
 public:
  /// The same widths always give the same initial weights.
  explicit Network(const std::vector<int>& widths);

  /// Fills in the gradients of the squared error on at most a batch of samples.
  void backward(const Dataset& data, kmuon::Index first, kmuon::Index count);
  /// ‖prediction − truth‖ / ‖truth‖ over all of `data`.
  double relative_error(const Dataset& data);

  std::vector<Layer> layers;

 private:
  /// Leaves prediction − truth in the last layer's sum.
  void forward(const Dataset& data, kmuon::Index first, kmuon::Index count);

  kmuon::Engine<> engine_;
  kmuon::Tape<kmuon::Engine<>> tape_{engine_};
  std::vector<kmuon::GradientBy> parameters_;
  Kokkos::View<float> loss_{"burgers::loss"};
};
