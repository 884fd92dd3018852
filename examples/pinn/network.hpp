// A tanh network in which each number has four parts: its value, its slopes in x and in y, and its
// Laplacian. A linear layer acts alike on all four. A tape gives the gradients by the weights.
#pragma once

#include <vector>

#include <kmuon/kmuon.hpp>

using Weights = Kokkos::View<float**, Kokkos::LayoutRight>;

/// By feature and point.
struct Parts {
  explicit Parts(int features);

  Weights value, laplacian;
  Kokkos::View<float***, Kokkos::LayoutRight> slopes;  // in x, and in y
};

struct Layer {
  Weights weight, gradient;  // the last column is the bias
  Parts sum, output;         // before and after the activation
};

class Network {
 public:
  explicit Network(unsigned seed);

  /// Fills in the gradients of the squared residual, on a fresh batch of points.
  void backward(int batch);
  /// ‖prediction − solution‖ / ‖solution‖, on points that training has not seen.
  double relative_error();

  std::vector<Layer> layers;

 private:
  void forward(int batch);
  void activate(const Parts& z, const Parts& h);

  kmuon::Engine<> engine_;
  kmuon::Tape<kmuon::Engine<>> tape_{engine_};
  std::vector<kmuon::GradientBy> parameters_;
  Kokkos::View<float> loss_{"pinn::loss"};
  Parts input_{2};
  Kokkos::View<float*> exact_;
  Kokkos::View<float*> edge_;  // each point's weight in the boundary's loss
};
