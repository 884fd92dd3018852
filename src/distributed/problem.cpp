#include <kmuon/distributed/problem.hpp>

#include <algorithm>
#include <map>
#include <numeric>

namespace kmuon::detail {
namespace {

// Calls visit(box) on the boxes that make up a shard. A range of row-major elements is the rest of
// a line, the rest of a plane, and so on, and then the start of each in turn.
template <class Visit>
void for_boxes(const Shape& shape, const ShardPlacement& sharding, int shard, const Visit& visit) {
  if (!sharding.grid.cuts.empty()) {
    const Box box = sharding.grid.box_of(shape, shard);
    if (std::ranges::count(std::span(box).first(shape.rank()), 0, &Interval::size) == 0) visit(box);
    return;
  }
  Interval left{sharding.spread.start(shard), sharding.spread.start(shard + 1)};
  while (left.size() > 0) {
    Box box = all_of(shape);
    int axis = 0;
    Index step = shape.size(1, shape.rank());
    for (; left.first % step != 0 || step > left.size(); step /= shape[++axis]) {
      const Index at = left.first / step % shape[axis];
      box[axis] = {at, at + 1};
    }
    const Index at = left.first / step % shape[axis];
    box[axis] = {at, std::min(at + left.size() / step, shape[axis])};
    visit(box);
    left.first += box[axis].size() * step;
  }
}

// The matrices, the rows or the columns of an area. One index walks through their axes.
struct Side {
  const Shape& shape;
  std::span<const int> axes;  // the slowest first
  Interval area;              // in the block
  // Where the block lies along that index.
  Index first = 0;
  Index run = 0;
  Index period = 0;

  [[nodiscard]] Index in_stack(Index i) const {
    return first + (period == 0 ? i : i / run * period + i % run);
  }
  // The area's first index that is not before this one of the stack.
  [[nodiscard]] Index in_area(Index i) const {
    const Index own =
        period == 0 ? i - first : i / period * run + std::clamp<Index>(i % period - first, 0, run);
    return std::clamp(own, area.first, area.end);
  }

  // Calls visit(interval) on the area's indices that lie in a box, in rising order.
  template <class Visit>
  void for_runs(const Box& box, const Visit& visit, std::size_t depth = 0, Index before = 0) const {
    Index step = 1, held = 1;
    for (std::size_t a = depth + 1; a < axes.size(); ++a) {
      step *= shape[axes[a]];
      held *= box[axes[a]].size();
    }
    const Interval own = axes.empty() ? Interval{0, 1} : box[axes[depth]];
    if (held == step) {
      const Interval found{in_area(before + own.first * step), in_area(before + own.end * step)};
      if (found.size() > 0) visit(found);
      return;
    }
    const Index end = std::min(own.end, (in_stack(area.end - 1) - before) / step + 1);
    for (Index i = std::max(own.first, (in_stack(area.first) - before) / step); i < end; ++i)
      for_runs(box, visit, depth + 1, before + i * step);
  }

  [[nodiscard]] Index count(const Box& box) const {
    Index sum = 0;
    for_runs(box, [&sum](Interval found) { sum += found.size(); });
    return sum;
  }

  [[nodiscard]] std::vector<Stripe> stripes(const Box& box) const {
    std::vector<Stripe> all;
    for_runs(box, [&all](Interval next) {
      if (!all.empty()) {
        Stripe& last = all.back();
        const Index gap = next.first - last[last.count - last.run];
        const bool extends = last.period == 0 && gap == last.run;
        if (extends || (next.size() == last.run && (last.period == 0 || gap == last.period))) {
          last.count += next.size();
          extends ? last.run = last.count : last.period = gap;
          return;
        }
      }
      all.push_back({next.first, next.size()});
    });
    return all;
  }

