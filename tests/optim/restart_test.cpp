#include <fstream>
#include <variant>

#include <kmuon/io/checkpoint.hpp>

#include "support/folder.hpp"
#include "support/sharded.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("ranks");

// The portable engine, whose bits are the same on any partition.
Setup repeatable(ScalarType type = ScalarType::fp32, bool masters = true) {
  const Muon muon{.lr = 0.1,
                  .ns = {.precision = Precision::fp32, .engine = EngineKind::portable},
                  .master_weights = masters};
  return {"replicated",
          {Strategy::owner},
          muon,
          {.lr = 0.1, .amsgrad = true, .master_weights = masters},
          type};
}

std::vector<std::vector<double>> whole_state(ShardedModel& model) {
  std::vector<std::vector<double>> all;
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    for (int b = 0; b <= static_cast<int>(StateBuffer::weight); ++b) {
      all.emplace_back(1, model.optimizer.steps(model.parameters[i]));
      const auto view = model.optimizer.state(model.parameters[i], StateBuffer(b));
      if (!view) continue;
      const Array whole(specimens[i].shape, view->type);
      for (int root = 0; root < model.place.world; ++root)
        model.optimizer.export_state(model.parameters[i], StateBuffer(b), whole.ref, root);
      all.push_back(whole.values());
      all.back().push_back(static_cast<double>(view->type));
    }
  }
  return all;
}

TEST_CASE("a run that restarts on another world and partition at every step keeps its bits") {
  const Communicator comm = world();
  const Folder folder(comm);
  for (const Setup& base :
       {repeatable(), repeatable(ScalarType::bf16), repeatable(ScalarType::fp16, false)}) {
    ShardedModel alone({}, base);
    for (std::size_t stage = 0; stage <= layouts.size(); ++stage) {
      const int ranks = std::min(comm.size(), std::array{1, 3, 2, 5, 1, 4, 5, 2, 4, 3}[stage]);
      const Communicator part = comm.split(comm.rank() < ranks ? 0 : 1);
      alone.step();
      if (comm.rank() >= ranks) continue;
      // Later stages get their settings from the checkpoint.
      Setup setup = stage == 0 ? base : Setup{.distribution = base.distribution, .type = base.type};
      setup.layout = layouts[(stage + comm.size()) % layouts.size()];
      ShardedModel model(part, setup);
      if (stage > 0)
        CHECK(model.optimizer.load(folder.path) == Metadata{{"stage", std::to_string(stage - 1)}});
      model.run(1).check_against(alone, 0);
      CHECK(whole_state(model) == whole_state(alone));
      model.optimizer.save(folder.path, {.metadata = {{"stage", std::to_string(stage)}}});
    }
    comm.barrier();
  }
}

TEST_CASE(
    "state comes back bit for bit across layouts and sub-communicators, and absent state stays "
    "absent") {
  const Communicator comm = world();
  const Folder folder(comm);
  Setup setup = repeatable(ScalarType::bf16);
  setup.layout = "cols";
  setup.order = Order::column_major;
  ShardedModel saved(comm, setup, comm.split(comm.size() == 4 ? comm.rank() % 2 : 0, -comm.rank()));
  saved.optimizer.scale_loss(LossScaling{.initial = 4, .interval = 2});
  saved.run(3).optimizer.save(folder.path);
  for (const Order order : {Order::row_major, Order::column_major}) {
    ShardedModel model(comm, {.layout = "padded rows", .type = ScalarType::bf16, .order = order});
    const Parameter frozen = model.parameters[6];
    model.optimizer.reset_state(frozen, 9);
    model.run(1).optimizer.load(folder.path);
    CHECK(whole_state(model) == whole_state(saved));
    CHECK(model.optimizer.state(model.parameters[0], StateBuffer::master)->type ==
          ScalarType::fp32);
    CHECK(!model.optimizer.state(frozen, StateBuffer::momentum));
    CHECK(model.optimizer.steps(frozen) == 0);
    const auto [steps, scale, good_steps] = model.optimizer.counters();
    CHECK(std::tuple(steps, scale, good_steps) == std::tuple(3, 8, 1));
    CHECK(model.optimizer.settings(model.muon) == setup.muon);
  }
}

TEST_CASE("a code's own restart goes through whole tensors") {
  Setup setup = repeatable(ScalarType::bf16);
  ShardedModel alone({}, setup);
  alone.run(2);
  setup.layout = "flat";
  ShardedModel model(world(), setup);
  CHECK_REFUSED("\"wide\": it has no momentum",
                model.optimizer.import_state(model.parameters[0], StateBuffer::momentum,
                                             alone.weights[0].ref));
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    model.optimizer.reset_state(model.parameters[i], alone.optimizer.steps(alone.parameters[i]));
    for (int b = 0; b <= static_cast<int>(StateBuffer::weight); ++b) {
      if (const auto whole = alone.optimizer.state(alone.parameters[i], StateBuffer(b)))
        model.optimizer.import_state(model.parameters[i], StateBuffer(b), *whole);
    }
  }
  model.optimizer.set_counters(alone.optimizer.counters());
  model.run(2).check_against(alone.run(2), 0);
}

