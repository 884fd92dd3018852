#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include <kmuon/comm/channel.hpp>
#include <kmuon/comm/mpi.hpp>
#include <kmuon/partition/partition.hpp>

namespace kmuon {

class Communicator;

namespace detail {

Channel& channel_of(const Communicator& comm);
/// `sizes` has each rank's bytes.
void gather_bytes(const Communicator& comm, const Region& part, const Region& whole,
                  const std::vector<Index>& sizes, int root);
std::vector<Message> one_for_each_rank(const std::vector<Index>& sizes);

template <class T>
constexpr NumberType number_type() {
  static_assert(std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "kmuon: a reduction takes float, double, or signed integers of 32 or 64 bits.");
  if (std::is_integral_v<T>) return sizeof(T) == 4 ? NumberType::int32 : NumberType::int64;
  return sizeof(T) == 4 ? NumberType::fp32 : NumberType::fp64;
}

/// A view's memory, once the kernels queued on `exec` are done with it.
template <bool Written, class ExecSpace, KokkosView View>
Region region_of(const ExecSpace& exec, const View& view) {
  using T = typename View::non_const_value_type;
  static_assert(!Written || !std::is_const_v<typename View::value_type>,
                "kmuon: this view is written to, so its elements cannot be const.");
  require(view.span_is_contiguous(), "a view to communicate has gaps; expected a contiguous one");
  wait_for(exec);
  return region_in<typename View::memory_space>(
      exec, std::as_writable_bytes(std::span(const_cast<T*>(view.data()), view.size())),
      std::make_shared<View>(view));
}

template <class A, class B>
constexpr Index shared_element_size() {
  static_assert(std::is_same_v<typename A::non_const_value_type, typename B::non_const_value_type>,
                "kmuon: both views of an operation must have the same element type.");
  return sizeof(typename A::value_type);
}

/// Runs `operation` on memory that can outlive the call, as it must if the call fails.
template <class Values, class Operation>
Values communicated(Values values, const Operation& operation) {
  const auto held = std::make_shared<Values>(std::move(values));
  operation(Region{std::as_writable_bytes(std::span(*held)), held});
  return std::move(*held);
}

}  // namespace detail

/// Ranks that communicate over some Transport. Copies share their state. Operations are collective,
/// but for `exchange`.
///
/// Views are contiguous Kokkos views, in any memory space, and are taken in the order of their
/// memory. A call first waits for `exec`, and returns when its result is there.
class Communicator {
 public:
  /// A world of one rank.
  Communicator();

  template <class T>
    requires(!std::same_as<T, Communicator> && Transport<T>)
  explicit Communicator(T transport, double deadline_seconds = default_deadline_seconds)
      : channel_(std::make_shared<detail::Channel>(
            std::make_shared<detail::ErasedTransport<T>>(std::move(transport)), deadline_seconds)) {
  }

#ifdef KMUON_WITH_MPI
  /// Collective. It duplicates `comm`.
  explicit Communicator(MPI_Comm comm, const MpiOptions& options = {});
#endif

  [[nodiscard]] int rank() const { return channel_->transport->rank; }
  [[nodiscard]] int size() const { return channel_->transport->size; }
  [[nodiscard]] Place place() const { return {rank(), size()}; }
  /// The number of the last collective.
  [[nodiscard]] Index collectives() const { return channel_->transport->collectives; }
  [[nodiscard]] bool poisoned() const { return !channel_->transport->poison.empty(); }
  [[nodiscard]] double deadline_seconds() const { return channel_->deadline_seconds; }

  /// The deadline is at least this long until the result is destroyed.
  [[nodiscard]] std::shared_ptr<const void> extend_deadline(double seconds) const;
  /// The ranks of one color, in the order of their keys.
  [[nodiscard]] Communicator split(int color, int key = 0) const;
  /// From now on every copy, an optimizer's too, uses the transport and the deadline of `fresh`, in
  /// which the rank must have the same place.
  void rebuild(const Communicator& fresh) const;

  void barrier() const;

  /// In place, on floats, doubles, or signed integers of 32 or 64 bits. Over MPI, this and
  /// reduce_scatter take a scratch copy of their input.
  template <class ExecSpace, class View>
  void all_reduce(const ExecSpace& exec, const View& values, Combine combine = Combine::sum) const {
    channel_->all_reduce(detail::region_of<true>(exec, values),
                         detail::number_type<typename View::value_type>(), combine);
  }

