// SOAP against the paper's algorithm as plain fp64 loops, and Shampoo against an SVD.
#include <numeric>

#include "rule/shampoo.hpp"
#include "support/events.hpp"
#include "support/folder.hpp"
#include "support/gpu_executor.hpp"
#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

const Soap quick_soap{.lr = 0.1,
                      .beta1 = 0.9,
                      .shampoo_beta = 0.8,
                      .precondition_frequency = 3,
                      .max_precond_dim = 150};

/// Plain SOAP, KL-SOAP, SOAP-Muon, and both together.
Soap soap_variant(int number, Soap soap = quick_soap) {
  soap.kl = number % 2 == 1;
  soap.orthogonalize = number % 4 >= 2;
  soap.ns.precision = Precision::fp64;
  return soap;
}

double root_mean_square(const Dense& a) { return norm(a) / std::sqrt(a.rows * a.cols); }

/// With the settings of `soap_variant`. As in the papers, its momentum is not rotated, and it forms
/// the inverses whole.
struct PlainSoap {
  struct Side {
    Index size;
    Dense gram{size, size}, basis = eye(size), eigenvalues{size, 1};

    [[nodiscard]] bool rotates() const { return size > 1 && size <= 150; }
    [[nodiscard]] double mean() const { return (filled(1, size, 1) * eigenvalues)(0, 0) / size; }
    [[nodiscard]] Dense inverse(double damping) const {
      const Dense diagonal = tabulate(size, size, [&](Index i, Index j) {
        return i == j ? 1 / (eigenvalues(i, 0) + damping) : 0;
      });
      return transpose(basis) * diagonal * basis;
    }
  };

  Dense w;
  int variant = 0;
  Dense m{w.rows, w.cols}, v{w.rows, w.cols};
  Side left{w.rows}, right{w.cols};
  int steps = -1;

  void step(const Dense& g) {
    if (++steps > 0) update(g);
    if (soap_variant(variant).kl) {
      whiten(g);
    } else {
      left.gram = 0.8 * left.gram + 0.2 * (g * transpose(g));
      right.gram = 0.8 * right.gram + 0.2 * (transpose(g) * g);
    }
    if (steps % 3 != 0) return;
    refresh(left);
    v = transpose(v);
    refresh(right);
    v = transpose(v);
    const Dense turned = left.basis * m * transpose(right.basis);
    v = tabulate(v.rows, v.cols, [&](Index i, Index j) {
      return std::max(v(i, j), turned(i, j) * turned(i, j) / 100);
    });
  }

  // It lets the two scales drift, which must change nothing, and damps each by its own.
  void whiten(const Dense& g) {
    const double size = root_mean_square(g);
    for (Side* side : {&left, &right}) {
      if (steps == 0) side->eigenvalues = filled(side->size, 1, size);
    }
    const double share =
        steps == 0 ? 0 : 1e-6 * std::max(1.0, size / std::sqrt(left.mean() * right.mean()));
    const Dense of_left = 1.0 / g.cols * (g * right.inverse(share * right.mean()) * transpose(g));
    const Dense of_right = 1.0 / g.rows * (transpose(g) * left.inverse(share * left.mean()) * g);
    for (const auto& [side, term] : {std::pair(&left, of_left), {&right, of_right}}) {
      side->gram = 0.8 * side->gram + 0.2 * term;
      const Dense turned = side->basis * term * transpose(side->basis);
      for (Index i = 0; i < side->size && steps > 0; ++i)
        side->eigenvalues(i, 0) = 0.8 * side->eigenvalues(i, 0) + 0.2 * turned(i, i);
    }
  }

  /// It must be the side of v's rows.
  void refresh(Side& side) {
    if (!side.rotates()) return;
    if (steps == 0) {
      side.basis = Svd(side.gram).vt;
      return;
    }
    const Dense turned = side.basis * side.gram * transpose(side.basis);
    std::vector<Index> order(side.size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater{}, [&](Index i) { return turned(i, i); });
    const Dense sort =
        tabulate(side.size, side.size, [&](Index i, Index j) { return order[i] == j; });
    side.basis = gram_schmidt(sort * side.basis * side.gram);
    side.eigenvalues = sort * side.eigenvalues;
    v = sort * v;
  }

