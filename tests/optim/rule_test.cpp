// Rules from outside the library.
#include "rule/gram_mean.hpp"
#include "rule/lion.hpp"
#include "support/events.hpp"
#include "support/folder.hpp"
#include "support/ranks.hpp"

namespace kmuon::test {

// Outside the unnamed namespace, as device compilers require of a kernel's type.
struct Descent {
  static constexpr const char* name = "descent";

  double lr = 1;

  static void fields(auto& self, const auto& visit) { visit("lr", self.lr); }
  static std::vector<std::string> state() { return {}; }
  template <class Real>
  [[nodiscard]] KOKKOS_FUNCTION Real prologue(Real gradient) const {
    return gradient;
  }
  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real x, Real& weight) const {
    weight -= Real(lr) * x;
  }
};

/// It divides by the clock and the norm, unless it is told to make a mistake.
struct Fallible : Descent {
  std::string mistake{};
  int count = 0;

  static void fields(auto& self, const auto& visit) {
    visit("mistake", self.mistake);
    visit(self.mistake == "role"    ? "role"
          : self.mistake == "twice" ? "mistake"
                                    : "count",
          self.count);
  }
  [[nodiscard]] std::vector<std::string> state() const {
    return mistake == "arity" ? std::vector<std::string>{"m"} : std::vector<std::string>{};
  }
  [[nodiscard]] MatrixWork work(Index, Index) const {
    return {.state = {{mistake == "name" ? "a/b" : "a", {1, 1}}},
            .slices = mistake == "slices",
            .reads_values = true};
  }
  [[nodiscard]] auto function(const auto& engine, const auto& m) const {
    if (mistake == "extents") engine.assign(m.y, m.x * m.x);
    if (mistake == "weight") engine.assign(m.y, m.weight);
    if (mistake == "letters") engine.assign(axes::tensor<"bi">(m.y), 0);
    engine.assign(m.y, 1 / (m.clock * engine.value(frobenius_norm(m.x))) * m.x);
    return mistake == "result" ? m.state[0] : m.y;
  }
  [[nodiscard]] Descent update(const RuleStep&) const { return {lr}; }
};

namespace {

static_assert(UpdateRule<Muon> && UpdateRule<AdamW> && UpdateRule<Lion> && UpdateRule<GramMean>);
static_assert(!UpdateRule<NewtonSchulz> && !UpdateRule<int>);

struct PlainLion {
  Dense w, m{w.rows, w.cols};

  void step(const Dense& g) {
    const Dense blend = 0.9 * m + 0.1 * g;
    w = 0.99 * w -
        0.1 * tabulate(w.rows, w.cols, [&](Index i, Index j) { return blend(i, j) > 0 ? 1 : -1; });
    m = 0.99 * m + 0.01 * g;
  }
};

struct PlainGramMean {
  Dense w, m{w.rows, w.cols}, left{w.rows, w.rows};

  void step(const Dense& g) {
    left = 0.9 * left + 0.1 * (g * transpose(g));
    m = 0.5 * m + 1 / norm(left) * (left * g);
    w = w - 0.2 * m;
  }
};

// Each is a stack of two matrices. The last is large enough for `auto` to want it sliced.
const std::vector<Shape> shapes{{2, 12, 30}, {2, 30, 12}, {2, 12, 30},
                                {2, 70, 70}, {2, 1, 5},   {2, 40, 900}};

Dense stacked_noise(const Shape& shape, Index seed) {
  return noise(shape[0] * shape[1], shape[2], seed);
}

// Both rules and Muon, in one optimizer.
struct Mixed {
  Optimizer<Exec> optimizer;
  std::vector<Array> weights{}, gradients{};
  std::vector<Parameter> parameters{};
  Partition (*cut)(const Shape&);
  Group<GramMean> gram_mean;

  Mixed(const Communicator& comm, Partition (*partition)(const Shape&), Order order,
        bool with_settings)
      : optimizer(Exec{}, comm),
        cut(partition),
        gram_mean(optimizer.add_group(with_settings ? GramMean{.lr = 0.2} : GramMean{})) {
    const AnyGroup lion =
        optimizer.add_group(with_settings ? Lion{.lr = 0.1, .weight_decay = 0.1} : Lion{});
    const AnyGroup muon = optimizer.add_group(Muon{});
    for (const AnyGroup group : {AnyGroup(gram_mean), lion, muon}) {
      for (const Shape& shape : shapes) {
        const Shape own = cut(shape).shard(comm.place()).shape;
        const MatrixForm form{.fold = group.index == lion.index ? Fold::none : Fold::stack};
        parameters.push_back(optimizer.add(group, std::to_string(parameters.size()),
                                           weights.emplace_back(own, ScalarType::fp64, order).ref,
                                           gradients.emplace_back(own, ScalarType::fp64, order).ref,
                                           cut(shape), form));
      }
    }
  }

