#include "workloads.hpp"

#include <algorithm>
#include <array>
#include <sstream>

namespace kmuon::bench {

std::string large_shapes(Index most) {
  return detail::concat(std::clamp<Index>(most, 1, 216), "x2048x7168");
}

std::vector<std::pair<std::string, std::string>> standard_workloads() {
  std::vector<std::pair<std::string, std::string>> all{
      {"gpt2", "12x2304x768+12x768x768+12x3072x768+12x768x3072"},
      {"smollm2", "60x576x576+60x192x576+60x1536x576+30x576x1536"},
      {"square", "1x2048x2048"},
      {"skinny", "4x256x8192"},
      {"pinn", "8x128x128"},
      {"small", "512x32x96"},
      {"odd", "5x1001x333+3x517x2050+3x777x779"},
      {"odd-small", "101x50x50+101x27x100"}};
  if (!detail::runs_on_host<Exec>) {
    // Weights, gradients and momenta may take three quarters of the memory.
    const Index fitting = detail::available_memory() / 4 / (Index{2048} * 7168 * 4);
    all.emplace_back("large", large_shapes(fitting));
  }
  return all;
}

std::string shapes_of(const std::string& text) {
  for (const auto& [name, shapes] : standard_workloads()) {
    if (name == text) return shapes;
  }
  return text;
}

std::vector<Matrices> parse_shapes(const std::string& text) {
  std::vector<Matrices> shapes;
  std::istringstream in(text + "+");
  while (in.peek() != EOF) {
    Matrices m{};
    std::array<char, 3> marks{};
    in >> m.count >> marks[0] >> m.rows >> marks[1] >> m.cols >> marks[2];
    detail::require(marks == std::array{'x', 'x', '+'} && m.count > 0 && m.rows > 0 && m.cols > 0,
                    detail::Quoted{text}, " is not a list of shapes like 12x768x3072+4x64x64");
    shapes.push_back(m);
  }
  return shapes;
}

// U·diag(1/k)·V with random U and V, so that singular values fall about like 1/k.
Stack<float> gradients_of(const Matrices& m) {
  const Index side = std::min(m.rows, m.cols);
  const Kokkos::View<float*> spectrum("kmuon::bench::spectrum", side);
  const auto on_host = Kokkos::create_mirror_view(spectrum);
  for (Index k = 0; k < side; ++k) on_host(k) = 1 / static_cast<float>(k + 1);
  Kokkos::deep_copy(spectrum, on_host);

  Engine<Exec> engine;
  const Stack<float> gradients("kmuon::bench::gradients", m.count, m.rows, m.cols);
  for (Index i = 0; i < m.count; ++i) {
    const Stack<float> u = noise<float>(1, m.rows, side, i);
    const Stack<float> v = noise<float>(1, side, m.cols, i + 1);
    engine.assign(general(v), diagonal(spectrum) * general(v));
    engine.assign(general(gradients)[i], general(u) * general(v));
    Kokkos::fence();
  }
  return gradients;
}

}  // namespace kmuon::bench
