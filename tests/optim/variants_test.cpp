#include "support/variants.hpp"
#include "support/events.hpp"
#include "support/folder.hpp"
#include "support/gpu_executor.hpp"
#include "support/sharded.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("optim");

Dense plain_normuon(const Dense& o, std::vector<double>& v) {
  for (Index i = 0; i < o.rows; ++i)
    v[i] = 0.95 * v[i] + 0.05 * std::pow(norm(rows_of(o, i, 1)), 2) / static_cast<double>(o.cols);
  const Dense u = tabulate(o.rows, o.cols,
                           [&](Index i, Index j) { return o(i, j) / (std::sqrt(v[i]) + 1e-8); });
  return norm(o) / norm(u) * u;
}

TEST_CASE("NorMuon and cautious decay are those of a plain loop, as a CPU and a GPU step") {
  const Muon muon{.lr = 0.5,
                  .momentum = 0,
                  .adjust_lr = AdjustLr::none,
                  .ns = {.precision = Precision::fp64},
                  .cautious_decay = true,
                  .normuon = true};
  const auto check = [&](auto&& stepper, auto layout, Index rows, Index cols) {
    Dense expected = noise(rows, cols, 0);
    const auto w = view_of<double, decltype(layout)>(expected);
    const auto dw = view_of<double, decltype(layout)>(expected);
    stepper.registry.add(stepper.add_group(muon), "w", {detail::writable<Exec>(w), {}},
                         detail::Borrowed{detail::readable<Exec>(dw), {}}, {});
    std::vector<double> v(rows);
    for (unsigned step = 1; step <= 3; ++step) {
      const Dense u = plain_normuon(exact_ns(dense(fill(dw, noise(rows, cols, step)))), v);
      stepper.step();
      expected = tabulate(rows, cols, [&](Index i, Index j) {
        return expected(i, j) * (expected(i, j) * u(i, j) > 0 ? 0.95 : 1) - 0.5 * u(i, j);
      });
    }
    CHECK(error(dense(w), expected) < 1e-11);
  };
  for (const auto& [rows, cols] : {std::pair(150, 20), {20, 150}, {70, 70}, {3, 1}}) {
    check(detail::Stepper<detail::ExecutorFor<Exec>>(Exec{}), Right{}, rows, cols);
    check(detail::Stepper<detail::ExecutorFor<Exec>>(Exec{}), Left{}, rows, cols);
    check(detail::Stepper<GpuExecutor>(Exec{}), Right{}, rows, cols);
  }
}

TEST_CASE("every kernel in an optimizer's whole life has a label of kmuon's") {
  const Folder folder;
  const auto w = view_of<BFloat16, Left>(noise(70, 90, 0)),
             dw = view_of<BFloat16, Left>(noise(70, 90, 1));
  const auto b = view_of(noise(1, 70, 2)), db = view_of(noise(1, 70, 3));
  const Events seen = events_of([&] {
    Optimizer optimizer(Exec{});
    const Muon muon{.ns = {.tolerance = 0.1, .scaling = Scaling::aol}, .normuon = true};
    optimizer.add(optimizer.add_group(muon), "w", w, dw);
    optimizer.add(optimizer.add_group(AdamW{}), "b", b, db);
    optimizer.step();
    optimizer.save(folder.path);
    optimizer.load(folder.path);
    CHECK(residual(Exec{}, w) > 0);
  });
  CHECK(seen.kernels.size() > 10);
  for (const std::string& label : seen.kernels) CHECK_MESSAGE(label.starts_with("kmuon::"), label);
}

TEST_SUITE_BEGIN("ranks");

TEST_CASE("each variant gives the weights of one process, through a restart") {
  const Communicator comm = world();
  const Folder folder(comm);
  const std::vector<Muon> variants{{.lr = 0.1, .cautious_decay = true, .normuon = true},
                                   {.lr = 0.1, .ns = {.scaling = Scaling::aol}},
                                   {.lr = 0.1, .ns = {.steps = 12, .tolerance = 2e-5}},
                                   {.lr = 0.1, .ns = {.variant = own_jordan()}}};
  for (const Muon& muon : variants) {
    INFO("variant ", &muon - variants.data());
    ShardedModel alone({}, {.muon = muon});
    alone.run(3);
    for (const Strategy strategy : {Strategy::owner, Strategy::gram}) {
      ShardedModel(comm, {"rows", {strategy}, muon}).run(2).optimizer.save(folder.path);
      // Only a variant, which is code, does not come out of the checkpoint.
      ShardedModel model(
          comm, {muon.normuon ? "cols" : "flat buffer", {}, muon.ns.variant ? muon : Muon{}});
      model.optimizer.load(folder.path);
      CHECK(model.optimizer.settings(model.muon) == muon);
      model.run(1).check_against(alone, strategy == Strategy::owner ? exactly() : 1e-3 + exactly());
    }
  }
  CHECK_FAILS(BadFile, "the variant \"own\"", ShardedModel(comm, {}).optimizer.load(folder.path));
}

}  // namespace
}  // namespace kmuon::test