  void step() {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Shape& shape = shapes[i % shapes.size()];
      const Array whole =
          Array(shape, ScalarType::fp64).set(stacked_noise(shape, optimizer.steps()).values);
      cut_shard(Exec{}, cut(shape), optimizer.communicator().place(), whole.ref, gradients[i].ref);
      Kokkos::fence();
    }
    optimizer.step();
  }

  template <class Plain>
  void check_against(std::size_t first) const {
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      const Shape& shape = shapes[i];
      std::vector<double> expected;
      for (Index matrix = 0; matrix < shape[0]; ++matrix) {
        Plain plain{Dense{shape[1], shape[2]}};
        for (Index step = 0; step < optimizer.steps(); ++step)
          plain.step(rows_of(stacked_noise(shape, step), matrix * shape[1], shape[1]));
        expected.insert(expected.end(), plain.w.values.begin(), plain.w.values.end());
      }
      INFO("parameter ", first + i, " after ", optimizer.steps(), " steps");
      CHECK(error(weights[first + i], Array(shape, ScalarType::fp64)
                                          .set(expected)
                                          .shard(cut(shape), optimizer.communicator().place())) <
            1e-12);
    }
  }
};

TEST_SUITE_BEGIN("ranks");

TEST_CASE("rules of one's own follow plain loops on shards, through restarts on other worlds") {
  const Communicator comm = world();
  const Folder folder(comm);
  const std::array<Partition (*)(const Shape&), 4> cuts{
      [](const Shape& shape) { return Partition::cols(shape); }, Partition::flat,
      [](const Shape& shape) { return Partition::rows(shape); }, Partition::replicated};
  for (int stage = 0; stage < 4; ++stage) {
    const int ranks = std::max(1, comm.size() - std::array{0, 1, 4, 0}[stage]);
    const Communicator part = comm.split(comm.rank() < ranks ? 0 : 1);
    if (comm.rank() < ranks) {
      Mixed model(part, cuts[stage], stage == 0 ? Order::column_major : Order::row_major,
                  stage == 0);
      if (stage > 0) model.optimizer.load(folder.path);
      CHECK(model.optimizer.settings(model.gram_mean).lr == 0.2);
      // Each change of the plan gives some matrices other owners.
      for (const Strategy strategy : {Strategy::automatic, Strategy::gram, Strategy::owner}) {
        model.optimizer.distribution().strategy = strategy;
        model.step();
      }
      model.check_against<PlainGramMean>(0);
      model.check_against<PlainLion>(shapes.size());
      const int here = model.optimizer.state(model.parameters[0], "left.1") ? 1 : 0;
      CHECK(std::ranges::count(part.all_gather(here), 1) == 1);
      model.optimizer.save(folder.path);
    }
    comm.barrier();
  }
}

// Made on two ranks, from weights of zero, by one step on gradients that count 1, 2, 3 and so on.
TEST_CASE("the stored checkpoints of each format load, and go on as if they had never been saved") {
  const Communicator comm = world();
  const Partition partition = Partition::flat({2, 3, 4});
  const Dense counting = tabulate(1, 24, [](Index, Index i) { return i + 1; });
  const Array gradient =
      Array(partition.shape()).set(counting.values).shard(partition, comm.place());
  const auto weights_after = [&](const char* stored, const auto& rule) {
    Array weight(gradient.ref.shape);
    Optimizer<Exec> optimizer(Exec{}, comm);
    optimizer.add(optimizer.add_group(rule), rule.name, weight.ref, gradient.ref, partition,
                  {.fold = Fold::stack});
    stored == nullptr
        ? void(optimizer.step())
        : void(optimizer.load(std::string(KMUON_CHECKPOINTS) + stored, {.partial = true}));
    CHECK(optimizer.step().step == 2);
    return weight;
  };
  const Muon normuon{.ns = {.precision = Precision::fp64}, .normuon = true};
  CHECK(error(weights_after("/version-1-normuon", Muon{}), weights_after(nullptr, normuon)) < 1e-5);
  CHECK(error(weights_after("/version-2", Muon{}), weights_after(nullptr, normuon)) < 1e-5);
  CHECK(error(weights_after("/version-2", GramMean{.lr = 7}), weights_after(nullptr, GramMean{})) <
        1e-5);
}

TEST_SUITE_BEGIN("optim");

TEST_CASE("a function sees each parameter's own clock and norm") {
  Optimizer<Exec> optimizer;
  const Dense g = noise(5, 9, 1);
  const auto early = view_of(Dense{5, 9}), late = view_of(Dense{5, 9});
  const auto group = optimizer.add_group(Fallible{});
  optimizer.add(group, "early", early, view_of(g));
  optimizer.step();
  optimizer.add(group, "late", late, view_of(3 * g));
  optimizer.step();
  CHECK(error(dense(early), -1.5 / norm(g) * g) < 1e-6);
  CHECK(error(dense(late), -1 / norm(g) * g) < 1e-6);
}

