// usage: mpirun -n RANKS kmuon_scaling [--fit] [WORKLOAD:PARTITION[:STRATEGY]]...
// Times a step on rank 0 alone and on all ranks, in turns. The partitions `averaged` and `local`
// are the two data-parallel steps. With --fit, the cost model gets the rates that are measured
// here. The machine's limit is the gain when every rank does all of the work at once, and sends
// nothing.
#include <chrono>
#include <cstdio>
#include <deque>
#include <numeric>
#include <regex>

#include <kmuon/distributed/forecast.hpp>

#include "workloads.hpp"

namespace kmuon::bench {
namespace {

constexpr int turns = 7;
constexpr double least_seconds = 5;  // a short step takes more turns, as noise shows more in it

enum class Gradients : std::uint8_t { given, averaged, local };

/// On the slowest rank.
double seconds_of(const Communicator& comm, const std::function<void()>& action) {
  comm.barrier();
  const auto start = std::chrono::steady_clock::now();
  action();
  Kokkos::fence();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  return std::ranges::max(comm.all_gather(took.count()));
}

/// For every rank to send so many bytes to the next, and to receive as many.
double seconds_to_pass_on(const Communicator& comm, Index bytes) {
  const Kokkos::View<char*> from("kmuon::bench::from", bytes), to("kmuon::bench::to", bytes);
  const int next = (comm.rank() + 1) % comm.size();
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  std::vector<double> seconds(turns);
  std::ranges::generate(seconds, [&] {
    return seconds_of(comm, [&] {
      comm.exchange(Exec{}, from, {{next, 0, bytes}}, to, {{previous, 0, bytes}}).wait();
    });
  });
  return median(seconds);
}

class ShardedStep {
 public:
  ShardedStep(const Communicator& comm, const std::vector<Matrices>& shapes, PartitionKind kind,
              const Distribution& distribution = {}, Gradients how = Gradients::given)
      : optimizer_(Exec{}, comm),
        parallel_(Exec{}, comm),
        how_(how),
        mesh_(detail::Mesh::of_world(comm.size())) {
    optimizer_.distribution() = distribution;
    const auto group = optimizer_.add_group(Muon{});
    Index total = 0;
    for (const Matrices& m : shapes) total += m.count * m.rows * m.cols;
    // One matrix of each shape after another, as a network's layers lie.
    std::vector<Stack<float>> gradients(shapes.size());
    std::ranges::transform(shapes, gradients.begin(), gradients_of);
    for (Index layer = 0, offset = 0; offset < total; ++layer) {
      for (const Stack<float>& stack : gradients) {
        if (layer >= stack.extent_int(0)) continue;
        const Shape shape{stack.extent_int(1), stack.extent_int(2)};
        const Partition partition = kind == PartitionKind::rows   ? Partition::rows(shape)
                                    : kind == PartitionKind::cols ? Partition::cols(shape)
                                    : kind == PartitionKind::flat ? Partition::flat(shape)
                                    : kind == PartitionKind::flat_buffer
                                        ? Partition::flat_buffer(shape, offset, total)
                                        : Partition::replicated(shape);
        add(group, partition, Kokkos::subview(stack, layer, Kokkos::ALL, Kokkos::ALL));
        offset += shape.size();
      }
    }
    seconds();
  }

  double seconds() {
    return seconds_of(optimizer_.communicator(), [this] {
      if (how_ == Gradients::averaged) parallel_.average_gradients(gradients_);
      how_ == Gradients::local ? optimizer_.step(LocalGradients{}) : optimizer_.step();
    });
  }

  double predicted_seconds(const CostModel& costs) {
    detail::PlanSettings settings{mesh_->size, detail::processor_of<Exec>,
                                  optimizer_.distribution()};
    settings.distribution.costs = costs;
    return forecast(problems_, make_distributed_plan(problems_, settings), settings).seconds;
  }

 private:
  template <class Whole>
  void add(AnyGroup group, const Partition& partition, const Whole& gradient) {
    const Place place = optimizer_.communicator().place();
    const Shape shape = partition.shard(place).shape;
    const auto shard = [&] {
      const auto& memory = memory_.emplace_back("kmuon::bench::shard", shape.size());
      const TensorRef<Exec::memory_space> ref{memory.data(), ScalarType::fp32, shape};
      cut_shard(Exec{}, partition, place, gradient, ref);
      return ref;
    };
    const auto own = shard();
    gradients_.emplace_back(own);
    optimizer_.add(group, std::to_string(problems_.size()), shard(), own, partition);
    add_problems(problems_, {partition, *mesh_}, partition.shape(),
                 detail::matricize(detail::readable<Exec>(gradient), {}), ScalarType::fp32,
                 [this](const detail::Block&) { return work_; });
  }

