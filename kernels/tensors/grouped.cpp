// Scatters, and products with a matrix for each group of entries. Both sort the indices. A grouped
// product then takes one GEMM for each group.
#include <kmuon/kernels/tensors/steps.hpp>

namespace kmuon::detail {
namespace {

/// With fewer multiplications in a group, starting its GEMM takes longer than a plain loop.
constexpr double least_work_of_group = 8192;

Labeled as_indices(const Index* data, Labeled shape) {
  shape.data = const_cast<Index*>(data);
  shape.indexes = indexed_axis;
  return shape;
}

Labeled rows_of_segment(const Labeled& sorted, const Segments& segments, Index segment) {
  const Index* const offsets = segments.offsets_on_host + segment;
  return sorted.part('@', offsets[0], offsets[1] - offsets[0]);
}

Labeled matrix_of_segment(const Labeled& all, Index segment) {
  return all.part(indexed_axis, segment, 1).along(~set_of(indexed_axis));
}

// Few long segments are cut into parts, by the extents alone.
Index parts_of_segments(Processor processor, Index entries, Index segments, Index cols) {
  const Index enough =
      processor == Processor::gpu ? (Index{1} << 18) / greater<Index>(cols, 1) : 64;
  const Index shortest = processor == Processor::gpu ? 16 : 256;
  return greater<Index>(1, lesser(enough, entries / shortest) / greater<Index>(segments, 1));
}

}  // namespace

char scattered_axis(const Labeled& result, const Labeled& index) {
  return result[indexed_axis].extent < 0 ? index.indexes : indexed_axis;
}

Segments SumSteps::sorted(const IndexSort& sort, std::vector<Index>& on_host) {
  std::byte* const table = device_.arena->take(sort.table_size() * Index{sizeof(Index)});
  return sort(device_, reinterpret_cast<Index*>(table), on_host);
}

bool SumSteps::suits_groups(const Labeled& index, Index groups, AxisRoles roles) const {
  const double work =
      extents_.size(index.names() | roles.batch | roles.rows | roles.cols | roles.depth);
  return sum_.contract != nullptr && groups > 0 &&
         work >= least_work_of_group * static_cast<double>(groups);
}

Labeled SumSteps::by_entries(Factors factors, AxisSet kept, const Labeled& index, ScalarType type) {
  const AxisSet entries = index.names(), others = axes_of(factors) & kept & ~entries;
  const AxisList down = entry_order(index);
  require_few_axes(entries | others);
  const auto loops = [](const Labeled& tensor, const AxisList& list) {
    return Loops(list, {tensor, nullptr, 0});
  };
  const auto will_do = [&](const TensorFactor& factor) {
    const Labeled& own = factor.tensors[0];
    return factor.is_plain() && own.type == type && !factor.conjugated &&
           own.names() == (entries | others) && loops(own, down).rank <= 1 &&
           loops(own, own.by_stride(others)).rank <= 1;
  };
  Labeled all;
  if (factors.size() == 1 && will_do(factors[0])) {
    all = factors[0].tensors[0];
  } else {
    AxisList across;
    for (AxisSet rest = others; const TensorFactor& factor : factors) {
      across = across.then(axes_by_stride(factor.tensors, rest & factor.axes()));
      rest &= ~factor.axes();
    }
    all = scratch(type, across.then(down));
    multiply(factors, kept | entries, 1.0, {all});
  }
  Labeled flat = all.along(others);
  flat.conjugated = false;
  flat.axes[flat.rank++] = {indexed_axis, index.size(),
                            loops(all, down).stride[0][0] / size_of(type)};
  return flat;
}

Labeled SumSteps::gathered(const Labeled& entries, const Segments& segments, Index segment) {
  const Index* const offsets = segments.offsets_on_host + segment;
  extents_['@'] = offsets[1] - offsets[0];
  const AxisList down{1, {'@'}};
  const std::array gather{
      entries, as_indices(segments.order + offsets[0], extents_.packed(ScalarType::fp64, down))};
  const Labeled rows = scratch(sum_.type, entries.by_stride(~set_of(indexed_axis)).then(down));
  if (rows.size() > 0) store({gather}, 1.0, {rows});
  return rows;
}

bool SumSteps::multiply_by_groups(const TensorFactor& x, const TensorFactor& matrices, AxisSet kept,
                                  Coefficient coefficient, const TensorTarget& target) {
  if (!matrices.is_gather()) return false;
  const Labeled &source = matrices.tensors[0], &index = matrices.tensors[1];
  const AxisSet entries = index.names(), own = source.names() & ~set_of(indexed_axis);
  const Index groups = source[indexed_axis].extent;
  AxisRoles roles = roles_of(x.axes() & ~entries, own, kept);
  if ((own & entries) != 0 || roles.depth == 0 || roles.cols == 0 ||
      !suits_groups(index, groups, roles))
    return false;
  if ((entries & ~kept) != 0) {
    const Labeled terms = scratch_for(std::array{x, matrices}, kept | entries, sum_.type);
    multiply_by_groups(x, matrices, kept | entries, 1.0, {terms});
    multiply(std::array{as_factor(terms)}, kept, coefficient, target);
    return true;
  }
  std::vector<Index> on_host;
  const Segments segments = sorted({index, groups}, on_host);
  const Labeled rows = by_entries({&x, 1}, kept | own, index, sum_.type);
  extents_[indexed_axis] = groups;
  const Labeled each =
      tensor_of({{&source, 1}, {}, matrices.conjugated}, kept | roles.depth, sum_.type);
  extents_['@'] = segments.offsets_on_host[groups];
  const Labeled products = scratch(sum_.type, each.by_stride(roles.cols)
                                                  .then(rows.by_stride(roles.rows))
                                                  .then({1, {'@'}})
                                                  .then(rows.by_stride(roles.batch)));
  roles.rows |= set_of('@');
  for (Index s = 0; s < groups; ++s) {
    const Arena::Scope scope(*device_.arena);
    const Labeled part = rows_of_segment(products, segments, s);
    if (part.size() > 0)
      contract(gathered(rows, segments, s), matrix_of_segment(each, s), roles, coefficient, {part});
  }
  const std::array gather{
      products.renamed('@', indexed_axis),
      as_indices(segments.places, extents_.packed(ScalarType::fp64, entry_order(index)))};
  store({gather}, 1.0, target);
  return true;
}

void SumSteps::scatter(Factors factors, AxisSet kept, const TensorTarget& target) {
  const Labeled& index = *sum_.index;
  const char into = scattered_axis(target.result, index);
  const Index extent = target.result[into].extent;
  const AxisSet entries = index.names(), shared = entries & ~sum_.summed;
  std::vector<Index> on_host;
  const Segments segments =
      sorted({.index = index, .extent = extent, .shared = shared, .has_places = false}, on_host);
  const auto finish = [&](const Labeled& sums, AxisSet of_parts) {
    const Labeled named = sums.renamed(indexed_axis, into);
    extents_[into] = extent;
    multiply(std::array{as_factor(named)}, ~of_parts, sum_.coefficient, target);
  };

  if (factors.size() == 2 && shared == 0) {
    AxisRoles roles = roles_of(factors[0].axes() & ~entries, factors[1].axes() & ~entries, kept);
    if (roles.rows != 0 && roles.cols != 0 && suits_groups(index, extent, roles)) {
      const Labeled a = by_entries(factors.subspan(0, 1), kept | roles.depth, index, sum_.type),
                    b = by_entries(factors.subspan(1, 1), kept | roles.depth, index, sum_.type);
      roles.depth |= set_of('@');
      extents_[indexed_axis] = extent;
      const Labeled sums = scratch(
          sum_.type,
          target.result.by_stride(roles.rows | roles.cols | roles.batch).then({1, {indexed_axis}}));
      for (Index s = 0; s < extent; ++s) {
        const Arena::Scope scope(*device_.arena);
        const Labeled left = gathered(a, segments, s);
        contract(left, gathered(b, segments, s), roles, 1.0, {matrix_of_segment(sums, s)});
      }
      return finish(sums, 0);
    }
  }

  const ScalarType type = arithmetic_type(sum_.type);
  const Labeled terms = by_entries(factors, kept, index, type);
  AxisList list = terms.by_stride(~set_of(indexed_axis));
  const Loops across(list, {terms, nullptr, 0});
  const Index parts =
      parts_of_segments(device_.processor, index.size(), segments.count, across.size());
  extents_[indexed_axis] = extent;
  extents_['@'] = parts;
  list = list.then({1, {indexed_axis}}).then(entry_order(index.along(shared)));
  const Labeled sums = scratch(type, parts == 1 ? list : list.then({1, {'@'}}));
  builtins(type).sum_segments(device_.executor,
                              {segments, terms.data, across.size(), terms[indexed_axis].stride,
                               across.stride[0][0] / size_of(type), parts, sums.data});
  finish(sums, set_of('@'));
}

}  // namespace kmuon::detail