TEST_CASE("a rule without state keeps a master, and restarts") {
  const Folder folder;
  const auto check = [&](const auto& weights, double expected) {
    Optimizer<Exec> optimizer;
    optimizer.add(optimizer.add_group(Descent{0x1p-10}), "w", weights, view_of(filled(1, 3, 1)));
    for (int step = 0; step < 16; ++step) {
      optimizer.step();
      optimizer.save(folder.path);
      optimizer.load(folder.path);
    }
    CHECK(dense(weights) == filled(1, 3, expected));
  };
  check(view_of<BFloat16>(filled(1, 3, 1)), 1 - 0x1p-6);
  check(view_of<double>(filled(1, 3, 2)), 2 - 0x1p-6);
}

TEST_CASE("a rule's mistakes are named") {
  const auto step_with = [](const std::string& mistake) {
    Optimizer<Exec> optimizer;
    const auto group = optimizer.add_group(Fallible{{}, mistake});
    for (const char* name : {"a", "b", "c"})
      optimizer.add(group, name, view_of(Dense{5, 9}), view_of(noise(5, 9, 1)));
    optimizer.step();
  };
  CHECK_REFUSED("names 1 states, but has no prologue", step_with("arity"));
  CHECK_REFUSED("a state is named \"a/b\"", step_with("name"));
  CHECK_REFUSED("its state \"a\" must be replicated", step_with("slices"));
  CHECK_FAILS(Error, "rule \"descent\": the right factor is 5 x 9", step_with("extents"));
  CHECK_FAILS(Error, "the work needs `reads_weight`", step_with("weight"));
  CHECK_FAILS(Error, "no letter for 9 rows or columns", step_with("letters"));
  CHECK_FAILS(Error, "neither x nor y", step_with("result"));
  CHECK_REFUSED("has a setting \"role\"", step_with("role"));
  CHECK_REFUSED("has a setting \"mistake\"", step_with("twice"));
  CHECK_REFUSED("count is -1", Optimizer<Exec>().add_group(Fallible{{}, "", -1}));
  Optimizer<Exec> latin;
  latin.add_group(Fallible{{}, "\xe9"});
  CHECK_REFUSED("a setting is not UTF-8", latin.save(Folder().path));
  CHECK_REFUSED("Lion's lr is negative", Optimizer<Exec>().add_group(Lion{.lr = -1}));
  CHECK_REFUSED("beta1 is nan", Optimizer<Exec>().add_group(Lion{.beta1 = NAN}));
}

TEST_CASE("a step uses borrowed state where it lies") {
  Optimizer<Exec> optimizer;
  const auto w = view_of(Dense{2, 3}), momentum = view_of(filled(2, 3, 4));
  const Parameter p = optimizer.add(optimizer.add_group(Lion{.lr = 1, .beta2 = 0.5}), "w", w,
                                    view_of(filled(2, 3, -2)));
  CHECK_REFUSED("it has no velocity", optimizer.borrow_state(p, {{"velocity", momentum}}, 7));
  CHECK_REFUSED("it was lent 0 buffers", optimizer.borrow_state(p, {}, 7));
  CHECK_REFUSED("laid out as the weights",
                optimizer.borrow_state(p, {{"momentum", view_of<float, Left>(Dense{2, 3})}}, 7));
  CHECK_REFUSED("overlaps the weights", optimizer.borrow_state(p, {{"momentum", w}}, 7));
  const auto g = view_of(Dense{2, 3});
  const Parameter q = optimizer.add(optimizer.add_group(AdamW{}), "q", view_of(Dense{2, 3}), g);
  for (const auto& [cause, second] : {std::pair{"the weights of \"w\"", w},
                                      {"its gradient", g},
                                      {"its second_moment", momentum}}) {
    CHECK_REFUSED(
        cause, optimizer.borrow_state(q, {{"momentum", momentum}, {"second_moment", second}}, 1));
  }
  CHECK(optimizer.steps(p) == 0);
  optimizer.borrow_state(p, {{StateBuffer::momentum, momentum}}, 7);
  optimizer.step();
  CHECK(optimizer.steps(p) == 8);
  CHECK(dense(momentum) == filled(2, 3, 1));
  CHECK(dense(w) == filled(2, 3, -1));
}

TEST_CASE("a steady step of a rule with matrix state allocates nothing") {
  Optimizer<Exec> optimizer;
  // So large that all threads share it, whose arena allocates through Kokkos.
  optimizer.add(optimizer.add_group(GramMean{}), "w", view_of(Dense{300, 900}),
                view_of(noise(300, 900, 1)));
  optimizer.step();
  CHECK(events_of([&] { optimizer.step(); }).allocations.empty());
}

}  // namespace
}  // namespace kmuon::test
