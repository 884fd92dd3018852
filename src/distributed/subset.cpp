#include <kmuon/distributed/subset.hpp>

#include <algorithm>

#include <kmuon/core/shape.hpp>

namespace kmuon::detail {

BlockStarts even_blocks(Index count, Index bytes, int members) {
  return [=](int member) { return std::min(count, member * ceil_div(count, members)) * bytes; };
}

std::vector<Hop> all_gather_hops(Subset ranks, int rank, const BlockStarts& start) {
  const int size = ranks.size, me = rank - ranks.first;
  // Blocks count round the circle, so they may take two messages.
  const auto messages = [&](int peer, int first, int count) {
    std::vector<Message> all;
    const auto add = [&](int from, int to) {
      if (const Index offset = start(from), bytes = start(to) - offset; bytes > 0)
        all.push_back({ranks.first + peer, offset, bytes});
    };
    add(first, std::min(first + count, size));
    add(0, std::max(first + count - size, 0));
    return all;
  };
  std::vector<Hop> hops;
  for (int distance = 1; distance < size; distance *= 2) {
    const int count = std::min(distance, size - distance), ahead = (me + distance) % size;
    Hop hop{messages((me + size - distance) % size, me, count), messages(ahead, ahead, count)};
    if (!hop.sends.empty() || !hop.receives.empty()) hops.push_back(std::move(hop));
  }
  return hops;
}

std::vector<Hop> reduce_scatter_hops(Subset ranks, int rank, const BlockStarts& start) {
  std::vector<Hop> hops = all_gather_hops(ranks, rank, start);
  std::ranges::reverse(hops);
  for (Hop& hop : hops) std::swap(hop.sends, hop.receives);
  return hops;
}

}  // namespace kmuon::detail
