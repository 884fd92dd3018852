// Some neighbouring ranks, and the messages of which their collectives are made.
//
// They are Bruck's: ⌈log₂ n⌉ hops for any n ranks, in which each rank gets every block once. No
// transport has to split, so that subsets can differ from round to round, and all sums have one
// order.
#pragma once

#include <functional>
#include <vector>

#include <kmuon/comm/channel.hpp>

namespace kmuon::detail {

struct Subset {
  int first = 0;
  int size = 1;

  [[nodiscard]] int end() const { return first + size; }
  [[nodiscard]] bool contains(int rank) const { return rank >= first && rank < end(); }

  bool operator==(const Subset&) const = default;
};

/// The byte at which a member's block starts. After the last member, it gives the end.
using BlockStarts = std::function<Index(int member)>;

/// `count` items of `bytes` each, in blocks of ⌈count / members⌉.
BlockStarts even_blocks(Index count, Index bytes, int members);

struct Hop {
  std::vector<Message> sends;
  std::vector<Message> receives;
};

/// Those that leave `rank` with every member's block.
std::vector<Hop> all_gather_hops(Subset ranks, int rank, const BlockStarts& start);
/// The same backwards. A rank that adds what it receives has the sum of its own block in the end.
std::vector<Hop> reduce_scatter_hops(Subset ranks, int rank, const BlockStarts& start);

}  // namespace kmuon::detail
