#include <kmuon/kernels/tensors/indices.hpp>

#include <numeric>

namespace kmuon::detail {
namespace {

class IndicesOnHost {
 public:
  IndicesOnHost(const TensorDevice& device, const Labeled& index) : index_(index) {
    if (device.processor == Processor::cpu || index.size() == 0) return;
    const Reach bytes = reach(index.tensor());
    copy_.resize(bytes.end - bytes.begin);
    device.fetch(device.executor, static_cast<const std::byte*>(index.data), copy_);
    index_.data = copy_.data();
  }

  /// Calls body(entry, value, place), where the place counts along the shared axes.
  template <class Body>
  void for_each(AxisSet shared, const Body& body) const {
    if (size_of(index_.type) == 4) return for_each_of<std::int32_t>(shared, body);
    for_each_of<std::int64_t>(shared, body);
  }

  void check(Index extent) const {
    Index least = -1, largest = -1;
    with_wide_loops([&] {
      Index low = -1, high = -1;
      for_each(0, [&](Index, Index value, Index) {
        low = lesser(low, value);
        high = greater(high, value);
      });
      least = low;
      largest = high;
    });
    if (least == -1 && largest < extent) return;
    const std::string axis =
        index_.indexes == 0 ? "its axis" : concat("the axis \"", index_.indexes, "\"");
    for_each(0, [&](Index entry, Index value, Index) {
      require(value >= -1 && value < extent, "the index ", value, " at position ", entry,
              " is outside ", axis, ", which has ", extent, " elements; only -1 is padding");
    });
  }

 private:
  template <class Integer, class Body>
  void for_each_of(AxisSet shared, const Body& body) const {
    const Labeled::Axis last =
        index_.rank == 0 ? Labeled::Axis{'@', 1, 0} : index_.axes[index_.rank - 1];
    const Index step = (set_of(last.name) & shared) != 0 ? 1 : 0;
    for (Index first = 0, all = index_.size(); first < all; first += last.extent) {
      const auto* row = static_cast<const Integer*>(index_.data);
      Index place = 0, places = step == 0 ? 1 : last.extent;
      for (Index a = index_.rank - 2, rest = first / last.extent; a >= 0; --a) {
        const auto& [name, extent, stride] = index_.axes[a];
        row += rest % extent * stride;
        if ((set_of(name) & shared) != 0)
          place += rest % extent * std::exchange(places, places * extent);
        rest /= extent;
      }
      for (Index i = 0; i < last.extent; ++i)
        body(first + i, Index{row[i * last.stride]}, place + i * step);
    }
  }

  Labeled index_;
  std::vector<std::byte> copy_;
};

void require_sorted_for(const Labeled& index, Index extent) {
  require(index.segments->count == extent, "the axis \"", index.indexes, "\" has ", extent,
          " elements, but the indices were sorted for ", index.segments->count);
}

}  // namespace

void check_gathers(const TensorDevice& device, std::span<const Labeled> tensors) {
  for (std::size_t t = 0; t < tensors.size(); ++t) {
    if (!is_gathered(tensors, t)) continue;
    const Labeled& index = tensors[t + 1];
    const Index extent = tensors[t][indexed_axis].extent;
    if (index.segments != nullptr) {
      require_sorted_for(index, extent);
    } else {
      IndicesOnHost(device, index).check(extent);
    }
  }
}

AxisList entry_order(const Labeled& index) {
  AxisList list;
  for (int a = index.rank - 1; a >= 0; --a) list.names[list.size++] = index.axes[a].name;
  return list;
}

Index IndexSort::table_size() const {
  if (index.segments != nullptr && shared == 0) return 0;
  return extent * index.size(shared) + 2 + index.size() * (1 + int{has_places} + int{copies});
}

// A counting sort, which is stable.
Segments IndexSort::operator()(const TensorDevice& device, Index* table,
                               std::vector<Index>& on_host) const {
  if (index.segments != nullptr) require_sorted_for(index, extent);
  if (table_size() == 0) return *index.segments;
  const IndicesOnHost indices(device, index);
  indices.check(extent);
  const bool is_on_host = device.processor == Processor::cpu;
  if (!is_on_host) on_host.resize(table_size());
  const Index count = extent * index.size(shared), entries = index.size(), length = extent;
  Index* const start = is_on_host ? table : on_host.data();
  Index* const offsets = start + (copies ? entries : 0);
  Index* const order = offsets + count + 2;
  Index* const places = has_places ? order + entries : nullptr;

  // Each count stands two further on, so that placing the entries leaves the segments' starts.
  std::fill_n(offsets, count + 2, 0);
  indices.for_each(shared, [=](Index, Index value, Index place) {
    if (value >= 0) ++offsets[place * length + value + 2];
  });
  std::partial_sum(offsets, offsets + count + 2, offsets);
  indices.for_each(shared, [=](Index entry, Index value, Index place) {
    const Index sorted = value < 0 ? -1 : offsets[place * length + value + 1]++;
    if (value >= 0) order[sorted] = entry;
    if (places != nullptr) places[entry] = sorted;
  });
  if (copies) {
    indices.for_each(
        0, [start, is_wide = size_of(index.type) == 8](Index entry, Index value, Index) {
          if (is_wide)
            start[entry] = value;
          else
            reinterpret_cast<std::int32_t*>(start)[entry] = static_cast<std::int32_t>(value);
        });
  }
  if (!is_on_host)
    device.send(device.executor, std::as_bytes(std::span(on_host)),
                reinterpret_cast<std::byte*>(table));
  return {count, table + (offsets - start), table + (order - start),
          has_places ? table + (places - start) : nullptr, offsets};
}

}  // namespace kmuon::detail