  std::deque<Kokkos::View<float*>> memory_;
  std::vector<DataParallel<Exec>::Gradient> gradients_;
  Optimizer<Exec> optimizer_;
  DataParallel<Exec> parallel_;
  Gradients how_;
  std::shared_ptr<const MatrixWork> work_ = detail::polar_alone({});
  std::shared_ptr<const detail::Mesh> mesh_;
  std::vector<detail::ShardedProblem> problems_;
};

void compare(const Communicator& comm, const std::string& text, bool fits) {
  std::smatch parts;
  detail::require(std::regex_match(text, parts, std::regex("([^:]+):([^:u][^:]*)(?::(.+))?")),
                  detail::Quoted{text}, " is not like gpt2:rows or 4x64x512:cols:gram");
  const std::vector<Matrices> shapes = parse_shapes(shapes_of(parts[1]));
  ShardedStep alone(Communicator{}, shapes, PartitionKind::replicated);
  const auto seconds_of_copies = [&] { return seconds_of(comm, [&] { alone.seconds(); }); };
  CostModel costs = detail::typical_costs(detail::processor_of<Exec>);
  const double flops = alone.predicted_seconds(costs) * costs.flops_per_second;
  if (fits) {
    constexpr Index large = Index{16} << 20;
    costs = {flops / seconds_of_copies(), large / seconds_to_pass_on(comm, large),
             seconds_to_pass_on(comm, 1)};
  }
  const Gradients how = parts[2] == "local"      ? Gradients::local
                        : parts[2] == "averaged" ? Gradients::averaged
                                                 : Gradients::given;
  ShardedStep shared(
      comm, shapes,
      how == Gradients::given ? parse<PartitionKind>(parts.str(2)) : PartitionKind::replicated,
      {.strategy = parts[3].matched ? parse<Strategy>(parts.str(3)) : Strategy::automatic,
       .costs = costs},
      how);

  std::vector<double> one, all, copies, ratios, limits;
  while (std::ssize(all) < turns || std::reduce(all.begin(), all.end()) < least_seconds) {
    one.push_back(comm.rank() == 0 ? alone.seconds() : 0);
    all.push_back(shared.seconds());
    ratios.push_back(one.back() / all.back());
    copies.push_back(seconds_of_copies());
    limits.push_back(comm.size() * one.back() / copies.back());
  }
  if (comm.rank() != 0) return;
  if (fits) costs.flops_per_second = flops / median(copies);  // a shared machine's rate drifts
  std::printf("| %s | %.0f | %.0f | %.2f× | %.2f× |", text.c_str(), 1e3 * median(one),
              1e3 * median(all), median(ratios), median(limits));
  const double predicted = shared.predicted_seconds(costs);
  if (how == Gradients::given)  // the model has no gradients' traffic
    std::printf(" %.0f | %.2f× |\n", 1e3 * predicted, flops / costs.flops_per_second / predicted);
  else
    std::printf(" | |\n");
  std::fflush(stdout);
}

}  // namespace
}  // namespace kmuon::bench

int main(int argc, char** argv) try {
  const kmuon::World world;
  const kmuon::detail::QuietKokkos kokkos;
  const kmuon::Communicator comm = world.communicator();
  std::vector<std::string> cases(argv + 1, argv + argc);
  const bool fits = std::erase(cases, "--fit") > 0;
  if (cases.empty()) {
    cases = {"gpt2:rows",        "gpt2:cols",       "gpt2:flat",  "gpt2:flat-buffer",
             "gpt2:replicated",  "gpt2:averaged",   "gpt2:local", "1x512x16384:cols",
             "1x16384x512:rows", "1x2048x2048:rows"};
  }
  if (comm.rank() == 0) {
    std::printf(
        "| work | 1 rank, ms | %d ranks, ms | ratio | the machine's limit | predicted, ms | "
        "predicted ratio |\n"
        "|---|---|---|---|---|---|---|\n",
        comm.size());
  }
  for (const std::string& text : cases) kmuon::bench::compare(comm, text, fits);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kmuon_scaling: %s\n", error.what());
  return 2;
}
