// For the suite "ranks", which runs on worlds of every size.
#pragma once

#include "views.hpp"

#ifdef KMUON_NCCL_STAND_IN
#include "stand_ins/nccl/nccl.h"
#endif

namespace kmuon::test {

/// With KMUON_OVER_NCCL in the environment, it is over NCCL or its stand-in.
inline Communicator world(MpiOptions options = {.deadline_seconds = 120}) {
  Communicator mpi = World().communicator(options);
  if (std::getenv("KMUON_OVER_NCCL") == nullptr) return mpi;
#ifdef KMUON_NCCL_STAND_IN
  return Communicator(NcclTransport(StandInSpace{}, mpi), options.deadline_seconds);
#elif defined(KMUON_WITH_NCCL)
  return Communicator(NcclTransport(Exec{}, mpi), options.deadline_seconds);
#else
  throw Error("this build has neither NCCL nor its stand-in");
#endif
}

/// For a case that CTest gives to worlds of more than one rank.
inline doctest::test_suite several_ranks() { return {"several_ranks"}; }

template <class Exception, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

#define CHECK_FAILS(Exception, part, ...)                                            \
  do {                                                                               \
    const std::string message = message_of<Exception>([&] { (void)(__VA_ARGS__); }); \
    CHECK_MESSAGE(message.find(part) != std::string::npos, message);                 \
  } while (false)

/// A tensor of any rank and type, and its memory.
struct Array {
  Kokkos::View<char*> bytes;
  TensorRef<Exec::memory_space> ref;

  explicit Array(const Shape& shape, ScalarType type = ScalarType::fp32,
                 Order order = Order::row_major)
      : bytes("test::array", shape.size() * detail::size_of(type)),
        ref{bytes.data(), type, shape, order} {}

  /// `values` are in row-major order, with two for a complex number.
  const Array& set(const std::vector<double>& values) const {
    const auto source = view_of<double>(Dense{1, std::ssize(values), values});
    cut_shard(Exec{}, Partition::replicated(ref.shape), {}, ref_to(source), ref);
    Kokkos::fence();
    return *this;
  }
  [[nodiscard]] std::vector<double> values() const {
    const Kokkos::View<double**, Right> target("test::values", 1, value_count());
    cut_shard(Exec{}, Partition::replicated(ref.shape), {}, ref, ref_to(target));
    return dense(target).values;
  }
  [[nodiscard]] Index value_count() const {
    return ref.shape.size() * (detail::is_complex(ref.type) ? 2 : 1);
  }
  [[nodiscard]] Array shard(const Partition& partition, Place place) const {
    Array part(partition.shard(place).shape, ref.type, ref.order);
    cut_shard(Exec{}, partition, place, ref, part.ref);
    return part;
  }

 private:
  [[nodiscard]] TensorRef<Exec::memory_space> ref_to(
      const Kokkos::View<double**, Right>& view) const {
    return {view.data(), detail::wider(ref.type, ScalarType::fp64), ref.shape};
  }
};

inline double error(const Array& actual, const Array& expected) {
  const Index size = expected.value_count();
  const Dense want{1, size, expected.values()};
  const Dense got{1, size, actual.values()};
  return got == want ? 0 : error(got, want);
}

/// What a transport was asked to do.
struct Traffic {
  int sums = 0;  // all-reduces and reduce-scatters
  int others = 0;
  int exchanges = 0;
  Index messages = 0;
  Index summed_bytes = 0;
  Index gathered_bytes = 0;
  Index sent_bytes = 0;
  Index largest_exchange = 0;
  int most_underway = 0;
  int underway = 0;
  bool stalled = false;  // exchanges never finish
};

/// A transport of one's own, over the world's.
struct Counting {
  std::shared_ptr<detail::AnyTransport> inner;
  Traffic* traffic;

  [[nodiscard]] int rank() const { return inner->rank; }
  [[nodiscard]] int size() const { return inner->size; }
  static bool reaches_devices() { return false; }
  [[nodiscard]] std::optional<void*> stream() const { return inner->stream; }
  static void abandon() {}
  [[nodiscard]] Counting split(int color, int key) const {
    return {inner->split(color, key), traffic};
  }

  [[nodiscard]] Poll all_reduce(Numbers numbers, Combine combine) const {
    ++traffic->sums;
    traffic->summed_bytes += std::ssize(numbers.bytes);
    return inner->all_reduce(numbers, combine);
  }
  [[nodiscard]] Poll reduce_scatter(Numbers whole, Index block, std::span<std::byte> part) const {
    ++traffic->sums;
    traffic->summed_bytes += std::ssize(whole.bytes);
    return inner->reduce_scatter(whole, block, part);
  }
  [[nodiscard]] Poll broadcast(std::span<std::byte> bytes, int root) const {
    ++traffic->others;
    return inner->broadcast(bytes, root);
  }
  [[nodiscard]] Poll all_gather(std::span<std::byte> whole, Index block) const {
    ++traffic->others;
    traffic->gathered_bytes += std::ssize(whole);
    return inner->all_gather(whole, block);
  }
  [[nodiscard]] Poll exchange(std::span<const Parcel> sends,
                              std::span<const Parcel> receives) const {
    if (traffic->stalled) return [] { return false; };
    ++traffic->exchanges;
    traffic->messages += std::ssize(sends);
    Index received = 0;
    for (const Parcel& parcel : sends) traffic->sent_bytes += std::ssize(parcel.bytes);
    for (const Parcel& parcel : receives) received += std::ssize(parcel.bytes);
    traffic->largest_exchange = std::max(traffic->largest_exchange, received);
    traffic->most_underway = std::max(traffic->most_underway, ++traffic->underway);
    // It never finishes at the first poll, which comes with its start.
    return [poll = inner->exchange(sends, receives), polls = 0, counts = traffic]() mutable {
      if (polls++ == 0 || !poll()) return false;
      --counts->underway;
      return true;
    };
  }
};

inline Communicator counted(Traffic& traffic, double deadline = 120) {
  return Communicator(Counting{detail::channel_of(world()).transport, &traffic}, deadline);
}

}  // namespace kmuon::test
