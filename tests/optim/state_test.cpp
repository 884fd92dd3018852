// 16-bit weights, masters and AMSGrad.
#include "support/folder.hpp"
#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("optim");

std::vector<double> values_of(const TensorRef<Exec::memory_space>& view) {
  const Array copy(view.shape, ScalarType::fp64);
  cut_shard(Exec{}, Partition::replicated(view.shape), {}, view, copy.ref);
  return copy.values();
}

TEST_CASE("a master takes the steps of fp32 weights, and the weight is its rounding") {
  const Shape shape{70, 600};
  for (const ScalarType type : {ScalarType::bf16, ScalarType::fp16}) {
    for (const bool muon : {true, false}) {
      const Array narrow = Array(shape, type, muon ? Order::row_major : Order::column_major)
                               .set(noise(70, 600, 1).values);
      const Array wide = Array(shape, ScalarType::fp32, narrow.ref.order).set(narrow.values());
      const Array gradient(shape, type);
      Optimizer optimizer;
      const AnyGroup group = muon ? AnyGroup(optimizer.add_group(Muon{}))
                                  : optimizer.add_group(AdamW{.amsgrad = true});
      const Parameter parameter = optimizer.add(group, "narrow", narrow.ref, gradient.ref);
      optimizer.add(group, "wide", wide.ref, gradient.ref);
      CHECK(!optimizer.state(parameter, StateBuffer::master));
      for (unsigned step = 0; step < 3; ++step) {
        gradient.set(noise(70, 600, 2 + step).values);
        optimizer.step();
      }
      CHECK(values_of(*optimizer.state(parameter, StateBuffer::master)) == wide.values());
      CHECK(narrow.values() == Array(shape, type).set(wide.values()).values());
      CHECK(optimizer.state(parameter, StateBuffer::momentum)->type == ScalarType::fp32);
    }
  }
}

TEST_CASE("a write to a 16-bit weight is kept, and so is one to its master") {
  using Values = std::vector<double>;
  const Folder folder;
  const Values fine{1 + 0x1p-12, 2 + 0x1p-12, 3 + 0x1p-12, 4 + 0x1p-12};
  for (const ScalarType type : {ScalarType::bf16, ScalarType::fp16}) {
    const Array weight = Array({2, 2}, type, Order::column_major).set({5, 6, 7, 8});
    const Array gradient = Array({2, 2}).set({1, 2, 3, 4});
    Array master({2, 2});
    Optimizer optimizer;
    const AnyGroup group = type == ScalarType::bf16 ? AnyGroup(optimizer.add_group(Muon{.lr = 0}))
                                                    : optimizer.add_group(AdamW{.lr = 0});
    const Parameter p = optimizer.add(group, "w", weight.ref, gradient.ref);
    const auto master_after_step = [&] {
      optimizer.step();
      const Array copy({2, 2});
      optimizer.export_state(p, StateBuffer::master, copy.ref);
      CHECK(weight.values() == Array({2, 2}, type).set(copy.values()).values());
      return copy.values();
    };
    optimizer.step();
    optimizer.import_state(p, StateBuffer::master, master.set(fine).ref);
    CHECK(master_after_step() == fine);
    weight.set({1, 0, 3, 4});
    CHECK(master_after_step() == Values{fine[0], 0, fine[2], fine[3]});

    weight.set({1, 0, 0, 4});
    optimizer.save(folder.path, {.weights = false});
    weight.set({9, 9, 9, 9});
    optimizer.load(folder.path, {.weights = false});
    CHECK(master_after_step() == Values{fine[0], 0, 0, fine[3]});

    weight.set({0, 0, 0, 4});
    master.ref = optimizer.state(p, StateBuffer::master).value();
    CHECK(master.values() == Values{0, 0, 0, fine[3]});
    optimizer.step();
    master.set(fine);  // through a view from before that step
    weight.set({7, 0, 0, 4});
    CHECK(master_after_step() == Values{7, fine[1], fine[2], fine[3]});
  }
}

