#include <kmuon/partition/grid.hpp>

#include <algorithm>

namespace kmuon::detail {
namespace {

Interval block_of(Interval whole, int parts, Index number) {
  const Index block = ceil_div(whole.size(), parts);
  return {std::min(whole.first + number * block, whole.end),
          std::min(whole.first + (number + 1) * block, whole.end)};
}

}  // namespace

Box all_of(const Shape& shape) {
  Box box{};
  for (int axis = 0; axis < shape.rank(); ++axis) box[axis].end = shape[axis];
  return box;
}

int Grid::shards() const {
  int count = 1;
  for (const AxisCut& cut : cuts) count *= cut.parts;
  return count;
}

Box Grid::box_of(const Shape& shape, int shard) const {
  Box box = all_of(shape);
  for (int later = shards(); const auto [axis, parts] : cuts) {
    later /= parts;
    box[axis] = block_of(box[axis], parts, shard / later % parts);
  }
  return box;
}

int Grid::shard_at(const Shape& shape, const std::array<Index, max_rank>& element) const {
  Box box = all_of(shape);
  Index shard = 0;
  for (const auto [axis, parts] : cuts) {
    const Index number = (element[axis] - box[axis].first) / ceil_div(box[axis].size(), parts);
    box[axis] = block_of(box[axis], parts, number);
    shard = shard * parts + number;
  }
  return static_cast<int>(shard);
}

}  // namespace kmuon::detail
