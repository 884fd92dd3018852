#include "network.hpp"

#include <random>

namespace {

using namespace kmuon::axes;

constexpr int points = 256;
constexpr int on_edge = 64;  // the first ones
constexpr int width = 64;
constexpr float pi = 3.14159265F;
constexpr float edge_weight = 1000;

enum Part : std::uint8_t { value, slope_x, slope_y, laplacian };

// The axes are c for the parts, o and i for a layer's outputs and inputs, and p for the points.
auto part(const Parts& a, int which, int features = width, int first_point = 0) {
  return tensor<"op">(
      Kokkos::subview(a, which, std::pair(0, features), std::pair(first_point, points)));
}
auto slopes(const Parts& a) {
  return tensor<"cop">(
      Kokkos::subview(a, std::pair(+slope_x, +laplacian), std::pair(0, width), Kokkos::ALL));
}

// From a low-discrepancy sequence, so that every machine draws the same. The network's inputs are
// 2x − 1 and 2y − 1. `exact` gets the solution.
void draw_points(const Parts& input, const Parts& exact, int batch) {
  Kokkos::parallel_for(
      "pinn::points", points, KOKKOS_LAMBDA(int p) {
        exact(value, 0, p) = 1;
        for (int axis = 0; axis < 2; ++axis) {
          const double turns =
              (batch * points + p) * (axis == 0 ? 0.7548776662466927 : 0.5698402909980532);
          const double x = p < on_edge && p % 2 == axis ? p / 2 % 2 : turns - std::floor(turns);
          input(value, axis, p) = static_cast<float>(2 * x - 1);
          input(slope_x + axis, axis, p) = 2;
          exact(value, 0, p) *= static_cast<float>(std::sin(pi * (1 + axis) * x));
        }
      });
}

}  // namespace

Network::Network(unsigned seed) : exact_("pinn::exact", 1, 1, points), edge_("pinn::edge", points) {
  Kokkos::deep_copy(Kokkos::subview(edge_, std::pair(0, on_edge)), edge_weight / on_edge);
  std::mt19937 random(seed);
  const std::array widths{2, width, width, width, 1};
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const int inputs = widths[i - 1], outputs = widths[i];
    const auto weights = [&] { return Weights("pinn::weights", outputs, inputs + 1); };
    const auto parts = [](int features) { return Parts("pinn::layer", 4, features, points); };
    layers.push_back({weights(), weights(), parts(inputs + 1), parts(outputs)});
    parameters_.emplace_back(layers.back().weight, layers.back().gradient);
    Kokkos::deep_copy(Kokkos::subview(layers.back().input, +value, inputs, Kokkos::ALL), 1);
    const auto weight = Kokkos::create_mirror_view(layers.back().weight);
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(inputs)));
    std::generate_n(weight.data(), weight.size(), [&] { return normal(random); });
    Kokkos::deep_copy(layers.back().weight, weight);
  }
}

void Network::activate(const Parts& z, const Parts& h) {
  const auto t = part(h, value);
  const auto t1 = 1 - map(Square{}, t);
  const auto steepness = map(Square{}, part(z, slope_x)) + map(Square{}, part(z, slope_y));
  tape_.assign(t, map(Tanh{}, part(z, value)));
  tape_.assign(slopes(h), t1 * slopes(z));
  tape_.assign(part(h, laplacian), t1 * (part(z, laplacian) - 2 * t * steepness));
}

void Network::forward(int batch) {
  draw_points(layers[0].input, exact_, batch);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    tape_.assign(tensor<"cop">(layers[i].sum),
                 sum<"i">(tensor<"oi">(layers[i].weight) * tensor<"cip">(layers[i].input)));
    if (i + 1 < layers.size()) activate(layers[i].sum, layers[i + 1].input);
  }
}

void Network::backward(int batch) {
  forward(batch);
  const Parts& u = layers.back().sum;
  const auto residual = part(u, laplacian, 1) + 5 * pi * pi * constant(part(exact_, value, 1));
  const auto at_edge = constant(tensor<"p">(edge_)) * map(Square{}, part(u, value, 1));
  tape_.assign(tensor<"">(loss_), sum<"op">(at_edge + map(Square{}, residual) / points) / 2);
  tape_.gradient(loss_, parameters_);
}

double Network::relative_error() {
  const Kokkos::View<double> missed("pinn::missed"), size("pinn::size");
  const auto u = part(layers.back().sum, value, 1, on_edge),
             exact = part(exact_, value, 1, on_edge);
  for (int batch = -1; batch >= -32; --batch) {
    forward(batch);
    tape_.clear();
    engine_.assign(tensor<"">(missed), tensor<"">(missed) + sum<"op">(map(Square{}, u - exact)));
    engine_.assign(tensor<"">(size), tensor<"">(size) + sum<"op">(map(Square{}, exact)));
  }
  return engine_.value(map(Sqrt{}, tensor<"">(missed) / tensor<"">(size)));
}