  // Narrows a box to the least one that holds the area.
  void narrow(Box& box) const {
    const Index low = in_stack(area.first), high = in_stack(area.end - 1);
    Index step = 1;
    for (auto axis = axes.rbegin(); axis != axes.rend(); step *= shape[*axis++]) {
      const Index extent = shape[*axis];
      if (low / step / extent == high / step / extent)
        box[*axis] = {low / step % extent, high / step % extent + 1};
    }
  }
};

std::array<Side, 3> sides_of(const ShardedProblem& problem, const Area& area) {
  const auto& [first_row_axis, first_column_axis, swapped, order] = problem.folding;
  const Block& block = problem.block;
  const std::span<const int> all(order.data(), problem.shape.rank());
  std::span down = all.first(first_column_axis).subspan(first_row_axis),
            across = all.subspan(first_column_axis);
  if (swapped) std::swap(down, across);
  const auto [matrix, row, column] = area.corner;
  return {{{problem.shape, all.first(first_row_axis), {matrix, matrix + 1}},
           {problem.shape,
            down,
            {row, row + area.rows},
            block.first_row,
            block.run,
            block.outputs_are_rows ? block.period : 0},
           {problem.shape,
            across,
            {column, column + area.columns},
            block.first_column,
            block.run,
            block.outputs_are_rows ? 0 : block.period}}};
}

}  // namespace

std::shared_ptr<const Mesh> Mesh::of_world(int world) {
  std::vector<int> ranks(world);
  std::iota(ranks.begin(), ranks.end(), 0);
  return std::make_shared<Mesh>(Mesh{0, world, ranks, ranks});
}

std::shared_ptr<const Mesh> Mesh::of_copies(int number, std::span<const Place> places) {
  const int world = static_cast<int>(places.size());
  Mesh mesh{number, places[0].world, std::vector<int>(world), std::vector<int>(world)};
  std::vector<int> copies(mesh.size);
  for (int rank = 0; rank < world; ++rank) {
    const Place place = places[rank];
    require(place.world == mesh.size,
            "ranks disagree on the size of a group's communicator: ", mesh.size, " on rank 0, but ",
            place.world, " on rank ", rank);
    require(++copies[place.rank] <= world / mesh.size, "communicators of ", mesh.size,
            " ranks do not divide the optimizer's ", world, " among them");
    const int position = (copies[place.rank] - 1) * mesh.size + place.rank;
    mesh.position_of_rank[rank] = position;
    mesh.rank_at[position] = rank;
  }
  return std::make_shared<Mesh>(std::move(mesh));
}

ShardPlacement::ShardPlacement(const Partition& partition, const Mesh& ranks)
    : grid(partition.as_grid(ranks.size)),
      spread(partition.is_grid() ? Spread{0, 0, 0, 0, 1} : spread_of(partition, ranks.size)),
      mesh(&ranks) {}

std::vector<Patch> ShardedProblem::patches(const Area& area, int shard) const {
  std::vector<Patch> found;
  if (area.size() == 0) return found;
  const std::array sides = sides_of(*this, area);
  for_boxes(shape, sharding, shard, [&](const Box& box) {
    if (sides[0].count(box) == 0) return;
    const std::vector<Stripe> all_columns = sides[2].stripes(box);
    for (const Stripe& rows : sides[1].stripes(box)) {
      for (const Stripe& columns : all_columns) found.push_back({rows, columns});
    }
  });
  return found;
}

Index ShardedProblem::held(const Area& area, int shard) const {
  if (area.size() == 0) return 0;
  const std::array sides = sides_of(*this, area);
  Index sum = 0;
  for_boxes(shape, sharding, shard, [&](const Box& box) {
    if (sides[0].count(box) > 0) sum += sides[1].count(box) * sides[2].count(box);
  });
  return sum;
}

ShardRange ShardedProblem::shards_of(const Area& area) const {
  if (area.size() == 0) return {0, 0};
  Box box = all_of(shape);
  for (const Side& side : sides_of(*this, area)) side.narrow(box);
  const auto shard_at = [&](bool is_last) {
    std::array<Index, max_rank> corner{};
    Index number = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      corner[axis] = is_last ? box[axis].end - 1 : box[axis].first;
      number = number * shape[axis] + corner[axis];
    }
    return sharding.grid.cuts.empty() ? sharding.spread.shard_at(number)
                                      : sharding.grid.shard_at(shape, corner);
  };
  return {shard_at(false), shard_at(true) + 1};
}

void limit_deflation(std::span<ShardedProblem> problems, Processor processor, int world,
                     bool may_wait) {
  const double least = traits_of(processor).least_flops_to_deflate;
  if (may_wait && least == 0) return;
  std::map<decltype(Problem{}.batch_key()), std::vector<Problem*>> alike;
  for (Problem& problem : problems) alike[problem.batch_key()].push_back(&problem);
  for (const auto& [key, all] : alike) {
    const Problem& first = *all.front();
    if (!first.work->polar || first.work->polar->deflation != Deflation::automatic ||
        !first.choice(processor).may_deflate)
      continue;
    Index count = 0;
    for (const Problem* problem : all) count += problem->matrices;
    const auto [s, l] = std::minmax<double>(
        {static_cast<double>(first.block.rows), static_cast<double>(first.block.columns)});
    const double saved = 5 * s * s * (l - 1024);  // fitted to the dry run, less its added passes
    if (may_wait && static_cast<double>(ceil_div(count, world)) * saved >= least) continue;
    const auto plain = std::make_shared<MatrixWork>(*first.work);
    plain->polar->deflation = Deflation::off;
    for (Problem* problem : all) problem->work = plain;
  }
}

}  // namespace kmuon::detail