// A matrix of 7 x 3, cut into rows.
struct Seven {
  Optimizer<Exec> optimizer;
  Partition partition;
  Array weight;
  Array gradient;
  AnyGroup group;
  Parameter parameter;

  explicit Seven(const Communicator& comm, const std::variant<Muon, AdamW>& settings = Muon{},
                 const Shape& shape = {7, 3}, ScalarType type = ScalarType::fp32,
                 const std::string& name = "w")
      : optimizer(Exec{}, comm),
        partition(Partition::rows(shape)),
        weight(Array(shape, type).shard(partition, comm.place())),
        gradient(Array(shape).set(noise(1, shape.size(), 1).values).shard(partition, comm.place())),
        group(std::visit([&](const auto& some) { return AnyGroup(optimizer.add_group(some)); },
                         settings)),
        parameter(optimizer.add(group, name, weight.ref, gradient.ref, partition)) {
    optimizer.step();
  }
};

TEST_CASE("a refused load names the cause on every rank, and changes nothing") {
  const Communicator comm = world();
  const Folder folder(comm);
  Seven saved(comm, AdamW{.lr = 0.5});
  saved.optimizer.step();
  saved.optimizer.save(folder.path);
  const auto refused = [&](const std::string& cause, Seven model, const LoadOptions& options = {}) {
    const auto momentum = [&] {
      return model.optimizer.state(model.parameter, StateBuffer::momentum)->data;
    };
    const void* const buffer = momentum();
    const std::vector<double> before = model.weight.values();
    CHECK_FAILS(BadFile, cause, model.optimizer.load(folder.path, options));
    CHECK(model.weight.values() == before);
    CHECK(model.optimizer.steps() == 1);
    CHECK(model.optimizer.steps(model.parameter) == 1);
    CHECK(momentum() == buffer);
  };
  refused("\"w\": its shape is [7, 3]; expected [8, 3]", Seven(comm, AdamW{}, {8, 3}));
  refused("\"w\": its type is fp32; expected fp64", Seven(comm, AdamW{}, {7, 3}, ScalarType::fp64));
  refused("\"w\": its role is adamw; expected muon", Seven(comm));
  refused("\"w\", which the optimizer lacks", Seven(comm, AdamW{}, {7, 3}, ScalarType::fp32, "v"));
  refused(
      "no parameter's name matches: only the optimizer has \"v\"; only the checkpoint has \"w\"",
      Seven(comm, AdamW{}, {7, 3}, ScalarType::fp32, "v"), {.partial = true});
  CHECK_FAILS(BadFile, "no parameter's name matches",
              Optimizer<Exec>(Exec{}, comm).load(folder.path, {.partial = true}));
  refused("\"w\": its buffers are momentum, second_moment in fp32; expected",
          Seven(comm, AdamW{.amsgrad = true}), {.settings = false});

  // The last bytes of the last piece, which only one rank needs.
  together(comm, [&] {
    if (comm.rank() != 0) return;
    const std::string id = detail::CheckpointReader(folder.path).manifest().save_id;
    std::fstream file(folder.path / detail::rank_file_name(id, std::min(comm.size() - 1, 3)));
    file.seekp(-2, std::ios::end) << "!!";
  });
  refused("\"second_moment/w\" is damaged", Seven(comm, AdamW{}));

  saved.optimizer.save(folder.path, {.weights = false});
  refused("saved without its weights", Seven(comm, AdamW{}));
  CHECK_REFUSED("metadata is not UTF-8",
                saved.optimizer.save(folder.path, {.metadata = {{"key", "\xff"}}}));
}

TEST_CASE("a load can leave out the weights, the settings, or parameters") {
  const Communicator comm = world();
  const Folder folder(comm);
  Seven saved(comm, Muon{.lr = 0.5});
  saved.optimizer.step();
  saved.optimizer.save(folder.path);

  Seven model(comm);
  const Array extra({2, 2});
  const auto other = model.optimizer.add_group(AdamW{});
  model.optimizer.add(other, "extra", extra.ref);
  const std::vector<double> before = model.weight.values();
  CHECK_FAILS(BadFile, "lacks the parameter \"extra\"", model.optimizer.load(folder.path));
  const WarningHandler handler = set_warning_handler({});
  model.optimizer.load(folder.path, {.weights = false, .settings = false, .partial = true});
  set_warning_handler(handler);
  CHECK(model.weight.values() == before);
  CHECK(model.optimizer.steps(model.parameter) == 2);
  CHECK(model.optimizer.settings(Group<Muon>{model.group}).lr == 1e-3);
}

