#pragma once

#include <functional>
#include <string>
#include <vector>

#include <Kokkos_Core.hpp>

namespace kmuon::bench {

struct Case {
  std::string name;
  /// Allocates the tensors, and returns what is to be timed.
  std::function<std::function<void()>()> prepare;
  double bytes = 0;  // that it must read and write, if it is bound by memory
};

/// Twenty assignments, in one file whose time to compile is measured too.
std::vector<Case> algebra_cases();
std::vector<Case> simulation_cases();
/// The plain Kokkos loops that they are held against.
std::vector<Case> plain_cases();

inline constexpr int tiny_batch = 20000;
inline constexpr int large_side = 8192;  // of a square that is larger than any cache
inline constexpr double large_bytes = 4.0 * large_side * large_side;

/// With numbers between −0.1 and 0.1.
void fill(float* data, std::size_t count);

template <class Data, class... Extents>
Kokkos::View<Data, Kokkos::LayoutRight> filled(Extents... extents) {
  Kokkos::View<Data, Kokkos::LayoutRight> view("kmuon::bench::tensor", extents...);
  fill(view.data(), view.size());
  return view;
}

using List = Kokkos::View<int*, Kokkos::LayoutRight>;
List random_list(int count, int extent, unsigned seed = 0);

/// A neighbour list, in no order.
struct Pairs {
  static constexpr int atoms = 16384, per_atom = 16, count = atoms * per_atom;
  template <class Data>
  using Array = Kokkos::View<Data, Kokkos::LayoutRight>;

  List center = random_list(count, atoms, 1), neighbour = random_list(count, atoms, 2);
  Array<double**> positions{"kmuon::bench::positions", atoms, 3},
      offsets{"kmuon::bench::offsets", count, 3};
  Array<double*> lengths{"kmuon::bench::lengths", count};

  [[nodiscard]] auto lengths_by_atom() const {
    return Array<double**>(lengths.data(), atoms, per_atom);
  }
  [[nodiscard]] auto offsets_by_atom() const {
    return Array<double***>(offsets.data(), atoms, per_atom, 3);
  }
};

}  // namespace kmuon::bench
