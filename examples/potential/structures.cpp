#include "structures.hpp"

#include <random>

namespace {

using namespace kmuon::axes;

// Neighbours repel, and each atom is bound by the root of the density that they give it.
void label(const Structures& s) {
  const auto atoms = s.positions.extent(0);
  const Array<double**> offsets("potential::offsets", s.pairs, 3);
  const Array<double*> distances("potential::distances", s.pairs),
      densities("potential::densities", atoms), energies("potential::energies", atoms),
      sizes = on_device<double>({0.9, 1.1});
  const Array<double> total("potential::total");
  const auto R = tensor<"ax">(s.positions), F = tensor<"ax">(s.forces);
  const auto d = tensor<"px">(offsets);
  const auto r = tensor<"p">(distances);
  const auto density = tensor<"a">(densities), e = tensor<"a">(energies);
  const auto I = tensor<"p">(s.center), J = tensor<"p">(s.neighbour);
  const auto size = constant(gather<"s">(tensor<"s">(sizes), tensor<"p">(s.neighbour_species)));
  const auto overlap = map(Exp{}, 2 * (size - r));

  const kmuon::Engine engine;
  const kmuon::Tape tape(engine);
  tape.assign(d, gather<"a">(R, J) - gather<"a">(R, I));
  tape.assign(r, map(Sqrt{}, sum<"x">(map(Square{}, d))));
  tape.assign(density, scatter_sum<"a">(map(Envelope{}, r) * overlap, I));
  tape.assign(e, scatter_sum<"a">(map(Envelope{}, r) * map(Square{}, overlap), I) / 4 -
                     map(Sqrt{}, density));
  tape.assign(tensor<"">(total), sum<"a">(e));
  tape.gradient(total, {{R, F}});
  engine.assign(F, -F);
  engine.assign(tensor<"c">(s.energies), scatter_sum<"c">(e, tensor<"a">(s.cluster)));
}

}  // namespace

Structures make_structures(int clusters, unsigned seed) {
  const int atoms = clusters * atoms_per_cluster;
  const Array<double**> positions("potential::positions", atoms, 3);
  const auto at = Kokkos::create_mirror_view(positions);
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> shake(-0.2, 0.2);
  std::vector<int> species, cluster, center, neighbour, neighbour_species;
  for (int a = 0; a < atoms; ++a) {
    const std::array site{a % 3, a / 3 % 3, a / 9 % 3};
    for (int x = 0; x < 3; ++x) at(a, x) = site.at(x) + shake(random);
    species.push_back(static_cast<int>(random() % species_count));
    cluster.push_back(a / atoms_per_cluster);
  }
  for (int i = 0; i < atoms; ++i) {
    for (int j = cluster[i] * atoms_per_cluster; j < atoms && cluster[j] == cluster[i]; ++j) {
      if (j == i ||
          std::hypot(at(i, 0) - at(j, 0), at(i, 1) - at(j, 1), at(i, 2) - at(j, 2)) >= cutoff)
        continue;
      center.push_back(i);
      neighbour.push_back(j);
      neighbour_species.push_back(species[j]);
    }
  }
  Kokkos::deep_copy(positions, at);
  const auto sorted = [](const std::vector<int>& list, int extent) {
    return Indices({}, on_device(list), extent);
  };
  Structures made{positions,
                  Array<double**>("potential::forces", atoms, 3),
                  Array<double*>("potential::energies", clusters),
                  sorted(species, species_count),
                  sorted(cluster, clusters),
                  sorted(center, atoms),
                  sorted(neighbour, atoms),
                  sorted(neighbour_species, species_count),
                  std::ssize(center)};
  label(made);
  return made;
}