TEST_CASE("the weights alone load under another rule and type, from a master where there is one") {
  const Communicator comm = world();
  const Folder folder(comm);
  const auto master_of = [](Seven& model) {
    Array master = model.weight;
    master.ref = model.optimizer.state(model.parameter, StateBuffer::master).value_or(master.ref);
    return master;
  };
  using enum ScalarType;
  for (const auto& [from, to] : {std::pair(fp64, fp32), {bf16, fp64}, {fp32, bf16}, {bf16, bf16}}) {
    INFO(name_of(from), " to ", name_of(to));
    Seven saved(comm, Muon{.lr = 0.5, .normuon = true}, {7, 3}, from);
    saved.optimizer.step();
    saved.optimizer.save(folder.path);
    Seven model(comm, AdamW{.lr = 0}, {7, 3}, to);
    model.optimizer.load(folder.path, {.weights_only = true});
    CHECK(model.optimizer.steps() == 1);
    model.optimizer.step();  // in which an old master would come back
    const std::vector<double> exact = (from == to ? saved.weight : master_of(saved)).values();
    CHECK(model.weight.values() == Array(model.weight.ref.shape, to).set(exact).values());
    if (to == bf16) CHECK(master_of(model).values() == exact);
    CHECK(model.optimizer.steps(model.parameter) == 2);
  }

  Seven(comm, AdamW{.lr = 1e5}).optimizer.save(folder.path);
  Seven narrow(comm, Muon{}, {7, 3}, fp16);
  const std::vector<double> before = narrow.weight.values();
  CHECK_FAILS(BadFile, "too large for fp16",
              narrow.optimizer.load(folder.path, {.weights_only = true}));
  CHECK(narrow.weight.values() == before);
  CHECK_REFUSED("weights_only",
                narrow.optimizer.load(folder.path, {.weights = false, .weights_only = true}));
}

TEST_CASE("a partial load names what it passes over, and any load outlasts a save") {
  const Communicator comm = world();
  const Folder folder(comm);
  const Array extra({2, 2});
  Seven saved({}), model(comm);
  saved.optimizer.add(saved.group, "old", extra.ref);
  model.optimizer.add(model.group, "new", extra.ref);
  const auto save = [&] {
    saved.optimizer.step();
    saved.optimizer.save(folder.path,
                         {.metadata = {{"steps", std::to_string(saved.optimizer.steps())}}});
  };
  if (comm.rank() == 0) save();
  comm.barrier();

  // Rank 0 warns after it has read the manifest, and before any rank reads the data.
  int saves_left = 2;
  std::string warning;
  const WarningHandler handler = set_warning_handler([&](const std::string& message) {
    warning = message;
    if (saves_left-- > 0) save();
  });
  const Loaded loaded = model.optimizer.load(folder.path, {.partial = true});
  saves_left = 99;
  CHECK_FAILS(BadFile, "a save has replaced the checkpoint",
              model.optimizer.load(folder.path, {.partial = true}));
  set_warning_handler(handler);

  CHECK(loaded.missing == std::vector<std::string>{"new"});
  CHECK(loaded.unexpected == std::vector<std::string>{"old"});
  CHECK(warning.ends_with(R"(only the optimizer has "new"; only the checkpoint has "old")") ==
        (comm.rank() == 0));
  CHECK(loaded.at("steps") == "4");
  CHECK(model.optimizer.steps(model.parameter) == 4);
}

TEST_CASE("a rank reads only the blocks that it needs") {
  const Folder folder;
  const Shape shape{3000, 1000};
  Seven saved({}, AdamW{}, shape);
  saved.optimizer.save(folder.path);
  detail::CheckpointReader reader(folder.path);
  std::fstream(folder.path / detail::rank_file_name(reader.manifest().save_id, 0))
          .seekp(-2, std::ios::end)
      << "!!";
  std::vector<std::byte> third(4 * shape.size() / 3);
  const auto read = [&](int shard) {
    reader.read(2, detail::spread_of(Partition::rows(shape), 3), shard, third);
  };
  CHECK_NOTHROW(read(1));
  CHECK_FAILS(BadFile, "checksum is wrong in block 11", read(2));
}

TEST_CASE("after a torn step, save refuses too, until a load" * several_ranks()) {
  NEEDS("several ranks", world().size() > 1)
  Traffic traffic;
  const Communicator comm = counted(traffic, 2);
  const Folder folder(world());
  comm.rebuild(world());
  Seven model(comm, Muon{}, {60, 4}), clean(world(), Muon{}, {60, 4});
  model.optimizer.save(folder.path);
  comm.rebuild(counted(traffic, 2));
  model.optimizer.distribution().strategy = clean.optimizer.distribution().strategy =
      Strategy::owner;
  traffic.stalled = true;
  CHECK_FAILS(CommunicationError, "missed its deadline", model.optimizer.step());
  comm.rebuild(world());
  CHECK_FAILS(Error, "load a checkpoint", model.optimizer.save(folder.path));
  model.optimizer.load(folder.path);
  model.optimizer.step();
  clean.optimizer.step();
  CHECK(model.weight.values() == clean.weight.values());
}

}  // namespace
}  // namespace kmuon::test
