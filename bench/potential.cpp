// usage: kmuon_potential SECONDS
// Prints, as JSON, one batch of examples/potential: its inputs, the loss, the gradients, and the
// milliseconds that those take. potential.py holds them against PyTorch's.
#include "../examples/potential/potential.hpp"

#include <chrono>
#include <iostream>

#include <nlohmann/json.hpp>

namespace {

template <class View>
nlohmann::json as_json(const View& view) {
  const auto own = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace{}, view);
  std::vector<std::size_t> shape(View::rank);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = view.extent(axis);
  return {{"shape", shape}, {"values", std::vector(own.data(), own.data() + own.size())}};
}

nlohmann::json as_json(const Indices& indices) {
  const kmuon::detail::Labeled list = indices.labeled('p');
  return as_json(Array<const int*>(static_cast<const int*>(list.data), list.size()));
}

}  // namespace

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos;
  const std::chrono::duration<double> least(argc > 1 ? std::stod(argv[1]) : 0);
  constexpr int clusters = 32;
  const Structures s = make_structures(clusters, 1);
  Potential potential(clusters);
  potential.backward(s);
  Kokkos::fence();
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double, std::milli> took{};
  int calls = 0;
  for (; calls == 0 || took < least; took = std::chrono::steady_clock::now() - start, ++calls) {
    potential.backward(s);
    Kokkos::fence();
  }

  nlohmann::json weights{
      {"embedding", {as_json(potential.embedding), as_json(potential.embedding_gradient)}},
      {"readout", {as_json(potential.readout), as_json(potential.readout_gradient)}}};
  for (std::size_t i = 0; i < potential.layers.size(); ++i) {
    const Layer& layer = potential.layers[i];
    weights["weight" + std::to_string(i)] = {as_json(layer.weight), as_json(layer.weight_gradient)};
    weights["bias" + std::to_string(i)] = {as_json(layer.bias), as_json(layer.bias_gradient)};
  }
  const nlohmann::json inputs{
      {"positions", as_json(s.positions)}, {"forces", as_json(s.forces)},
      {"energies", as_json(s.energies)},   {"species", as_json(s.species)},
      {"cluster", as_json(s.cluster)},     {"center", as_json(s.center)},
      {"neighbour", as_json(s.neighbour)}, {"radii", as_json(potential.radii)}};
  std::cout << nlohmann::json{{"inputs", inputs},
                              {"weights", weights},
                              {"loss", as_json(potential.loss)},
                              {"ms", took.count() / calls},
                              {"threads", Exec{}.concurrency()}}
            << '\n';
}
