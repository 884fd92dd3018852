#include <kmuon/distributed/route.hpp>

#include <map>
#include <tuple>

#include <kmuon/core/memory.hpp>

namespace kmuon::detail {
namespace {

// All patches that go between a worker and the ranks with one shard, in one message. Sender and
// receiver list the same patches, and two ranks' bundles, in the same order.
struct Bundle {
  ShardPlacement sharding{};
  std::vector<Move> moves;
};

// By how the tensors are replicated, and then by the shard, or by the worker.
using Bundles = std::map<std::tuple<int, int, int>, Bundle>;

class Router {
 public:
  Router(std::span<const ShardedProblem> problems, const PlanSettings& settings, int rank)
      : problems_(problems), settings_(settings), me_(rank) {}

  Route route(const Round& round) {
    std::vector<std::optional<BufferRows>> stages;
    stages.reserve(round.matrices.size());
    for (const MatrixPlacement& matrix : round.matrices) stages.push_back(take_part(matrix));
    route_.there = there(bundle(round.matrices, stages, true));
    for (std::size_t first = 0, end = 0; first < round.matrices.size(); first = end) {
      while (end < round.matrices.size() &&
             round.matrices[end].exchange == round.matrices[first].exchange)
        ++end;
      route_.back.push_back(back(bundle(std::span(round.matrices).subspan(first, end - first),
                                        std::span(stages).subspan(first), false)));
    }
    return std::move(route_);
  }

 private:
  struct Sides {
    Bundles as_worker;   // by shard
    Bundles with_shard;  // by worker
  };

  static Index staged_bytes(const ShardedProblem& problem, const Area& area) {
    return round_up(area.size() * size_of(problem.carried), cache_line);
  }

  std::optional<BufferRows> take_part(const MatrixPlacement& matrix) {
    if (!matrix.ranks.contains(me_)) return std::nullopt;
    const ShardedProblem& problem = problems_[matrix.problem];
    const Area area = matrix.part(me_);
    Entry& entry = route_.entries.emplace_back(Entry{matrix.problem, area.corner});
    if (problem.is_private(area, me_)) return std::nullopt;
    const Index element = size_of(problem.carried);
    const Index corner = (area.corner.row * area.columns + area.corner.column) * element;
    entry.is_staged = true;
    entry.stage = {route_.stage_bytes - corner, problem.carried, area.columns};
    entry.weights_at = staged_bytes(problem, area);
    route_.stage_bytes += entry.weights_at * (problem.work->reads_weight ? 2 : 1);
    return entry.stage;
  }

  void add(Bundles& bundles, int key, const MatrixPlacement& matrix, int worker, int shard,
           BufferRows stage, bool is_gather) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    const ShardPlacement& sharding = problem.sharding;
    for (const Patch& patch : problem.patches(matrix.part(worker), shard)) {
      Bundle& bundle = bundles[{sharding.mesh->number, sharding.spread.replicas, key}];
      bundle.sharding = sharding;
      bundle.moves.push_back({End::nowhere,
                              End::nowhere,
                              matrix.problem,
                              matrix.area.corner.matrix,
                              patch,
                              {0, settings_.wire_type(problem), patch.columns.count},
                              stage});
      if (!is_gather || !problem.work->reads_weight) continue;
      Move weights = bundle.moves.back();
      weights.of_weights = true;
      weights.wire.type = problem.carried;
      weights.stage.offset += staged_bytes(problem, matrix.part(worker));
      bundle.moves.push_back(weights);
    }
  }

  [[nodiscard]] Sides bundle(std::span<const MatrixPlacement> matrices,
                             std::span<const std::optional<BufferRows>> stages,
                             bool is_gather) const {
    Sides sides;
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      const MatrixPlacement& matrix = matrices[i];
      const ShardedProblem& problem = problems_[matrix.problem];
      if (stages[i]) {
        const auto [first, end] = problem.shards_of(matrix.part(me_));
        for (int shard = first; shard < end; ++shard)
          add(sides.as_worker, shard, matrix, me_, shard, *stages[i], is_gather);
      }
      const int shard = problem.sharding.shard_of(me_);
      if (!has_strangers(matrix, shard)) continue;
      for (int worker = matrix.ranks.first; worker < matrix.ranks.end(); ++worker) {
        if (worker != me_) add(sides.with_shard, worker, matrix, worker, shard, {}, is_gather);
      }
    }
    return sides;
  }

