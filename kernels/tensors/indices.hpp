// Checks and sorts indices. The host does both, so a GPU's are copied to it.
#pragma once

#include <vector>

#include <kmuon/kernels/tensors/code.hpp>

namespace kmuon {
namespace detail {

/// Refuses an index outside the axis that any of the tensors is gathered along.
void check_gathers(const TensorDevice& device, std::span<const Labeled> tensors);

/// The axes that number the entries, from the fastest on.
AxisList entry_order(const Labeled& index);

struct IndexSort {
  const Labeled& index;
  Index extent;
  AxisSet shared = 0;  // axes of the index along which each place has `extent` segments of its own
  bool has_places = true;
  bool copies = false;  // the indices themselves, densely, to the start of the table

  [[nodiscard]] Index table_size() const;
  /// It refuses an index outside the axis. A GPU's segments point into `on_host` too.
  Segments operator()(const TensorDevice& device, Index* table, std::vector<Index>& on_host) const;
};

}  // namespace detail

/// A checked and sorted copy of a view of indices into an axis of `extent` elements. `tensor` takes
/// it in place of that view, and an assignment then neither checks nor sorts them.
template <class ExecSpace, detail::IndexView View>
class SortedIndices {
 public:
  SortedIndices(const ExecSpace& exec, const View& indices, Index extent) : exec_(exec) {
    update(indices, extent);
  }

  /// Takes other indices, and allocates only if it has no room for them. Call `tensor` anew then.
  /// If it refuses them, it keeps the old ones.
  void update(const View& indices, Index extent) {
    using Executor = detail::ExecutorFor<ExecSpace>;
    detail::check_reach<ExecSpace>(detail::SpaceList<typename View::memory_space>{});
    detail::require(extent >= 0, "an axis has ", extent, " elements; expected at least 0");
    const Executor executor(exec_);
    const detail::Labeled given = detail::labeled(indices, detail::Letters("abcdef").bytes, type);
    const detail::IndexSort sort{.index = given, .extent = extent, .copies = true};
    const Index bytes = sort.table_size() * Index{sizeof(Index)};
    detail::Buffer<ExecSpace> larger;
    if (bytes > table_.size()) larger = {"kmuon::algebra::sorted_indices", bytes + bytes / 8};
    auto* const table = reinterpret_cast<Index*>((bytes > table_.size() ? larger : table_).data());
    *segments_ = sort(detail::Compiler<Executor>::device(executor, nullptr, EngineKind::portable),
                      table, on_host_);
    if (bytes > table_.size()) table_ = std::move(larger);
    copy_ = given;
    copy_.data = table;
    copy_.segments = segments_.get();
    for (Index a = copy_.rank - 1, stride = 1; a >= 0; stride *= copy_.axes[a--].extent)
      copy_.axes[a].stride = stride;
  }

  // The rest is for kmuon itself.

  static constexpr ScalarType type = detail::type_of_indices<typename View::value_type>();

  [[nodiscard]] detail::Labeled labeled(std::uint64_t names) const {
    detail::Labeled named = copy_;
    for (int a = 0; a < named.rank; ++a) named.axes[a].name = static_cast<char>(names >> 8 * a);
    return named;
  }

 private:
  ExecSpace exec_;
  detail::Buffer<ExecSpace> table_;
  std::vector<Index> on_host_;
  std::unique_ptr<detail::Segments> segments_ = std::make_unique<detail::Segments>();
  detail::Labeled copy_;
};

namespace axes {

/// They must outlive the handle.
template <detail::Letters Names, class ExecSpace, class View>
auto tensor(const SortedIndices<ExecSpace, View>& sorted) {
  detail::check_letters_of_view<Names.size, Names.set, int{View::rank}>();
  return detail::IndexTensor<Names.set, SortedIndices<ExecSpace, View>::type,
                             typename ExecSpace::memory_space>{sorted.labeled(Names.bytes)};
}

}  // namespace axes
}  // namespace kmuon