  /// Rank r gets the sum of everyone's r-th part.
  template <class ExecSpace, class Whole, class Part>
  void reduce_scatter(const ExecSpace& exec, const Whole& whole, const Part& part) const {
    require_parts(whole.size(), part.size());
    channel_->reduce_scatter(detail::region_of<false>(exec, whole),
                             detail::number_type<typename Part::value_type>(),
                             part.size() * detail::shared_element_size<Whole, Part>(),
                             detail::region_of<true>(exec, part));
  }

  template <class ExecSpace, class View>
  void broadcast(const ExecSpace& exec, const View& values, int root = 0) const {
    channel_->broadcast(detail::region_of<true>(exec, values), root);
  }

  template <class ExecSpace, class Part, class Whole>
  void all_gather(const ExecSpace& exec, const Part& part, const Whole& whole) const {
    require_parts(whole.size(), part.size());
    const Index bytes = part.size() * detail::shared_element_size<Whole, Part>();
    detail::copy_bytes<typename Whole::memory_space, typename Part::memory_space>(
        exec, whole.data() + rank() * part.size(),
        detail::region_of<false>(exec, part).bytes.data(), bytes);
    channel_->all_gather(detail::region_of<true>(exec, whole), bytes);
  }

  /// Only the root uses `whole`.
  template <class ExecSpace, class Part, class Whole>
  void gather(const ExecSpace& exec, const Part& part, const Whole& whole, int root = 0) const {
    if (rank() == root) require_parts(whole.size(), part.size());
    const Index bytes = part.size() * detail::shared_element_size<Whole, Part>();
    gather_bytes(*this, detail::region_of<false>(exec, part), detail::region_of<true>(exec, whole),
                 std::vector(size(), bytes), root);
  }

  /// Part r of `from` goes to rank r, and part r of `to` comes from it.
  template <class ExecSpace, class From, class To>
  void all_to_all(const ExecSpace& exec, const From& from, const To& to) const {
    detail::require(from.size() == to.size() && to.size() % size() == 0, "the views have ",
                    from.size(), " and ", to.size(), " elements; expected one multiple of ",
                    size());
    const Index bytes = to.size() / size() * detail::shared_element_size<From, To>();
    const std::vector<Message> parts = detail::one_for_each_rank(std::vector(size(), bytes));
    channel_
        ->exchange(detail::region_of<false>(exec, from), parts, detail::region_of<true>(exec, to),
                   parts, "all-to-all")
        .wait();
  }

  /// Starts sends out of one view and receives into another. Only their peers take part.
  /// Over a stream, such as NCCL's, it also waits for them.
  template <class ExecSpace, class From, class To>
  [[nodiscard]] Request exchange(const ExecSpace& exec, const From& from,
                                 const std::vector<Message>& sends, const To& to,
                                 const std::vector<Message>& receives) const {
    constexpr Index element = detail::shared_element_size<From, To>();
    return channel_->exchange(
        detail::region_of<false>(exec, from), in_bytes(sends, from.size(), element),
        detail::region_of<true>(exec, to), in_bytes(receives, to.size(), element));
  }

  /// Every rank's value, by rank.
  template <class T>
    requires(std::is_trivially_copyable_v<T> && !std::is_same_v<T, bool>)
  [[nodiscard]] std::vector<T> all_gather(const T& value) const {
    return detail::communicated(std::vector<T>(size(), value), [&](const detail::Region& all) {
      channel_->all_gather(all, sizeof(T));
    });
  }
  /// Byte strings of any length: the root's for all, and everyone's for the root.
  [[nodiscard]] std::string broadcast(std::string bytes, int root = 0) const;
  [[nodiscard]] std::vector<std::string> gather(std::string bytes, int root = 0) const;

 private:
  friend detail::Channel& detail::channel_of(const Communicator&);

  void require_parts(Index whole, Index part) const;
  static std::vector<Message> in_bytes(std::vector<Message> messages, Index size, Index element);

  std::shared_ptr<detail::Channel> channel_;
};

}  // namespace kmuon