TEST_CASE("without masters the state has the weight's type, and NS leaves the momentum alone") {
  const Array weight({2, 2}, ScalarType::bf16), bias({2}, ScalarType::fp16);
  const Array gradient = Array({2, 2}, ScalarType::bf16).set(eye(2).values);
  const Array slope = Array({2}).set({3, -3});
  Optimizer optimizer;
  const auto muon = optimizer.add_group(Muon{.lr = 1, .nesterov = false, .master_weights = false});
  const Parameter w = optimizer.add(muon, "w", weight.ref, gradient.ref);
  const Parameter b = optimizer.add(optimizer.add_group(AdamW{.lr = 1, .master_weights = false}),
                                    "b", bias.ref, slope.ref);
  optimizer.step();
  CHECK(!optimizer.state(w, StateBuffer::master));
  CHECK(optimizer.state(w, StateBuffer::momentum)->type == ScalarType::bf16);
  CHECK(optimizer.state(b, StateBuffer::second_moment)->type == ScalarType::fp16);
  CHECK(values_of(*optimizer.state(w, StateBuffer::momentum)) ==
        (float{BFloat16(0.05F)} * eye(2)).values);
  CHECK(weight.values()[0] == doctest::Approx(-1.108111).epsilon(0.01));
  CHECK(bias.values() == std::vector{-1.0, 1.0});

  optimizer.settings(muon).master_weights = true;
  CHECK_REFUSED("\"w\" has momentum in bf16, but its group now calls for master, momentum",
                optimizer.step());
  optimizer.reset_state(w);
  optimizer.step();
  CHECK(optimizer.state(w, StateBuffer::master));
}

TEST_CASE("fp16 state neither overflows nor vanishes") {
  const Array matrix({2, 2}, ScalarType::fp16), vector({2}, ScalarType::fp16);
  const Array huge = Array({2, 2}).set((2e6 * eye(2)).values), slope = Array({2}).set({1e4, 1e-3});
  Optimizer optimizer;
  const Parameter w =
      optimizer.add(optimizer.add_group(Muon{.master_weights = false}), "w", matrix.ref, huge.ref);
  const Parameter b = optimizer.add(optimizer.add_group(AdamW{.master_weights = false}), "b",
                                    vector.ref, slope.ref);
  optimizer.step();
  CHECK(values_of(*optimizer.state(w, StateBuffer::momentum))[0] == 65504);
  CHECK(values_of(*optimizer.state(b, StateBuffer::second_moment)) ==
        std::vector{65504.0, 0x1p-24});
  slope.set({0, 0});
  optimizer.step();
  CHECK(matrix.values()[0] == doctest::Approx(-2e-3 * 1.108).epsilon(1e-5));
  for (const double value : vector.values()) CHECK(std::abs(value) < 2e-3);
}

TEST_CASE("AMSGrad follows a plain fp64 loop for 100 steps") {
  const Array weight({1}, ScalarType::fp64), gradient({1}, ScalarType::fp64);
  Optimizer optimizer;
  optimizer.add(optimizer.add_group(AdamW{.lr = 0.1, .beta2 = 0.9, .amsgrad = true}), "w",
                weight.ref, gradient.ref);
  double p = 0, m = 0, v = 0, most = 0;
  for (int t = 1; t <= 100; ++t) {
    const double g = std::sin(t) * std::pow(0.95, t);
    gradient.set({g});
    optimizer.step();
    m += 0.1 * (g - m);
    v += 0.1 * (g * g - v);
    most = std::max(most, v);
    const double bias = 1 - std::pow(0.9, t);
    p = 0.999 * p - 0.1 * m / bias / (std::sqrt(most / bias) + 1e-8);
  }
  CHECK(weight.values()[0] == doctest::Approx(p).epsilon(1e-12));
}

TEST_CASE("a skipped first step leaves no master behind") {
  const Array weight({2}, ScalarType::bf16);
  const Array gradient = Array({2}).set({1, std::nan("")});
  Optimizer optimizer;
  const Parameter w = optimizer.add(optimizer.add_group(AdamW{.lr = 1, .weight_decay = 0}), "w",
                                    weight.ref, gradient.ref);
  CHECK(optimizer.step().skipped);
  CHECK(!optimizer.state(w, StateBuffer::master));
  weight.set({5, 5});
  gradient.set({1, 1});
  optimizer.step();
  CHECK(weight.values() == std::vector{4.0, 4.0});
}

}  // namespace
}  // namespace kmuon::test
