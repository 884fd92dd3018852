#include <kmuon/optim/owners.hpp>

#include <algorithm>
#include <deque>
#include <numeric>

namespace kmuon::detail {
namespace {

template <class Predicate>
std::vector<Index> parameters_that(const Registry& registry, const Predicate& holds) {
  std::vector<Index> found;
  for (Index i = 0; i < std::ssize(registry.records); ++i) {
    if (holds(registry.records[i])) found.push_back(i);
  }
  return found;
}

Partition lying_on(Subset ranks, const Shape& shape, int world) {
  const Index block = ceil_div(shape.size(), ranks.size);
  return Partition::flat_buffer(shape, ranks.first * block, world * block);
}

// A tensor's matrices as one, which has their flops and cannot be sliced.
ShardedProblem as_one_matrix(const ShardedProblem& first, double flops) {
  const Shape shape{1, first.shape.size()};
  const Cut whole = cut(contiguous(nullptr, first.source, shape, Order::row_major), {});
  std::vector<ShardedProblem> one;
  add_problems(one, first.sharding, shape, whole, first.source, [&](const Block&) {
    return std::make_shared<const MatrixWork>(MatrixWork{.flops = flops});
  });
  return one.front();
}

// What an owner has yet to put into buckets.
struct Piece {
  int slot;
  ScalarType type;
  Index first;
  Index count;
};

}  // namespace

bool is_replicated_over_world(const Record& record) {
  return record.window.partition.kind() == PartitionKind::replicated &&
         record.sharding.mesh->number == 0;
}

std::vector<Index> without_owners(const Registry& registry, int world) {
  return parameters_that(registry, [&](const Record& record) {
    return world > 1 && is_replicated_over_world(record) && record.weight.tensor.shape.size() > 0;
  });
}

std::vector<Index> with_owners(const Registry& registry, bool needs_gradient) {
  return parameters_that(registry, [&](const Record& record) {
    return record.replica && (record.gradient || !needs_gradient);
  });
}

std::vector<Partition> choose_owners(const Registry& registry, std::span<const Index> parameters,
                                     const PlanSettings& settings) {
  const int world = settings.world;
  Works works;
  std::vector<std::vector<ShardedProblem>> blocks(parameters.size());
  std::vector<double> flops(parameters.size());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Record& record = registry.records[parameters[i]];
    if (record.cut.blocks.empty()) continue;
    // Not the record's own cut, which follows this rank's layout.
    const Tensor& weight = record.weight.tensor;
    add_problems(blocks[i], record.sharding, weight.shape,
                 cut(contiguous(nullptr, weight.type, weight.shape, Order::row_major), record.form),
                 weight.type, [&](const Block& block) {
                   return works.of(*registry.groups[record.group], record.group, block);
                 });
    for (const Problem& block : blocks[i])
      flops[i] += static_cast<double>(block.matrices) * block.likely_flops(settings.processor);
  }
  const double share = std::reduce(flops.begin(), flops.end()) / world;

  std::vector<Subset> owners(parameters.size(), {0, world});
  std::vector<ShardedProblem> jobs;
  std::vector<Subset*> owners_of_job;
  for (int next = 0; Subset & own : owners) {
    const Index i = &own - owners.data();
    const Record& record = registry.records[parameters[i]];
    const Index matrices = record.cut.matrices * std::ssize(record.cut.blocks);
    if (matrices == 0) {  // its work is in proportion to its size
      own.size = static_cast<int>(
          lesser<Index>(world, ceil_div(record.weight.tensor.shape.size(), Chunks::elements)));
      own.first = next + own.size > world ? 0 : next;
      next = own.end();
    } else if (matrices == 1 || flops[i] <= share) {
      const ShardedProblem& first = blocks[i].front();
      jobs.push_back(matrices == 1 ? first : as_one_matrix(first, flops[i]));
      owners_of_job.push_back(&own);
    }
  }
  for (const Round& round : make_distributed_plan(jobs, settings).rounds) {
    for (const MatrixPlacement& job : round.matrices) *owners_of_job[job.problem] = job.ranks;
  }

  std::vector<Partition> partitions;
  partitions.reserve(owners.size());
  for (std::size_t i = 0; i < owners.size(); ++i)
    partitions.push_back(
        lying_on(owners[i], registry.records[parameters[i]].weight.tensor.shape, world));
  return partitions;
}

ScalarType sum_type(const Registry& registry, std::span<const Index> parameters) {
  const auto is_in_fp64 = [&](Index i) { return is_wide(registry.records[i].weight.tensor.type); };
  return std::ranges::any_of(parameters, is_in_fp64) ? ScalarType::fp64 : ScalarType::fp32;
}

std::vector<OwnersBucket> fill_buckets(const Registry& registry, std::span<const Index> parameters,
                                       Direction direction, Place place, Index bucket_bytes) {
  const bool reduces = direction == Direction::to_owners;
  const ScalarType summed = sum_type(registry, parameters);
  std::vector<std::deque<Piece>> pieces(place.world);
  std::vector<Index> owned_bytes(place.world);
  Index total = 0;
  for (int slot = 0; slot < std::ssize(parameters); ++slot) {
    const Record& record = registry.records[parameters[slot]];
    const Spread& spread = record.sharding.spread;
    const ScalarType own = record.weight.tensor.type, type = reduces ? wider(own, summed) : own;
    for (int rank = spread.shard_at(0); rank <= spread.shard_at(spread.line - 1); ++rank) {
      pieces[rank].push_back({slot, type, spread.start(rank), spread.length(rank)});
      owned_bytes[rank] += spread.length(rank) * size_of(type);
    }
    total += spread.line * size_of(type);
  }

  const Index count = ceil_div(total, bucket_bytes);
  std::vector<OwnersBucket> buckets;
  while (!std::ranges::all_of(pieces, [](const auto& left) { return left.empty(); })) {
    OwnersBucket& bucket = buckets.emplace_back();
    Index used = 0;
    for (int rank = 0; rank < place.world; ++rank) {
      bucket.starts.push_back(used);
      for (Index room = ceil_div(owned_bytes[rank], count); room > 0 && !pieces[rank].empty();) {
        Piece& piece = pieces[rank].front();
        const Index length = lesser(piece.count, ceil_div(room, size_of(piece.type)));
        const auto move = [&](End from, End to) {
          return Move{from, to, piece.slot, 0, {{0, 1}, {piece.first, length}}, {used, piece.type}};
        };
        const bool is_own = rank == place.rank;
        if (reduces || is_own) bucket.in.push_back(move(End::tensor, End::wire));
        if (!reduces || is_own) bucket.out.push_back(move(End::wire, End::tensor));
        room -= length * size_of(piece.type);
        used += round_up(length * size_of(piece.type), sizeof(Word));
        piece.first += length;
        piece.count -= length;
        if (piece.count == 0) pieces[rank].pop_front();
      }
    }
    bucket.starts.push_back(used);
  }
  return buckets;
}

}  // namespace kmuon::detail
