#include "potential.hpp"

#include <algorithm>
#include <random>

namespace {

using namespace kmuon::axes;

constexpr int radial_functions = 16;
constexpr int width = 32;
constexpr double sharpness = 20;  // of the radial functions

template <class View>
void randomize(const View& view, double deviation, std::mt19937& random) {
  const auto on_host = Kokkos::create_mirror_view(view);
  std::normal_distribution normal(0.0, deviation);
  std::generate_n(on_host.data(), on_host.size(), [&] { return normal(random); });
  Kokkos::deep_copy(view, on_host);
}

}  // namespace

Potential::Potential(int clusters) {
  const int atoms = clusters * atoms_per_cluster, most_pairs = atoms * (atoms_per_cluster - 1);
  const auto table = [](int rows, int cols) {
    return Array<double**>("potential::table", rows, cols);
  };
  const auto list = [](int count) { return Array<double*>("potential::list", count); };
  std::mt19937 random(0);
  for (const int inputs : {radial_functions, width}) {
    const auto matrices = [=] {
      return Array<double***>("potential::weight", species_count, width, inputs);
    };
    layers.push_back({matrices(), matrices(), table(species_count, width),
                      table(species_count, width), table(atoms, width)});
    randomize(layers.back().weight, 1 / std::sqrt(inputs), random);
  }
  embedding = table(species_count, radial_functions);
  embedding_gradient = table(species_count, radial_functions);
  readout = table(species_count, width);
  readout_gradient = table(species_count, width);
  randomize(embedding, 1, random);
  randomize(readout, 1 / std::sqrt(width), random);
  std::vector<double> peaks(radial_functions);
  for (int k = 0; k < radial_functions; ++k) peaks[k] = 0.5 + (cutoff - 0.5) * k / radial_functions;
  radii = on_device(peaks);

  offsets_ = table(most_pairs, 3);
  radial_ = table(most_pairs, radial_functions);
  density_ = table(atoms, radial_functions);
  slopes_ = table(atoms, 3);
  distances_ = list(most_pairs);
  envelopes_ = list(most_pairs);
  atom_energies_ = list(atoms);
  energies_ = list(clusters);
}

// The axes are a for the atoms, p for the pairs, c for the clusters, s for the species, x for the
// coordinates, and i and o for a layer's inputs and outputs.
void Potential::energy(const Structures& s) {
  const std::pair<kmuon::Index, kmuon::Index> pairs(0, s.pairs);
  const auto R = tensor<"ax">(s.positions);
  const auto d = tensor<"px">(Kokkos::subview(offsets_, pairs, Kokkos::ALL));
  const auto r = tensor<"p">(Kokkos::subview(distances_, pairs));
  const auto envelope = tensor<"p">(Kokkos::subview(envelopes_, pairs));
  const auto radial = tensor<"pi">(Kokkos::subview(radial_, pairs, Kokkos::ALL));
  const auto I = tensor<"p">(s.center), J = tensor<"p">(s.neighbour);
  const auto species = tensor<"a">(s.species);
  const auto& tape = by_positions_;

  tape.assign(d, gather<"a">(R, J) - gather<"a">(R, I));
  tape.assign(r, map(Sqrt{}, sum<"x">(map(Square{}, d))));
  tape.assign(envelope, map(Envelope{}, r));
  tape.assign(radial, map(Exp{}, -sharpness * map(Square{}, r - constant(tensor<"i">(radii)))));
  const auto colour = gather<"s">(tensor<"si">(embedding), tensor<"p">(s.neighbour_species));
  auto X = tensor<"ai">(density_);
  tape.assign(X, scatter_sum<"a">(envelope * radial * colour, I));
  for (const Layer& layer : layers) {
    const auto W = gather<"s">(tensor<"soi">(layer.weight), species);
    const auto b = gather<"s">(tensor<"so">(layer.bias), species);
    tape.assign(tensor<"ao">(layer.output), map(Tanh{}, sum<"i">(X * W) + b));
    X = tensor<"ai">(layer.output);
  }
  const auto e = tensor<"a">(atom_energies_);
  tape.assign(e, sum<"i">(X * gather<"s">(tensor<"si">(readout), species)));
  tape.assign(tensor<"c">(energies_), scatter_sum<"c">(e, tensor<"a">(s.cluster)));
  tape.assign(tensor<"">(total_), sum<"a">(e));
}

void Potential::forward(const Structures& s) {
  energy(s);
  by_positions_.gradient(total_, {{s.positions, slopes_}});
  const auto energy_miss =
      (tensor<"c">(energies_) - constant(tensor<"c">(s.energies))) / atoms_per_cluster;
  const auto force_miss = tensor<"ax">(slopes_) + constant(tensor<"ax">(s.forces));
  by_weights_.assign(tensor<"">(energy_loss_),
                     sum<"c">(map(Square{}, energy_miss)) / energies_.size());
  by_weights_.assign(tensor<"">(force_loss_),
                     sum<"ax">(map(Square{}, force_miss)) / slopes_.size());
}

void Potential::backward(const Structures& s) {
  forward(s);
  by_weights_.assign(tensor<"">(loss), tensor<"">(energy_loss_) + tensor<"">(force_loss_));
  std::vector<kmuon::GradientBy> weights{{embedding, embedding_gradient},
                                         {readout, readout_gradient}};
  for (const Layer& layer : layers) {
    weights.emplace_back(layer.weight, layer.weight_gradient);
    weights.emplace_back(layer.bias, layer.bias_gradient);
  }
  by_weights_.gradient(loss, weights);
}

std::pair<double, double> Potential::errors(const Structures& s) {
  forward(s);
  by_weights_.clear();
  return {std::sqrt(engine_.value(tensor<"">(energy_loss_))),
          std::sqrt(engine_.value(tensor<"">(force_loss_)))};
}
