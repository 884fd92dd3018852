// Which ranks of a world hold which elements of which matrix. Index arithmetic alone.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include <kmuon/functions/problem.hpp>
#include <kmuon/partition/partition.hpp>

namespace kmuon::detail {

/// How a world's ranks fill copies of a smaller communicator. Position p is rank p % size of
/// copy p / size.
struct Mesh {
  int number;  // the same on all ranks, and another for each mesh
  int size;
  std::vector<int> position_of_rank;
  std::vector<int> rank_at;

  static std::shared_ptr<const Mesh> of_world(int world);
  /// `places` has each rank's place in its own copy.
  static std::shared_ptr<const Mesh> of_copies(int number, std::span<const Place> places);

  [[nodiscard]] Place place(int rank) const { return {position_of_rank[rank] % size, size}; }
};

/// One tensor's shards, each held by `replicas()` ranks.
struct ShardPlacement {
  ShardPlacement() = default;
  ShardPlacement(const Partition& partition, const Mesh& ranks);

  Grid grid{};      // without cuts, each shard is a range of row-major elements
  Spread spread{};  // a DTensor's has only its replicas
  const Mesh* mesh = nullptr;

  [[nodiscard]] int shards() const { return mesh->size / spread.replicas; }
  [[nodiscard]] int replicas() const {
    return static_cast<int>(mesh->position_of_rank.size()) / shards();
  }
  [[nodiscard]] int shard_of(int rank) const { return mesh->place(rank).rank / spread.replicas; }
  [[nodiscard]] int replica_of(int rank) const {
    const int position = mesh->position_of_rank[rank];
    return position / mesh->size * spread.replicas + position % spread.replicas;
  }
  [[nodiscard]] int rank_with(int shard, int replica) const {
    return mesh->rank_at[replica / spread.replicas * mesh->size + shard * spread.replicas +
                         replica % spread.replicas];
  }

  bool operator==(const ShardPlacement&) const = default;
};

/// `count` indices, in runs that start every `period`.
struct Stripe {
  Index first = 0;
  Index count = 0;
  Index run = count;
  Index period = 0;

  KOKKOS_FUNCTION Index operator[](Index i) const {
    return period == 0 ? first + i : first + i / run * period + i % run;
  }
  [[nodiscard]] KOKKOS_FUNCTION Index adjoining(Index i) const {
    return period == 0 ? run : run - i % run;
  }
};

/// Some rows and columns of one matrix.
struct Patch {
  Stripe rows;
  Stripe columns;

  [[nodiscard]] KOKKOS_FUNCTION Index size() const { return rows.count * columns.count; }
};

/// A rectangle of one matrix of a block, in the orientation of the block.
struct Area {
  Position corner;
  Index rows;
  Index columns;

  [[nodiscard]] Index size() const { return rows * columns; }
};

struct ShardRange {
  int first;
  int end;
};

/// A problem whose tensor is cut over the ranks.
struct ShardedProblem : Problem {
  ShardPlacement sharding;
  Shape shape;
  Folding folding;
  ScalarType carried;  // holds the input and the result without loss

  /// Of an element on its way to the rank that computes, with its weight if the function reads
  /// that.
  [[nodiscard]] Index gathered_bytes() const {
    return size_of(carried) * (work->reads_weight ? 2 : 1);
  }
  /// What a shard has of an area.
  [[nodiscard]] std::vector<Patch> patches(const Area& area, int shard) const;
  [[nodiscard]] Index held(const Area& area, int shard) const;
  /// Shards outside this range have nothing of the area.
  [[nodiscard]] ShardRange shards_of(const Area& area) const;
  /// Whether `rank` has all of the area, and no other rank any of it.
  [[nodiscard]] bool is_private(const Area& area, int rank) const {
    return sharding.replicas() == 1 && held(area, sharding.shard_of(rank)) == area.size();
  }
};

/// One for each block of a tensor. `source` is its type, and work_of(block) the block's work.
template <class WorkOf>
void add_problems(std::vector<ShardedProblem>& problems, const ShardPlacement& sharding,
                  const Shape& shape, const Matricized& matricized, ScalarType source,
                  const WorkOf& work_of, int rule = 0) {
  for (const Block& block : matricized.blocks) {
    problems.push_back({{block, matricized.matrices, source, work_of(block), rule},
                        sharding,
                        shape,
                        matricized.folding,
                        arithmetic_type(source)});
  }
}

/// Turns automatic deflation off where it would not pay on each of so many ranks, or where the host
/// must not wait. This goes by the number of matrices and not by their batches, so that less memory
/// changes no result.
void limit_deflation(std::span<ShardedProblem> problems, Processor processor, int world,
                     bool may_wait = true);

}  // namespace kmuon::detail