  void update(const Dense& g) {
    m = 0.9 * m + 0.1 * g;
    const Dense turned = left.basis * g * transpose(right.basis);
    Dense n = 1 / (1 - std::pow(0.9, steps)) * (left.basis * m * transpose(right.basis));
    for (std::size_t i = 0; i < n.values.size(); ++i) {
      v.values[i] = 0.95 * v.values[i] + 0.05 * turned.values[i] * turned.values[i];
      n.values[i] /= std::sqrt(v.values[i] / (1 - std::pow(0.95, steps))) + 1e-8;
    }
    n = transpose(left.basis) * n * right.basis;
    if (soap_variant(variant).orthogonalize) {
      n = exact_ns(n);
      n = 1 / root_mean_square(n) * n;
    }
    w = 0.999 * w - 0.1 * n;
  }
};

Dense plain_soap_after(Index steps, Index rows, Index cols, unsigned seed, int variant = 0) {
  PlainSoap plain{Dense{rows, cols}, variant};
  for (Index step = 0; step < steps; ++step) plain.step(noise(rows, cols, seed + step));
  return plain.w;
}

TEST_SUITE_BEGIN("optim");

TEST_CASE("SOAP follows the plain loop, on square matrices and where a side is over the limit") {
  const std::array<Extents, 4> all{{{20, 20}, {8, 200}, {200, 8}, {151, 160}}};
  for (int trial = 0; trial < 13; ++trial) {
    const auto [rows, cols] = all[trial / 4];
    const int variant = trial % 4;
    INFO("variant ", variant, " on ", trial / 4);
    const auto w = view_of<double>(Dense{rows, cols}), g = view_of<double>(Dense{rows, cols});
    const auto narrow = view_of<float, Left>(Dense{rows, cols});
    const auto narrow_g = view_of<float, Left>(Dense{rows, cols});
    Optimizer<Exec> optimizer;
    const auto group = optimizer.add_group(soap_variant(variant));
    const Parameter p = optimizer.add(group, "w", w, g);
    optimizer.add(group, "narrow", narrow, narrow_g);
    for (Index step = 0; step < 8; ++step) {
      fill(narrow_g, dense(fill(g, noise(rows, cols, step))));
      optimizer.step();
    }
    const Dense expected = plain_soap_after(8, rows, cols, 0, variant);
    CHECK(error(dense(w), expected) < 1e-9);
    CHECK(error(dense(narrow), expected) < 0.01);
    CHECK(optimizer.state(p, "left_gram.0").has_value() == (rows <= 150));
    CHECK(optimizer.state(p, "right_basis.0").has_value() == (cols <= 150));
  }
}

// The first gradient leaves the long side a null space, in which any basis is as good as another.
TEST_CASE(
    "SOAP starts from eigenvectors on both sides of an oblong matrix, and goes on from them") {
  const std::array<Extents, 4> all{{{12, 30}, {30, 12}, {1, 3}, {100, 130}}};
  for (int trial = 0; trial < 7; ++trial) {
    const auto [rows, cols] = all[trial / 2];
    const auto w = view_of<double>(Dense{rows, cols}), g = view_of<double>(Dense{rows, cols});
    Optimizer<Exec> optimizer;
    const Parameter p = optimizer.add(optimizer.add_group(soap_variant(trial % 2)), "w", w, g);
    PlainSoap plain{Dense{rows, cols}, trial % 2};
    const auto adopt = [&](const char* name, Dense& basis, const Dense& gram) {
      if (gram.rows == 1) return;
      Array found({gram.rows, gram.rows}, ScalarType::fp64);
      found.ref = optimizer.state(p, name).value();
      const Dense diagonal = basis * gram * transpose(basis);
      basis.values = found.values();
      CHECK(error(basis * transpose(basis), eye(gram.rows)) < 1e-13);
      CHECK(error(basis * gram * transpose(basis), diagonal) < 1e-12);
    };
    for (Index step = 0; step < 8; ++step) {
      plain.step(dense(fill(g, noise(rows, cols, step))));
      optimizer.step();
      if (step > 0) continue;
      CHECK(dense(w) == Dense{rows, cols});
      adopt("left_basis.0", plain.left.basis, plain.left.gram);
      adopt("right_basis.0", plain.right.basis, plain.right.gram);
    }
    CHECK(error(dense(w), plain.w) < 1e-9);
  }
}

