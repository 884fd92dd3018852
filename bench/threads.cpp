// What many threads would make of a workload, from the real tasks of each launch. They are timed
// one after another, and then dealt out on paper, so caches and memory are left out.
#include <chrono>
#include <map>
#include <queue>

#include "benchmarks.hpp"

namespace kmuon::bench {
namespace {

using namespace detail;

constexpr double barrier_seconds = 1e-6;  // for each doubling of the threads

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Tally {
  double work = 0;    // in tasks
  double span = 0;    // from the first task's start to the last one's end
  double serial = 0;  // outside of tasks
  double barriers = 0;

  [[nodiscard]] double seconds() const { return span + serial; }
};

using Executor = HostExecutor<Kokkos::DefaultHostExecutionSpace>;

struct OnPaper final : Workers {
  OnPaper(int number, Tally* into) : threads(number), tally(into) {}

  int threads;
  Tally* tally;

  [[nodiscard]] int count() const override { return threads; }

  void deal(Index count, LoopBody body) override {
    const double entered = now();
    std::priority_queue<double, std::vector<double>, std::greater<>> free_at(
        {}, std::vector<double>(threads));
    double last = 0;
    for (Index i = 0; i < count; ++i) {
      const double start = now();
      body(0, i);
      const double took = now() - start;
      tally->work += took;
      last = std::max(last, free_at.top() + took);
      free_at.push(free_at.top() + took);
      free_at.pop();
    }
    tally->span += last + barrier_seconds * std::log2(threads);
    tally->serial -= now() - entered;
    ++tally->barriers;
  }
};

// The best of three, since one disturbed task delays its whole launch.
Tally rehearse(const LocalPlan& plan, const Entry& entry, int threads) {
  const MatrixFunction& function = plan.functions[entry.function];
  const Block& block = function.problem.block;
  const Stack<float> gradient = gradients_of({1, block.rows, block.columns});
  const Stack<float> result("kmuon::bench::result", 1, block.rows, block.columns);
  Arena arena;
  Outcome outcome;
  const Slot slot = CopyUpdate::slot(block, fold(readable<Exec>(gradient), {1, 2}),
                                     fold(writable<Exec>(result), {1, 2}));
  const RuleKernels<Executor> kernels{launch_pass<CopyUpdate>, launch_pass<CopyUpdate>};
  const Entry first{.slot = 0, .corner = {}, .chunks = {block.rows, block.columns}};
  std::array<Tally, 3> tallies{};
  for (Tally& tally : tallies) {
    OnPaper paper(threads, &tally);
    const double start = now();
    run_batch(make_engine<float>(Executor(&paper), EngineKind::portable, Precision::fp32, arena),
              function, kernels, {1, {&slot, &first, nullptr}, {&first, 1}, &slot, {&outcome, 1}});
    tally.serial += now() - start;
  }
  return std::ranges::min(tallies, {}, &Tally::seconds);
}

// Threads draw the matrices in order, and then join groups as WorkSharingGroup::help has them.
template <class TallyOf>
double per_thread_seconds(const LocalPlan& plan, int threads, const TallyOf& tally_of) {
  struct Work {
    Entry entry;
    int workers = 1;
    double left = 1;
  };
  std::vector<Work> open;
  const auto pace = [&](const Work& w) { return tally_of(w.entry, w.workers).seconds(); };
  const auto share = [&](const Work& w) {
    return w.workers < WorkSharingGroup::max_workers
               ? plan.functions[w.entry.function].flops / w.workers
               : 0;
  };
  double time = 0;
  for (auto next = plan.per_thread.begin(); next != plan.per_thread.end() || !open.empty();) {
    for (; threads > 0 && next != plan.per_thread.end(); --threads) open.push_back({*next++});
    for (; threads > 0 && share(std::ranges::max(open, {}, share)) > 0; --threads)
      ++std::ranges::max_element(open, {}, share)->workers;
    const auto soonest =
        std::ranges::min_element(open, {}, [&](const Work& w) { return w.left * pace(w); });
    const double passed = soonest->left * pace(*soonest);
    for (Work& w : open) w.left -= passed / pace(w);
    time += passed;
    threads += soonest->workers;
    open.erase(soonest);
  }
  return time;
}

void predict(benchmark::State& state, const std::vector<Matrices>& shapes, int threads) {
  LocalPlan plan(Processor::cpu);
  const auto polar_work = polar_alone({});
  for (const auto& [count, rows, cols] : shapes) {
    for (Index i = 0; i < count; ++i)
      plan.add({{rows, cols, 0, 0, rows, cols, true}, count, ScalarType::fp32, polar_work},
               {0, {}});
  }
  plan.divide_among(threads);
  std::map<std::pair<int, int>, Tally> known;
  const auto tally_of = [&](const Entry& entry, int workers) {
    const auto [found, is_new] = known.try_emplace({entry.function, workers});
    if (is_new) found->second = rehearse(plan, entry, workers);
    return found->second;
  };
  double seconds = per_thread_seconds(plan, threads, tally_of);
  double work = 0, serial = 0, barriers = plan.per_thread.empty() ? 0 : 1;
  for (const Entry& entry : plan.per_thread) work += tally_of(entry, 1).seconds();
  for (const Entry& entry : plan.shared) {
    const Tally tally = tally_of(entry, threads);
    seconds += tally.seconds();
    work += tally_of(entry, 1).seconds();
    serial += tally.serial;
    barriers += tally.barriers;
  }
  for ([[maybe_unused]] const auto iteration : state) state.SetIterationTime(seconds);
  state.counters.insert({{"efficiency", work / threads / seconds},
                         {"serial_ms", 1e3 * serial},
                         {"barriers", barriers}});
}

}  // namespace

void add_thread_predictions() {
  if (!obstacle(EngineKind::x86, Precision::int16, processor_of<Exec>).empty()) return;
  for (const std::string name : {"gpt2", "1x4096x4096", "1x2048x8192"}) {
    for (const int threads : {16, 64, 128}) {
      benchmark::RegisterBenchmark(concat("predicted/", name, "/", threads).c_str(), predict,
                                   parse_shapes(shapes_of(name)), threads)
          ->UseManualTime()
          ->Iterations(1)
          ->Unit(benchmark::kMillisecond);
    }
  }
}

}  // namespace kmuon::bench
