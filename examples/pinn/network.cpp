#include "network.hpp"

#include <random>

namespace {

using namespace kmuon::axes;

constexpr int points = 256;
constexpr int on_edge = 64;  // the first ones
constexpr int width = 64;
constexpr float pi = 3.14159265F;
constexpr float edge_weight = 1000;

// From a low-discrepancy sequence, so that every machine draws the same. The network's inputs are
// 2x − 1 and 2y − 1. `exact` gets the solution.
void draw_points(const Parts& input, const Kokkos::View<float*>& exact, int batch) {
  Kokkos::parallel_for(
      "pinn::points", points, KOKKOS_LAMBDA(int p) {
        exact(p) = 1;
        for (int axis = 0; axis < 2; ++axis) {
          const double turns =
              (batch * points + p) * (axis == 0 ? 0.7548776662466927 : 0.5698402909980532);
          const double x = p < on_edge && p % 2 == axis ? p / 2 % 2 : turns - std::floor(turns);
          input.value(axis, p) = static_cast<float>(2 * x - 1);
          input.slopes(axis, axis, p) = 2;
          exact(p) *= static_cast<float>(std::sin(pi * (1 + axis) * x));
        }
      });
}

}  // namespace

Parts::Parts(int features)
    : value("pinn::value", features, points),
      laplacian("pinn::laplacian", features, points),
      slopes("pinn::slopes", 2, features, points) {}

Network::Network(unsigned seed) : exact_("pinn::exact", points), edge_("pinn::edge", points) {
  Kokkos::deep_copy(Kokkos::subview(edge_, std::pair(0, on_edge)), edge_weight / on_edge);
  std::mt19937 random(seed);
  const std::array widths{2, width, width, width, 1};
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const int inputs = widths[i - 1], outputs = widths[i];
    const auto weights = [&] { return Weights("pinn::weights", outputs, inputs + 1); };
    layers.push_back({weights(), weights(), Parts(outputs), Parts(outputs)});
    parameters_.emplace_back(layers.back().weight, layers.back().gradient);
    const auto weight = Kokkos::create_mirror_view(layers.back().weight);
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(inputs)));
    std::generate_n(weight.data(), weight.size(), [&] { return normal(random); });
    Kokkos::deep_copy(layers.back().weight, weight);
  }
}

// The axes are c for the coordinates, o and i for a layer's outputs and inputs, and p for the
// points.
void Network::activate(const Parts& z, const Parts& h) {
  const auto t = tensor<"op">(h.value);
  const auto t1 = 1 - map(Square{}, t);
  const auto steepness = sum<"c">(map(Square{}, tensor<"cop">(z.slopes)));
  tape_.assign(t, map(Tanh{}, tensor<"op">(z.value)));
  tape_.assign(tensor<"cop">(h.slopes), t1 * tensor<"cop">(z.slopes));
  tape_.assign(tensor<"op">(h.laplacian), t1 * (tensor<"op">(z.laplacian) - 2 * t * steepness));
}

void Network::forward(int batch) {
  draw_points(input_, exact_, batch);
  const Parts* h = &input_;
  for (const Layer& layer : layers) {
    const int inputs = h->value.extent_int(0);
    const auto W = tensor<"oi">(Kokkos::subview(layer.weight, Kokkos::ALL, std::pair(0, inputs)));
    const auto b = tensor<"o">(Kokkos::subview(layer.weight, Kokkos::ALL, inputs));
    const Parts& z = layer.sum;
    tape_.assign(tensor<"op">(z.value), sum<"i">(W * tensor<"ip">(h->value)) + b);
    tape_.assign(tensor<"cop">(z.slopes), sum<"i">(W * tensor<"cip">(h->slopes)));
    tape_.assign(tensor<"op">(z.laplacian), sum<"i">(W * tensor<"ip">(h->laplacian)));
    h = &layer.output;
    if (&layer != &layers.back()) activate(z, *h);
  }
}

void Network::backward(int batch) {
  forward(batch);
  const Parts& u = layers.back().sum;
  const auto residual = tensor<"op">(u.laplacian) + 5 * pi * pi * constant(tensor<"p">(exact_));
  const auto at_edge = constant(tensor<"p">(edge_)) * map(Square{}, tensor<"op">(u.value));
  tape_.assign(tensor<"">(loss_), sum<"op">(at_edge + map(Square{}, residual) / points) / 2);
  tape_.gradient(loss_, parameters_);
}

double Network::relative_error() {
  const Kokkos::View<double> missed("pinn::missed"), size("pinn::size");
  const std::pair inside(on_edge, points);
  const auto u = tensor<"p">(Kokkos::subview(layers.back().sum.value, 0, inside));
  const auto exact = tensor<"p">(Kokkos::subview(exact_, inside));
  for (int batch = -1; batch >= -32; --batch) {
    forward(batch);
    tape_.clear();
    engine_.assign(tensor<"">(missed), tensor<"">(missed) + sum<"p">(map(Square{}, u - exact)));
    engine_.assign(tensor<"">(size), tensor<"">(size) + sum<"p">(map(Square{}, exact)));
  }
  return engine_.value(map(Sqrt{}, tensor<"">(missed) / tensor<"">(size)));
}