TEST_CASE("SOAP in a GPU's batches follows the plain loop") {
  detail::Stepper<GpuExecutor> stepper{Exec{}};
  const std::array<AnyGroup, 2> groups{stepper.add_group(quick_soap),
                                       stepper.add_group(soap_variant(3))};
  using View = Kokkos::View<double**, Right>;
  std::vector<std::pair<View, View>> all;
  const auto borrowed = [](const View& view) {
    return detail::Borrowed{detail::writable<Exec>(view), std::make_shared<View>(view)};
  };
  for (const Index side : {9, 9, 9, 11, 100, 100, 9, 9}) {
    const auto& [w, g] = all.emplace_back(View("w", side, side), View("g", side, side));
    stepper.registry.add(groups[all.size() > 6], std::to_string(all.size()), borrowed(w),
                         borrowed(g), {});
  }
  for (Index step = 0; step < 5; ++step) {
    for (unsigned seed = 0; const auto& [w, g] : all)
      fill(g, noise(g.extent_int(0), g.extent_int(0), 10 * seed++ + step));
    stepper.step();
  }
  for (unsigned i = 0; i < all.size(); ++i) {
    const Dense w = dense(all[i].first);
    CHECK(error(w, plain_soap_after(5, w.rows, w.cols, 10 * i, i < 6 ? 0 : 3)) < 1e-8);
  }
}

TEST_CASE("SOAP recovers from gradients of zero and huge ones, and then allocates nothing") {
  for (const auto& [side, variant] : {std::pair(6, 0), {110, 0}, {6, 1}, {110, 3}}) {
    const auto w = view_of(Dense{side, side + 9}), g = view_of(Dense{side, side + 9});
    Optimizer<Exec> optimizer;
    optimizer.add(optimizer.add_group(soap_variant(variant)), "w", w, g);
    for (const double scale : {0.0, 0.0, 0.0, 0.0, 1e-30, 1.0, 1e17, 1.0}) {
      fill(g, scale * noise(side, side + 9, optimizer.steps()));
      optimizer.step();
      CHECK(norm(dense(w)) < 10 * side);
    }
    const Dense before = dense(w);
    CHECK(events_of([&] {
            for (int step = 0; step < 3; ++step) optimizer.step();
          }).allocations.empty());
    CHECK(error(dense(w), before) > 0.01);
  }
}

TEST_CASE("SOAP's bases wait for a gradient, also for one matrix of a stack") {
  const Array stack({2, 9, 9}, ScalarType::fp64), stack_g({2, 9, 9}, ScalarType::fp64);
  const auto w = view_of<double>(eye(9)), g = view_of<double>(Dense{9, 9});
  Optimizer<Exec> optimizer;
  int variant = 0;
  SUBCASE("plain") {}
  SUBCASE("KL-SOAP and SOAP-Muon") { variant = 3; }
  const auto group = optimizer.add_group(soap_variant(variant));
  const Parameter p = optimizer.add(group, "w", w, g);
  const Parameter both =
      optimizer.add(group, "stack", stack.ref, stack_g.ref, {.fold = Fold::stack});
  const Dense first = noise(18, 9, 1);
  stack_g.set(tabulate(18, 9, [&](Index i, Index j) { return i < 9 ? first(i, j) : 0; }).values);
  for (int step = 0; step < 4; ++step) optimizer.step();
  CHECK(optimizer.steps(p) == 0);
  CHECK(!optimizer.state(p, "left_basis.0"));

  stack_g.set(first.values);
  PlainSoap plain{eye(9), variant};
  for (Index step = 0; step < 5; ++step) {
    plain.step(dense(fill(g, noise(9, 9, step))));
    optimizer.step();
    if (step > 0) continue;
    Array found({9, 9}, ScalarType::fp64);
    found.ref = optimizer.state(both, "left_basis.1").value();
    const Svd late(rows_of(first, 9, 9));
    const Dense cosines = Dense{9, 9, found.values()} * late.u;
    for (Index i = 0; i < 9; ++i) CHECK(std::abs(cosines(i, i)) == doctest::Approx(1));
    CHECK(norm(rows_of(Dense{18, 9, stack.values()}, 9, 9)) == 0);
  }
  CHECK(error(dense(w), plain.w) < 1e-9);
}

