// A Fourier neural operator on a ring. Each layer mixes its features at each point, and again in
// each of the lowest Fourier modes, with a complex matrix for each mode.
#pragma once

#include <vector>

#include <kmuon/kmuon.hpp>

#include "../burgers/data.hpp"

inline constexpr int batch_size = 32;

using Fields = Kokkos::View<float***, Kokkos::LayoutRight>;  // by point, feature and sample
using Modes = Kokkos::View<Kokkos::complex<float>***, Kokkos::LayoutRight>;

struct Layer {
  Modes spectral, spectral_gradient;  // by output, input and mode
  Columns weight, weight_gradient;
  Kokkos::View<float*> bias, bias_gradient;
  Fields output;
  Modes spectrum, mixed;  // of the input and of the output, by mode
};

class Network {
 public:
  Network();

  /// Fills in the gradients of the squared error on one batch.
  void backward(const Dataset& data, int first);
  /// ‖prediction − truth‖ / ‖truth‖ over all of `data`.
  double relative_error(const Dataset& data);

  std::vector<Layer> layers;

 private:
  /// Leaves prediction − truth in the last layer's output.
  void forward(const Dataset& data, int first);

  kmuon::Engine<> engine_;
  kmuon::Tape<kmuon::Engine<>> tape_{engine_};
  std::vector<kmuon::GradientBy> parameters_;
  Fields input_{"fno::input", points, 2, batch_size};
  Kokkos::View<float> loss_{"fno::loss"};
  Kokkos::View<Kokkos::complex<float>**, Kokkos::LayoutRight> basis_;  // by mode and point
};
