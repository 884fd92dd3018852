// What a simulation code assigns. A case named "beside/NAME" is what the case NAME is held against.
#include <memory>
#include <random>

#include <kmuon/algebra.hpp>

#include "cases.hpp"

namespace kmuon::bench {
namespace {

using namespace axes;
using Work = std::function<void()>;
using Matrices = Kokkos::View<float**, Kokkos::LayoutRight>;

template <class Assign>
Work with_engine(const Assign& assign) {
  return [assign, engine = std::make_shared<Engine<>>()] { assign(*engine); };
}

Work formula_factor(bool is_apart) {
  return with_engine([is_apart, dx = filled<float**>(4096, 256), dy = filled<float**>(4096, 256),
                      h = filled<float**>(4096, 256), dz = filled<float**>(4096, 256),
                      w = filled<float**>(256, 256)](const auto& engine) {
    const auto dY = tensor<"bo">(dy), H = tensor<"bo">(h), dZ = tensor<"bo">(dz);
    if (!is_apart)
      return engine.assign(tensor<"bi">(dx), sum<"o">(dY * (1 - H * H) * tensor<"oi">(w)));
    engine.assign(dZ, dY * (1 - H * H));
    engine.assign(tensor<"bi">(dx), sum<"o">(dZ * tensor<"oi">(w)));
  });
}

Work layer(int species) {
  constexpr int rows = 16384, width = 128;
  const auto sorted = std::make_shared<SortedIndices<Kokkos::DefaultExecutionSpace, List>>(
      Kokkos::DefaultExecutionSpace{}, random_list(rows, species), species);
  return with_engine([=, x = filled<float**>(rows, width), y = filled<float**>(rows, width),
                      w = filled<float***>(species, width, width)](const auto& engine) {
    const auto X = tensor<"ai">(x);
    if (species == 1)
      return engine.assign(
          tensor<"ao">(y),
          sum<"i">(X * tensor<"oi">(Kokkos::subview(w, 0, Kokkos::ALL, Kokkos::ALL))));
    engine.assign(tensor<"ao">(y),
                  sum<"i">(X * gather<"s">(tensor<"soi">(w), tensor<"a">(*sorted))));
  });
}

template <class Assign>
Case on_pairs(const std::string& name, const Assign& assign) {
  return {name, [assign] {
            const Pairs pairs;
            using Sorted = SortedIndices<Kokkos::DefaultExecutionSpace, List>;
            const Kokkos::DefaultExecutionSpace exec;
            return with_engine([=, i = std::make_shared<Sorted>(exec, pairs.center, Pairs::atoms),
                                j = std::make_shared<Sorted>(exec, pairs.neighbour, Pairs::atoms)](
                                   const auto& engine) {
              assign(engine, pairs, tensor<"p">(*i), tensor<"p">(*j));
            });
          }};
}

// The network of examples/burgers, with its backward pass by hand or by a tape.
class Perceptron {
 public:
  void by_tape() {
    forward(tape_);
    tape_.assign(tensor<"">(loss_),
                 sum<"ob">(map(Square{}, tensor<"ob">(layers_.back().sum))) / (2 * batch));
    tape_.gradient(loss_, sources_);
  }

  void by_hand() {
    forward(engine_);
    for (std::size_t i = layers_.size(); i-- > 0;) {
      const auto delta = tensor<"ob">(i + 1 == layers_.size() ? layers_[i].sum : layers_[i].delta);
      const auto input = tensor<"ib">(i == 0 ? inputs_ : layers_[i - 1].output);
      engine_.assign(tensor<"oi">(layers_[i].weight_gradient), sum<"b">(delta * input / batch));
      engine_.assign(tensor<"o">(layers_[i].bias_gradient), sum<"b">(delta) / batch);
      if (i == 0) break;
      engine_.assign(tensor<"ib">(layers_[i - 1].delta),
                     map(Slope{}, tensor<"ib">(layers_[i - 1].sum)) *
                         sum<"o">(tensor<"oi">(layers_[i].weight) * delta));
    }
  }

  struct Activation {
    template <class T>
    KOKKOS_FUNCTION T operator()(const T& x) const {
      return x * (1 + x / Sqrt{}(1 + x * x)) / 2;
    }
  };
  struct Slope {
    KOKKOS_FUNCTION float operator()(float x) const {
      const float r = 1 / std::sqrt(1 + x * x);
      return (1 + x * r * (1 + r * r)) / 2;
    }
  };