TEST_CASE("SOAP does not start again where its means have decayed to zero") {
  const auto w = view_of<double>(Dense{5, 5}), g = view_of<double>(Dense{5, 5});
  Optimizer<Exec> optimizer;
  optimizer.add(optimizer.add_group(Soap{.lr = 1, .weight_decay = 0, .shampoo_beta = 0}), "w", w,
                g);
  for (const double scale : {1, 1, 0, 1}) {
    const Dense before = dense(w);
    fill(g, scale * noise(5, 5, optimizer.steps()));
    optimizer.step();
    CHECK((norm(dense(w) - before) > 1) == (optimizer.steps() > 1));
  }
}

TEST_CASE("SOAP in fp32 does not lift the rounding of a gradient of rank one") {
  const Dense levels = noise(2, 72, 1);
  const Dense signs = tabulate(56, 72, [&](Index i, Index j) {
    return std::round(4 * levels(0, i)) * std::round(4 * levels(1, j));
  });
  for (const Dense& gradient : {filled(56, 72, 1), signs, filled(110, 3, 1e-3)}) {
    const auto w = view_of(Dense{gradient.rows, gradient.cols});
    Optimizer<Exec> optimizer;
    optimizer.add(optimizer.add_group(Soap{}), "w", w, view_of(gradient));
    while (optimizer.steps() < 300) optimizer.step();
    // Each step but the first is the rate times the gradient's direction, and then decays.
    const double length = (1 - std::pow(1 - 3e-5, 299)) / 0.01;
    CHECK(error(dense(w), -length / norm(gradient) * gradient) < 0.01);
  }
}

TEST_CASE("KL-SOAP takes the same steps at any scale, also where half of the inputs are dead") {
  std::vector<Dense> ends;
  for (const double scale : {1.0, 0x1p-30, 0x1p30}) {
    const auto w = view_of(Dense{6, 12}), g = view_of(Dense{6, 12});
    Optimizer<Exec> optimizer;
    const Parameter p = optimizer.add(
        optimizer.add_group(Soap{.eps = 0, .shampoo_beta = 0.5, .kl = true}), "w", w, g);
    while (optimizer.steps() < 600) {  // in which the sides' scales would drift out of range
      const Dense all = noise(6, 12, optimizer.steps());
      fill(g, tabulate(6, 12, [&](Index i, Index j) { return j < 6 ? scale * all(i, j) : 0; }));
      optimizer.step();
    }
    Array eigenvalues({6, 1}, ScalarType::fp32);
    eigenvalues.ref = optimizer.state(p, "left_eigenvalues.0").value();
    for (const double value : eigenvalues.values())
      CHECK(std::abs(std::log10(value / scale)) < 1.5);
    ends.push_back(dense(w));
    CHECK(error(ends.back(), ends[0]) < 1e-4);
  }
}

TEST_CASE("SOAP's steps stay bounded where each gradient has only a few rows") {
  for (unsigned seed = 0; seed < 4; ++seed) {
    const auto w = view_of(Dense{200, 16}), g = view_of(Dense{200, 16});
    Optimizer<Exec> optimizer;
    optimizer.add(optimizer.add_group(Soap{.lr = 1, .max_precond_dim = seed < 3 ? 200 : 16}), "w",
                  w, g);
    for (unsigned step = 0; step < 24; ++step) {
      const Dense values = noise(200, 17, 100 * seed + step), before = dense(w);
      fill(g, tabulate(200, 16,
                       [&](Index i, Index j) { return values(i, 16) > 2 ? values(i, j) : 0; }));
      optimizer.step();
      CHECK(norm(dense(w) - before) < 10 * std::sqrt(200 * 16));
    }
  }
}

