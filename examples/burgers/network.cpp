#include "network.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace {

using namespace kmuon::axes;
using kmuon::Index;

auto samples(const Columns& all, Index count, Index first = 0) {
  return Kokkos::subview(all, Kokkos::ALL, std::pair(first, first + count));
}

// x·s(x), where s = (1 + x/√(1 + x²))/2 is a sigmoid that needs no exponential.
struct Activation {
  template <class Number>
  KOKKOS_FUNCTION Number operator()(const Number& x) const {
    return x * (1 + x / Sqrt{}(1 + x * x)) / 2;
  }
};

}  // namespace

Network::Network(const std::vector<int>& widths) {
  std::mt19937 random(0);
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const auto columns = [&](int count) { return Columns("burgers::layer", widths[i], count); };
    const auto vector = [&] { return Kokkos::View<float*>("burgers::bias", widths[i]); };
    const int inputs = widths[i - 1];
    layers.push_back({columns(inputs), columns(inputs), vector(), vector(), columns(batch_size),
                      columns(batch_size)});
    parameters_.emplace_back(layers.back().weight, layers.back().weight_gradient);
    parameters_.emplace_back(layers.back().bias, layers.back().bias_gradient);
    const auto weight = Kokkos::create_mirror_view(layers.back().weight);
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(inputs)));
    std::generate_n(weight.data(), weight.size(), [&] { return normal(random); });
    Kokkos::deep_copy(layers.back().weight, weight);
  }
}

// The axes are o for a layer's outputs, i for its inputs, and b for the samples.
void Network::forward(const Dataset& data, Index first, Index count) {
  auto input = tensor<"ib">(samples(data.inputs, count, first));
  for (const Layer& layer : layers) {
    const auto affine = sum<"i">(tensor<"oi">(layer.weight) * input) + tensor<"o">(layer.bias);
    if (&layer == &layers.back()) {
      const auto truth = tensor<"ob">(samples(data.outputs, count, first));
      return tape_.assign(tensor<"ob">(samples(layer.sum, count)), affine - constant(truth));
    }
    tape_.assign(tensor<"ob">(samples(layer.sum, count)), affine);
    input = tensor<"ib">(samples(layer.output, count));
    tape_.assign(input, map(Activation{}, tensor<"ib">(samples(layer.sum, count))));
  }
}

void Network::backward(const Dataset& data, Index first, Index count) {
  forward(data, first, count);
  const auto miss = tensor<"ob">(samples(layers.back().sum, count));
  tape_.assign(tensor<"">(loss_), sum<"ob">(map(Square{}, miss)) / (2 * count));
  tape_.gradient(loss_, parameters_);
}

double Network::relative_error(const Dataset& data) {
  const auto norm = [&](const Columns& a) {
    return engine_.value(frobenius_norm(kmuon::general(a)));
  };
  double error = 0;
  for (int first = 0; first < data.inputs.extent_int(1); first += batch_size) {
    forward(data, first, batch_size);
    tape_.clear();
    error = std::hypot(error, norm(layers.back().sum));
  }
  return error / norm(data.outputs);
}
