#include <kmuon/distributed/buckets.hpp>

#include <algorithm>
#include <deque>

namespace kmuon::detail {
namespace {

// What a rank has of one row, and has yet to put into buckets.
struct RestOfRow {
  int slot;
  ScalarType type;
  Index first;
  Index count;
};

}  // namespace

ScalarType sum_type(std::span<const SpreadRow> rows) {
  const auto is_in_fp64 = [](const SpreadRow& row) { return is_wide(row.type); };
  return std::ranges::any_of(rows, is_in_fp64) ? ScalarType::fp64 : ScalarType::fp32;
}

std::vector<BucketMoves> fill_buckets(CollectiveOp collective, std::span<const SpreadRow> rows,
                                      Place place, Index bucket_bytes) {
  const bool sums = collective != CollectiveOp::all_gather;
  const bool gathers = collective != CollectiveOp::reduce_scatter;
  const ScalarType summed = sum_type(rows);
  std::vector<std::deque<RestOfRow>> left(place.world);
  std::vector<Index> own_bytes(place.world);
  Index total = 0;
  for (int slot = 0; slot < std::ssize(rows); ++slot) {
    const Spread& spread = rows[slot].spread;
    if (spread.line == 0) continue;
    const ScalarType type = sums ? wider(rows[slot].type, summed) : rows[slot].type;
    for (int rank = spread.shard_at(0); rank <= spread.shard_at(spread.line - 1); ++rank) {
      left[rank].push_back({slot, type, spread.start(rank), spread.length(rank)});
      own_bytes[rank] += spread.length(rank) * size_of(type);
    }
    total += spread.line * size_of(type);
  }

  const Index count = ceil_div(total, bucket_bytes);
  std::vector<BucketMoves> buckets;
  while (!std::ranges::all_of(left, [](const auto& own) { return own.empty(); })) {
    BucketMoves& bucket = buckets.emplace_back();
    Index used = 0;
    for (int rank = 0; rank < place.world; ++rank) {
      bucket.starts.push_back(used);
      for (Index room = ceil_div(own_bytes[rank], count); room > 0 && !left[rank].empty();) {
        RestOfRow& rest = left[rank].front();
        const Index length = lesser(rest.count, ceil_div(room, size_of(rest.type)));
        const auto move = [&](End from, End to) {
          return Move{from, to, rest.slot, 0, {{0, 1}, {rest.first, length}}, {used, rest.type}};
        };
        const bool is_own = rank == place.rank;
        if (sums || is_own) bucket.in.push_back(move(End::tensor, End::wire));
        if (gathers || is_own) bucket.out.push_back(move(End::wire, End::tensor));
        room -= length * size_of(rest.type);
        used += round_up(length * size_of(rest.type), sizeof(Word));
        rest.first += length;
        rest.count -= length;
        if (rest.count == 0) left[rank].pop_front();
      }
    }
    bucket.starts.push_back(used);
  }
  return buckets;
}

}  // namespace kmuon::detail
