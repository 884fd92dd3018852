#include "network.hpp"

#include <algorithm>
#include <numbers>
#include <random>

namespace {

using namespace kmuon::axes;

constexpr int kept_modes = 16;
constexpr int width = 16;

template <class View, class Value>
void fill(const View& view, const Value& value_of) {
  const auto on_host = Kokkos::create_mirror_view(view);
  for (std::size_t e = 0; e < view.size(); ++e) on_host.data()[e] = value_of(static_cast<int>(e));
  Kokkos::deep_copy(view, on_host);
}

}  // namespace

Network::Network() : basis_("fno::basis", kept_modes, points) {
  fill(basis_, [](int e) {
    const int mode = e / points, point = e % points;
    const float angle = -2 * std::numbers::pi_v<float> * static_cast<float>(mode * point) / points;
    return Kokkos::complex<float>(std::cos(angle), std::sin(angle)) / std::sqrt(float{points});
  });
  std::mt19937 random(0);
  const std::array widths{2, width, width, width, 1};
  for (std::size_t l = 1; l < widths.size(); ++l) {
    const int i = widths[l - 1], o = widths[l];
    const std::string name = "fno::layer";
    layers.push_back({Modes(name, o, i, kept_modes), Modes(name, o, i, kept_modes),
                      Columns(name, o, i), Columns(name, o, i), Kokkos::View<float*>(name, o),
                      Kokkos::View<float*>(name, o), Fields(name, points, o, batch_size),
                      Modes(name, kept_modes, i, batch_size),
                      Modes(name, kept_modes, o, batch_size)});
    const Layer& layer = layers.back();
    parameters_.insert(parameters_.end(), {{layer.spectral, layer.spectral_gradient},
                                           {layer.weight, layer.weight_gradient},
                                           {layer.bias, layer.bias_gradient}});
    std::normal_distribution<float> normal(0, 0.5F / std::sqrt(static_cast<float>(i)));
    fill(layer.weight, [&](int) { return normal(random); });
    fill(layer.spectral,
         [&](int) { return Kokkos::complex<float>{normal(random), normal(random)}; });
  }
}

// The axes are x for the points, m for the modes, o and i for the features, and b for the samples.
void Network::forward(const Dataset& data, int first) {
  const std::pair batch(first, first + batch_size);
  const auto feature = [&](int i) {
    return tensor<"xb">(Kokkos::subview(input_, Kokkos::ALL, i, Kokkos::ALL));
  };
  engine_.assign(feature(0),
                 tensor<"xb">(Kokkos::subview(data.inputs, std::pair(0, points), batch)));
  engine_.assign(feature(1),
                 tensor<"b">(Kokkos::subview(data.inputs, points, batch)));  // the viscosity

  const auto basis = constant(tensor<"mx">(basis_));
  auto input = tensor<"xib">(input_);
  for (const Layer& layer : layers) {
    const auto spectrum = tensor<"mib">(layer.spectrum);
    const auto mixed = tensor<"mob">(layer.mixed);
    const auto output = tensor<"xob">(layer.output);
    tape_.assign(spectrum, sum<"x">(basis * input));
    tape_.assign(mixed, sum<"i">(tensor<"oim">(layer.spectral) * spectrum));
    tape_.assign(output, map(RealPart{}, sum<"m">(conj(basis) * mixed)) + tensor<"o">(layer.bias));
    const auto affine = output + sum<"i">(tensor<"oi">(layer.weight) * input);
    const auto truth = tensor<"xb">(Kokkos::subview(data.outputs, Kokkos::ALL, batch));
    if (&layer == &layers.back()) return tape_.assign(output, affine - constant(truth));
    tape_.assign(output, map(Tanh{}, affine));
    input = tensor<"xib">(layer.output);
  }
}

void Network::backward(const Dataset& data, int first) {
  forward(data, first);
  tape_.assign(tensor<"">(loss_),
               sum<"xob">(map(Square{}, tensor<"xob">(layers.back().output))) / 2);
  tape_.gradient(loss_, parameters_);
}

double Network::relative_error(const Dataset& data) {
  double missed = 0;
  for (int first = 0; first < data.inputs.extent_int(1); first += batch_size) {
    forward(data, first);
    missed += engine_.value(sum<"xob">(map(Square{}, tensor<"xob">(layers.back().output))));
    tape_.clear();
  }
  return std::sqrt(missed) / engine_.value(frobenius_norm(kmuon::general(data.outputs)));
}
