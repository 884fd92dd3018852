// The matrices that benchmarks step over.
#pragma once

#include <Kokkos_Random.hpp>
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <kmuon/kernels/hardware.hpp>
#include <kmuon/kmuon.hpp>

namespace kmuon::bench {

using Exec = Kokkos::DefaultExecutionSpace;

template <class T>
using Stack = Kokkos::View<T***, Kokkos::LayoutRight>;

/// Uniform in [-1, 1].
template <class T>
Stack<T> noise(Index count, Index rows, Index cols, Index seed = 0) {
  const Stack<T> values("kmuon::bench::noise", count, rows, cols);
  const Kokkos::Random_XorShift64_Pool<Exec> pool(1 + seed + rows + 3 * cols);
  Kokkos::parallel_for(
      "kmuon::bench::noise", count * rows, KOKKOS_LAMBDA(Index row) {
        auto random = pool.get_state();
        for (Index j = 0; j < cols; ++j) values.data()[row * cols + j] = T(random.frand(-1, 1));
        pool.free_state(random);
      });
  return values;
}

struct Matrices {
  Index count;
  Index rows;
  Index cols;
};

/// Those of the workload `large`, with at most so many matrices.
std::string large_shapes(Index most = INT64_MAX);
/// Names, and their shapes.
std::vector<std::pair<std::string, std::string>> standard_workloads();
/// A standard workload's shapes, or else the text itself.
std::string shapes_of(const std::string& text);
/// COUNTxROWSxCOLS, several of them joined by +.
std::vector<Matrices> parse_shapes(const std::string& text);

Stack<float> gradients_of(const Matrices& m);

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace kmuon::bench
