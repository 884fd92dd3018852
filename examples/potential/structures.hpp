// Small clusters of two species, with the energies and forces of an embedded-atom model.
#pragma once

#include <kmuon/algebra.hpp>

using Exec = Kokkos::DefaultExecutionSpace;
template <class Data>
using Array = Kokkos::View<Data, Kokkos::LayoutRight>;
/// Each list serves many assignments, so it is checked and sorted once.
using Indices = kmuon::SortedIndices<Exec, Array<int*>>;

inline constexpr int species_count = 2;
inline constexpr int atoms_per_cluster = 27;
inline constexpr double cutoff = 1.8;

/// A pair is an atom and one of its neighbours within the cutoff.
struct Structures {
  Array<double**> positions, forces;             // by atom
  Array<double*> energies;                       // by cluster
  Indices species, cluster;                      // of each atom
  Indices center, neighbour, neighbour_species;  // of each pair
  kmuon::Index pairs;
};

Structures make_structures(int clusters, unsigned seed);

template <class T>
Array<T*> on_device(const std::vector<T>& values) {
  const Array<T*> array("potential::array", values.size());
  Kokkos::deep_copy(array, Kokkos::View<const T*, Kokkos::HostSpace>(values.data(), values.size()));
  return array;
}

/// Falls smoothly from 1 to 0 at the cutoff.
struct Envelope {
  template <class Number>
  KOKKOS_FUNCTION Number operator()(const Number& r) const {
    const Number rest = 1 - r * r * (1 / (cutoff * cutoff));
    return rest * rest;
  }
};
