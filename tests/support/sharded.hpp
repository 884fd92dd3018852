// A small model with every fold and split, on any partition.
#pragma once

#include "ranks.hpp"

namespace kmuon::test {

struct Specimen {
  std::string name;
  Shape shape;
  MatrixForm form{};
  bool muon = true;
  Index gradient_every = 1;  // steps; 0 for never
};

inline const std::vector<Specimen> specimens{
    {"wide", {60, 150}},
    {"wide too", {60, 150}, {}, true, 2},
    {"wide as well", {60, 150}},
    {"tall", {180, 50}},
    {"square", {60, 60}},
    {"tiny", {2, 3}},
    {"frozen", {6, 6}, {}, true, 0},
    {"empty", {0, 6}},
    {"qkv", {120, 20}, {.split_sizes = {60, 40, 20}}},
    {"gpt qkv", {20, 120}, {.transposed = true, .split = 3}},
    {"conv", {12, 5, 3, 3}, {.fold = Fold::flatten}},
    {"split conv", {12, 4, 6}, {.fold = Fold::flatten, .transposed = true, .split_sizes = {7, 17}}},
    {"experts", {6, 18, 24}, {.fold = Fold::stack, .split = 2}},
    {"grouped qkv", {48, 20}, {.split_sizes = {6, 3, 3}, .split_repeats = 4}},
    {"gpt grouped", {18, 60}, {.transposed = true, .split = 3, .split_repeats = 4}},
    {"modes",
     {6, 3, 2, 12},
     {.split = 2, .output_axes = {3, 1}, .input_axes = {0}, .split_repeats = 3}},
    {"bias", {60}, {}, false},
    {"embedding", {30, 12}, {}, false, 2},
};

inline const std::vector<std::string> layouts{"replicated",  "rows",        "cols",
                                              "padded rows", "padded cols", "units",
                                              "last units",  "flat",        "flat buffer"};

inline Partition partition_of(const std::string& layout, std::size_t specimen, int world) {
  const Shape& shape = specimens[specimen].shape;
  const Padding padding = layout.starts_with("padded") ? Padding::zeros : Padding::none;
  if (layout.ends_with("rows")) return Partition::rows(shape, padding);
  if (layout.ends_with("cols")) return Partition::cols(shape, padding);
  if (layout == "flat") return Partition::flat(shape);
  if (layout == "replicated") return Partition::replicated(shape);
  if (layout.ends_with("units")) {
    const Along axis = layout == "units" ? Along::first_axis : Along::last_axis;
    const Index size = shape[axis == Along::first_axis ? 0 : shape.rank() - 1];
    Index count = world == 4 ? 2 : 2 * world;  // four ranks hold replicas
    if (size % count != 0) count = size % world == 0 ? world : 1;
    return Partition::units(shape, count, axis);
  }
  Index offset = 0;
  Index total = 0;
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    if (i == specimen) offset = total;
    total += specimens[i].shape.size() + 3;
  }
  return Partition::flat_buffer(shape, offset, total);
}

struct Setup {
  std::string layout = "replicated";
  Distribution distribution{};
  Muon muon{.lr = 0.1};
  AdamW adamw{.lr = 0.1};
  ScalarType type = ScalarType::fp32;
  Order order = Order::row_major;
};

struct ShardedModel {
  Setup setup;
  Place place;
  Optimizer<Exec> optimizer;
  Group<Muon> muon{};
  Group<AdamW> adamw{};
  std::vector<Array> weights{};
  std::vector<Parameter> parameters{};

  ShardedModel(const Communicator& comm, Setup how, const std::optional<Communicator>& within = {})
      : setup(std::move(how)), place(within.value_or(comm).place()), optimizer(Exec{}, comm) {
    optimizer.distribution() = setup.distribution;
    muon = within ? optimizer.add_group(setup.muon, *within) : optimizer.add_group(setup.muon);
    adamw = within ? optimizer.add_group(setup.adamw, *within) : optimizer.add_group(setup.adamw);
    for (std::size_t i = 0; i < specimens.size(); ++i) {
      const Specimen& specimen = specimens[i];
      weights.push_back(drawn(i, 0));
      parameters.push_back(optimizer.add(specimen.muon ? AnyGroup(muon) : adamw, specimen.name,
                                         weights[i].ref, partition(i), specimen.form));
    }
  }

  [[nodiscard]] Partition partition(std::size_t i) const {
    return partition_of(setup.layout, i, place.world);
  }

  [[nodiscard]] Array drawn(std::size_t i, Index seed) const {
    const Array whole(specimens[i].shape, setup.type, setup.order);
    return whole.set(noise(1, whole.value_count(), 100 * seed + i).values)
        .shard(partition(i), place);
  }

  StepReport step() {
    std::vector<Array> gradients;
    for (std::size_t i = 0; i < specimens.size(); ++i) {
      const Index every = specimens[i].gradient_every;
      optimizer.clear_gradient(parameters[i]);
      if (every == 0 || (optimizer.steps() + 1) % every != 0) continue;
      optimizer.set_gradient(parameters[i],
                             gradients.emplace_back(drawn(i, optimizer.steps() + 1)).ref);
    }
    const StepReport report = optimizer.step();
    Kokkos::fence();
    return report;
  }

  ShardedModel& run(int steps) {
    for (int i = 0; i < steps; ++i) step();
    return *this;
  }

  /// Padding included.
  void check_against(const ShardedModel& alone, double tolerance) const {
    for (std::size_t i = 0; i < specimens.size(); ++i) {
      INFO(specimens[i].name, " as ", setup.layout, " by ", name_of(setup.distribution.strategy));
      CHECK(error(weights[i], alone.weights[i].shard(partition(i), place)) <= tolerance);
    }
  }
};

/// Zero where the engines promise the same bits, and otherwise rounding.
inline double exactly() { return has_cpu_engine() ? 0 : 1e-2; }

}  // namespace kmuon::test
