// On a CPU, this file is compiled with -O3 -march=native.
#include "cases.hpp"

namespace kmuon::bench {
namespace {

using Stack = Kokkos::View<float***, Kokkos::LayoutRight>;

void multiply(const Stack& a, const Stack& b, const Stack& c) {
  const int side = a.extent_int(1);
  Kokkos::parallel_for(
      "kmuon::bench::plain_products", a.extent(0), KOKKOS_LAMBDA(int m) {
        for (int i = 0; i < side; ++i) {
          for (int j = 0; j < side; ++j) {
            float sum = 0;
            for (int k = 0; k < side; ++k) sum += a(m, i, k) * b(m, k, j);
            c(m, i, j) = sum;
          }
        }
      });
}

void sum_over_x(const Pairs& pairs) {
  const auto d = pairs.offsets;
  const auto lengths = pairs.lengths;
  Kokkos::parallel_for(
      "kmuon::bench::sum_over_x", Pairs::count, KOKKOS_LAMBDA(int p) {
        double sum = 0;
        for (int x = 0; x < 3; ++x) sum += d(p, x) * d(p, x);
        lengths(p) = sum;
      });
}

void sum_over_neighbours(const Pairs& pairs) {
  const auto d = pairs.offsets_by_atom();
  const auto w = pairs.lengths_by_atom();
  const auto sums = pairs.positions;
  Kokkos::parallel_for(
      "kmuon::bench::sum_over_neighbours", Pairs::atoms, KOKKOS_LAMBDA(int a) {
        for (int x = 0; x < 3; ++x) {
          double sum = 0;
          for (int n = 0; n < w.extent_int(1); ++n) sum += w(a, n) * d(a, n, x);
          sums(a, x) = sum;
        }
      });
}

void gather_pairs(const Pairs& pairs) {
  const auto r = pairs.positions, d = pairs.offsets;
  const List i = pairs.center, j = pairs.neighbour;
  Kokkos::parallel_for(
      "kmuon::bench::gather", Pairs::count, KOKKOS_LAMBDA(int p) {
        for (int x = 0; x < 3; ++x) d(p, x) = r(j(p), x) - r(i(p), x);
      });
}

void scatter_pairs(const Pairs& pairs) {
  const auto sums = pairs.positions, d = pairs.offsets;
  const List j = pairs.neighbour;
  Kokkos::deep_copy(sums, 0);
  Kokkos::parallel_for(
      "kmuon::bench::scatter", Pairs::count, KOKKOS_LAMBDA(int p) {
        for (int x = 0; x < 3; ++x) Kokkos::atomic_add(&sums(j(p), x), d(p, x));
      });
}

}  // namespace

void fill(float* data, std::size_t count) {
  Kokkos::parallel_for(
      "kmuon::bench::fill", count, KOKKOS_LAMBDA(std::size_t i) {
        data[i] = static_cast<float>(i * 7919 % 1009) / 5045 - 0.1F;
      });
}

std::vector<Case> plain_cases() {
  std::vector<Case> cases;
  for (const int side : {3, 8, 16}) {
    cases.push_back({"beside/tiny/" + std::to_string(side) + "/a plain loop",
                     [side]() -> std::function<void()> {
                       const auto stack = [side] {
                         return filled<float***>(tiny_batch, side, side);
                       };
                       return [a = stack(), b = stack(), c = stack()] { multiply(a, b, c); };
                     }});
  }
  for (const auto& [name, loop] : {std::pair("sum over x", &sum_over_x),
                                   {"sum over neighbours", sum_over_neighbours},
                                   {"gather", gather_pairs},
                                   {"scatter", scatter_pairs},
                                   {"scatter, with its sort", scatter_pairs}}) {
    cases.push_back(
        {std::string("beside/") + name + "/a plain loop", [run = loop]() -> std::function<void()> {
           return [run, pairs = Pairs()] { run(pairs); };
         }});
  }
  cases.push_back({"copy",
                   []() -> std::function<void()> {
                     const auto square = [] { return filled<float**>(large_side, large_side); };
                     return [a = square(), b = square()] { Kokkos::deep_copy(a, b); };
                   },
                   2 * large_bytes});
  return cases;
}

}  // namespace kmuon::bench