TEST_CASE("SOAP refuses bad settings, and another limit on state that exists") {
  Optimizer<Exec> optimizer;
  CHECK_REFUSED("precondition_frequency is 0",
                optimizer.add_group(Soap{.precondition_frequency = 0}));
  CHECK_REFUSED("shampoo_beta", optimizer.add_group(Soap{.shampoo_beta = 1}));
  CHECK_REFUSED("SOAP's lr", optimizer.add_group(Soap{.lr = -1}));
  const auto group = optimizer.add_group(Soap{});
  optimizer.add(group, "w", view_of(Dense{4, 9}), view_of(noise(4, 9, 1)));
  optimizer.step();
  optimizer.settings(group).max_precond_dim = 5;
  CHECK_REFUSED("state", optimizer.step());
}

TEST_CASE("the example's Shampoo steps along the inverse fourth roots") {
  const auto w = view_of<double>(Dense{7, 10}), g = view_of<double>(Dense{7, 10});
  Optimizer<Exec> optimizer;
  optimizer.add(optimizer.add_group(Shampoo{.lr = 1, .root_every = 1}), "w", w, g);
  Dense weight{7, 10}, velocity{7, 10}, left{7, 7}, right{10, 10};
  const auto root = [](Dense& mean, const Dense& rows) {
    mean = 0.9 * mean + 0.1 * (rows * transpose(rows));
    const Svd svd(mean + 1e-4 * norm(mean) * eye(mean.rows));
    return svd.with([&](Index k) { return std::pow(svd.sigma[k], -0.25); });
  };
  for (int step = 0; step < 3; ++step) {
    const Dense gradient = dense(fill(g, noise(7, 10, step)));
    optimizer.step();
    velocity = 0.5 * velocity + root(left, gradient) * gradient * root(right, transpose(gradient));
    weight = weight - velocity;
  }
  CHECK(error(dense(w), weight) < 0.005);
}

TEST_SUITE_BEGIN("ranks");

TEST_CASE("SOAP follows the plain loop on shards, through restarts on other worlds") {
  const Communicator comm = world();
  const Folder folder(comm);
  const std::vector<Extents> sides{{20, 20}, {8, 200}, {200, 8}, {33, 33}, {2, 2}};
  for (int stage = 0; stage < 3; ++stage) {
    const int ranks = std::max(1, comm.size() - std::array{1, 0, 2}[stage]);
    const Communicator part = comm.split(comm.rank() < ranks ? 0 : 1);
    const auto cut = [&](const Extents& e) {
      const Shape shape{e.rows, e.cols};
      return std::array{Partition::rows(shape), Partition::flat(shape),
                        Partition::cols(shape)}[stage];
    };
    const auto shard_of = [&](const Dense& a) {
      return Array({a.rows, a.cols}, ScalarType::fp64)
          .set(a.values)
          .shard(cut({a.rows, a.cols}), part.place());
    };
    if (comm.rank() < ranks) {
      Optimizer<Exec> optimizer(Exec{}, part);
      std::vector<Array> weights, gradients;
      for (const Extents& e : sides) {
        weights.push_back(shard_of(Dense{e.rows, e.cols}));
        gradients.push_back(shard_of(Dense{e.rows, e.cols}));
        const auto group =
            optimizer.add_group(stage == 0 ? soap_variant(weights.size() - 1) : Soap{});
        optimizer.add(group, std::to_string(weights.size()), weights.back().ref,
                      gradients.back().ref, cut(e));
      }
      if (stage > 0) optimizer.load(folder.path);
      if (stage == 0) {  // on gradients of zero
        optimizer.step();
        optimizer.set_counters({});
      }
      while (optimizer.steps() < std::array{1, 5, 8}[stage]) {
        for (std::size_t i = 0; i < sides.size(); ++i)
          gradients[i].set(
              shard_of(noise(sides[i].rows, sides[i].cols, optimizer.steps())).values());
        optimizer.step();
      }
      for (std::size_t i = 0; i < sides.size(); ++i) {
        const Dense expected =
            plain_soap_after(optimizer.steps(), sides[i].rows, sides[i].cols, 0, i);
        CHECK(error(weights[i], shard_of(expected)) < 1e-8);
      }
      optimizer.save(folder.path);
    }
    comm.barrier();
  }
}

}  // namespace
}  // namespace kmuon::test