  Perceptron() {
    for (const auto& [inputs, outputs] :
         {std::pair(points + 1, 128), {128, 128}, {128, 128}, {128, points}}) {
      layers_.push_back({filled<float**>(outputs, inputs), filled<float**>(outputs, inputs),
                         filled<float*>(outputs), filled<float*>(outputs),
                         filled<float**>(outputs, batch), filled<float**>(outputs, batch),
                         filled<float**>(outputs, batch)});
      sources_.emplace_back(layers_.back().weight, layers_.back().weight_gradient);
      sources_.emplace_back(layers_.back().bias, layers_.back().bias_gradient);
    }
  }

 private:
  static constexpr int batch = 128, points = 64;

  struct Layer {
    Matrices weight, weight_gradient;
    Kokkos::View<float*, Kokkos::LayoutRight> bias, bias_gradient;
    Matrices sum, output, delta;
  };

  template <class AnyEngine>
  void forward(const AnyEngine& engine) {
    auto input = tensor<"ib">(inputs_);
    for (const Layer& layer : layers_) {
      const auto affine = sum<"i">(tensor<"oi">(layer.weight) * input) + tensor<"o">(layer.bias);
      if (&layer == &layers_.back())
        return engine.assign(tensor<"ob">(layer.sum), affine - constant(tensor<"ob">(truth_)));
      engine.assign(tensor<"ob">(layer.sum), affine);
      input = tensor<"ib">(layer.output);
      engine.assign(input, map(Activation{}, tensor<"ib">(layer.sum)));
    }
  }

  Engine<> engine_;
  Tape<Engine<>> tape_{engine_};
  Matrices inputs_ = filled<float**>(points + 1, batch), truth_ = filled<float**>(points, batch);
  Kokkos::View<float> loss_{"kmuon::bench::loss"};
  std::vector<Layer> layers_;
  std::vector<GradientBy> sources_;
};

Work perceptron(void (Perceptron::*pass)()) {
  return [pass, network = std::make_shared<Perceptron>()] { (*network.*pass)(); };
}

}  // namespace

List random_list(int count, int extent, unsigned seed) {
  const List list("kmuon::bench::list", count);
  const auto on_host = Kokkos::create_mirror_view(list);
  std::mt19937 random(seed);
  for (int i = 0; i < count; ++i) on_host(i) = static_cast<int>(random() % extent);
  Kokkos::deep_copy(list, on_host);
  return list;
}

std::vector<Case> simulation_cases() {
  return {
      {"a factor that is a formula", [] { return formula_factor(false); }},
      {"beside/a factor that is a formula/two assignments", [] { return formula_factor(true); }},
      {"eight species", [] { return layer(8); }},
      {"beside/eight species/one plain layer", [] { return layer(1); }},
      {"burgers through a tape", [] { return perceptron(&Perceptron::by_tape); }},
      {"beside/burgers through a tape/a backward pass by hand",
       [] { return perceptron(&Perceptron::by_hand); }},
      on_pairs("sum over x",
               [](auto& engine, auto& p, auto, auto) {
                 engine.assign(tensor<"p">(p.lengths),
                               sum<"x">(map(Square{}, tensor<"px">(p.offsets))));
               }),
      on_pairs("sum over neighbours",
               [](auto& engine, auto& p, auto, auto) {
                 engine.assign(tensor<"ax">(p.positions),
                               sum<"n">(tensor<"an">(p.lengths_by_atom()) *
                                        tensor<"anx">(p.offsets_by_atom())));
               }),
      on_pairs("gather",
               [](auto& engine, auto& p, auto i, auto j) {
                 const auto R = tensor<"ax">(p.positions);
                 engine.assign(tensor<"px">(p.offsets), gather<"a">(R, j) - gather<"a">(R, i));
               }),
      on_pairs("scatter",
               [](auto& engine, auto& p, auto, auto j) {
                 engine.assign(tensor<"ax">(p.positions),
                               scatter_sum<"a">(tensor<"px">(p.offsets), j));
               }),
      on_pairs("scatter, with its sort", [](auto& engine, auto& p, auto, auto) {
        engine.assign(tensor<"ax">(p.positions),
                      scatter_sum<"a">(tensor<"px">(p.offsets), tensor<"p">(p.neighbour)));
      })};
}

}  // namespace kmuon::bench
