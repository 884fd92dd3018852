#include <kmuon/batch/local_plan.hpp>

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <tuple>

namespace kmuon::detail {
namespace {

// Above this, a workspace for each thread would cost more memory than barriers cost time.
constexpr Index largest_solo_workspace = Index{64} << 20;
// What sharing a matrix adds: traffic between caches, and the barriers, in flops of one core
// for each doubling of the threads.
constexpr double sharing_slowdown = 1.15;
constexpr double sharing_overhead = 2e7;

double time_together(double cost, int threads) {
  return cost * sharing_slowdown / threads + sharing_overhead * std::bit_width(threads - 1U);
}

// How many of the costliest matrices to share, so that all are done soonest.
std::size_t best_number_shared(std::span<const double> costs, int threads) {
  double left = std::accumulate(costs.begin(), costs.end(), 0.0);
  double shared_time = 0;
  std::size_t best = 0;
  double best_time = INFINITY;
  for (std::size_t n = 0; n <= costs.size(); ++n) {
    const double next = n < costs.size() ? costs[n] : 0;
    const double longest =
        std::min(next, time_together(next, std::min(threads, WorkSharingGroup::max_workers)));
    const double time = shared_time + std::max(left / threads, longest);
    if (time <= best_time) std::tie(best, best_time) = std::pair(n, time);
    shared_time += time_together(next, threads);
    left -= next;
  }
  return best;
}

// A prediction: a GPU iterates on so many elements in the time that a batch's launches take.
constexpr Index most_zeros = Index{1} << 21;

}  // namespace

bool gains_from_help(double flops) { return time_together(flops, 2) < flops; }

void LocalPlan::add(const Problem& problem, Entry entry) {
  const auto [found, is_new] = known_.try_emplace(problem.kind(), known_.size());
  if (is_new) kinds.emplace_back(problem, slice_, processor_);
  entry.kind = found->second;
  entry.chunks = {kinds[entry.kind].slice.rows, kinds[entry.kind].slice.columns};
  shared.push_back(entry);
}

// Rows and columns of zeros stay zeros, and change nothing else.
void LocalPlan::join_similar_kinds() {
  std::vector<Index> counts(kinds.size()), elements(kinds.size());
  for (const Entry& entry : shared) {
    ++counts[entry.kind];
    elements[entry.kind] += entry.chunks.rows * entry.chunks.columns;
  }
  std::vector<int> order(kinds.size()), joined(kinds.size()), hosts;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int kind) { return kinds[kind].flops; });
  for (const int guest : order) {
    const auto frame_with = [&](int host) {
      const Slice &a = kinds[host].slice, &b = kinds[guest].slice;
      return Slice{{}, std::max(a.rows, b.rows), std::max(a.columns, b.columns), a.tall};
    };
    const auto host = std::ranges::find_if(hosts, [&](int kind) {
      const Slice frame = frame_with(kind);
      const Index zeros = (counts[kind] + counts[guest]) * frame.rows * frame.columns -
                          elements[kind] - elements[guest];
      return zeros <= most_zeros && kinds[kind].can_join(kinds[guest]);
    });
    if (host == hosts.end()) {
      hosts.push_back(joined[guest] = guest);
      continue;
    }
    joined[guest] = *host;
    counts[*host] += counts[guest];
    elements[*host] += elements[guest];
    MatrixFunction& plan = kinds[*host];
    const Slice frame = frame_with(*host);
    const auto is_smaller = [&](const Slice& s) {
      return s.rows * s.columns < frame.rows * frame.columns;
    };
    plan.has_smaller_matrices |= is_smaller(plan.slice) || is_smaller(kinds[guest].slice);
    plan.slice = frame;
  }
  for (Entry& entry : shared) entry.kind = joined[entry.kind];
}

void LocalPlan::divide_among(int threads) {
  if (!slice_ && processor_ == Processor::gpu) join_similar_kinds();
  std::ranges::stable_sort(shared, std::greater{}, [&](const Entry& entry) {
    return std::pair(kinds[entry.kind].flops, entry.kind);
  });
  if (slice_ || processor_ != Processor::cpu) return;
  std::vector<int> may_go_solo(kinds.size());
  std::ranges::transform(kinds, may_go_solo.begin(), [&](const MatrixFunction& kind) {
    return !kind.has_own_threads && kind.matrix_bytes(1) <= largest_solo_workspace;
  });
  const auto candidates = std::ranges::stable_partition(
      shared, [&](const Entry& entry) { return !may_go_solo[entry.kind]; });
  std::vector<double> costs;
  for (const Entry& entry : candidates) costs.push_back(kinds[entry.kind].flops);
  const auto first_solo =
      candidates.begin() + static_cast<Index>(best_number_shared(costs, threads));
  solo.assign(first_solo, shared.end());
  shared.erase(first_solo, shared.end());

  // A vector costs the same however many lanes are in use, and must not leave threads idle.
  while (draw_starts.back() < std::ssize(solo)) {
    const std::span rest = std::span(solo).subspan(draw_starts.back());
    const Index lanes = kinds[rest[0].kind].lanes;
    const Index alike =
        std::ranges::count(rest.first(lesser(lanes, std::ssize(rest))), rest[0].kind, &Entry::kind);
    const bool pays = 2 * alike > lanes && 2 * std::ssize(solo) > lanes * threads;
    draw_starts.push_back(draw_starts.back() + (pays ? alike : 1));
  }
}

}  // namespace kmuon::detail
