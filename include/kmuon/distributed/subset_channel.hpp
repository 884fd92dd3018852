// A subset's two collectives, on the blocks of a buffer.
#pragma once

#include <kmuon/core/phase.hpp>
#include <kmuon/distributed/region.hpp>
#include <kmuon/distributed/subset.hpp>
#include <kmuon/exec/elementwise.hpp>

namespace kmuon::detail {

/// The blocks lie in the first half of its buffer, and a sum's terms arrive in the second.
template <class Executor>
class SubsetChannel {
 public:
  using ExecSpace = typename Executor::execution_space;

  SubsetChannel(const ExecSpace& exec, const Communicator& comm, Subset ranks, const Region& buffer)
      : exec_(exec),
        channel_(channel_of(comm)),
        ranks_(ranks),
        rank_(comm.rank()),
        blocks_(buffer.part(0, std::ssize(buffer.bytes) / 2)),
        terms_(buffer.part(capacity(), capacity())) {}

  static Index buffer_bytes(Index capacity) { return 2 * round_up(capacity, cache_line); }

  [[nodiscard]] std::byte* blocks() const { return blocks_.bytes.data(); }
  [[nodiscard]] Index capacity() const { return std::ssize(blocks_.bytes); }

  /// Of floats or doubles. The other members' blocks are left with partial sums.
  void reduce_scatter(const BlockStarts& start, ScalarType type) const {
    for (const Hop& hop : reduce_scatter_hops(ranks_, rank_, start)) {
      take(hop, terms_);
      for (const auto& [peer, offset, bytes] : hop.receives) {
        map_matrices(Executor(exec_), 1, {1, bytes / size_of(type)}, Add{},
                     Lines{{terms_.bytes.data() + offset, type}}, Lines{{blocks() + offset, type}});
      }
    }
  }

  void all_gather(const BlockStarts& start) const {
    for (const Hop& hop : all_gather_hops(ranks_, rank_, start)) take(hop, blocks_);
  }

 private:
  void take(const Hop& hop, const Region& to) const {
    const Phase phase("kmuon::transfer::shared");
    channel_.follow(exec_);
    channel_.exchange(blocks_, hop.sends, to, hop.receives).wait();
  }

  const ExecSpace& exec_;
  Channel& channel_;
  Subset ranks_;
  int rank_;
  Region blocks_, terms_;
};

}  // namespace kmuon::detail