  // Whether some of a shard lies in other ranks' parts. If not, they need not be searched.
  [[nodiscard]] bool has_strangers(const MatrixPlacement& matrix, int shard) const {
    const ShardedProblem& problem = problems_[matrix.problem];
    return problem.held(matrix.part(me_), shard) < problem.held(matrix.area, shard);
  }

  static Message put_on_wire(Transfer& transfer, Bundle& bundle, int peer) {
    const Index start = transfer.wire_bytes;
    for (Move& move : bundle.moves) {
      move.wire.offset = transfer.wire_bytes;
      transfer.wire_bytes += round_up(move.patch.size() * size_of(move.wire.type), 8);
    }
    return {peer, start, transfer.wire_bytes - start};
  }

  static void append(std::vector<Move>& moves, const Bundle& bundle, End from, End to) {
    for (Move move : bundle.moves) {
      std::tie(move.from, move.to) = std::pair(from, to);
      moves.push_back(move);
    }
  }

  // A worker reads from the replicas that have its own number.
  [[nodiscard]] bool supplies(const ShardPlacement& sharding, int worker) const {
    return sharding.replica_of(me_) == sharding.replica_of(worker);
  }

  [[nodiscard]] Transfer there(Sides sides) const {
    Transfer transfer;
    for (auto& [key, bundle] : sides.with_shard) {
      if (!supplies(bundle.sharding, std::get<2>(key))) continue;
      transfer.sends.push_back(put_on_wire(transfer, bundle, std::get<2>(key)));
      append(transfer.before, bundle, End::tensor, End::wire);
    }
    for (auto& [key, bundle] : sides.as_worker) {
      const int source =
          bundle.sharding.rank_with(std::get<2>(key), bundle.sharding.replica_of(me_));
      if (source != me_) transfer.receives.push_back(put_on_wire(transfer, bundle, source));
      append(transfer.after, bundle, source == me_ ? End::tensor : End::wire, End::stage);
    }
    return transfer;
  }

  [[nodiscard]] Transfer back(Sides sides) const {
    Transfer transfer;
    for (auto& [key, bundle] : sides.as_worker) {
      const ShardPlacement& sharding = bundle.sharding;
      if (sharding.replicas() == 1 && sharding.shard_of(me_) == std::get<2>(key)) {
        append(transfer.before, bundle, End::stage, End::tensor);
        continue;
      }
      Message message = put_on_wire(transfer, bundle, me_);
      append(transfer.before, bundle, End::stage, End::wire);
      for (int replica = 0; replica < sharding.replicas(); ++replica) {
        message.peer = sharding.rank_with(std::get<2>(key), replica);
        if (message.peer != me_) transfer.sends.push_back(message);
        // From the wire, so that a narrow one rounds this replica as it does the others.
        if (message.peer == me_) append(transfer.after, bundle, End::wire, End::tensor);
      }
    }
    for (auto& [key, bundle] : sides.with_shard) {
      transfer.receives.push_back(put_on_wire(transfer, bundle, std::get<2>(key)));
      append(transfer.after, bundle, End::wire, End::tensor);
      if (!supplies(bundle.sharding, std::get<2>(key)))
        append(transfer.before, bundle, End::tensor, End::nowhere);
    }
    return transfer;
  }

  std::span<const ShardedProblem> problems_;
  PlanSettings settings_;
  int me_;
  Route route_;
};

}  // namespace

Route make_route(std::span<const ShardedProblem> problems, const Round& round,
                 const PlanSettings& settings, int rank) {
  return Router(problems, settings, rank).route(round);
}

LocalPlan make_local_plan(std::span<const ShardedProblem> problems, const Round& round,
                          std::span<const Entry> entries, const PlanSettings& settings, int rank) {
  std::optional<Slice> slice;
  if (const MatrixPlacement* const shared = round.shared_by(rank)) {
    const Area own = shared->part(rank);
    slice = {own.corner, own.rows, own.columns, shared->tall};
  }
  LocalPlan plan(settings.processor, slice);
  for (const Entry& entry : entries) plan.add(problems[entry.slot], entry);
  return plan;
}

}  // namespace kmuon::detail
