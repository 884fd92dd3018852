// What carries a communicator's bytes, and the transport of a world of one rank.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include <kmuon/core/compat.hpp>
#include <kmuon/core/error.hpp>

namespace kmuon {

/// A missed deadline or a failed transport. The communicator is then poisoned: it refuses all else.
struct CommunicationError : Error {
  using Error::Error;
};

/// How an all-reduce combines the ranks' numbers.
enum class Combine : std::uint8_t { sum, min, max };

/// What a transport is given.
enum class NumberType : std::uint8_t { int32, int64, fp32, fp64 };
struct Numbers {
  std::span<std::byte> bytes;
  NumberType type;

  [[nodiscard]] Index width() const {
    return type == NumberType::int32 || type == NumberType::fp32 ? 4 : 8;
  }
};
struct Parcel {
  int peer;
  std::span<std::byte> bytes;
};

/// Makes progress on an operation, and returns whether it has finished.
using Poll = std::function<bool()>;

/// A transport only starts operations, and throws if one fails. Numbering, deadlines, staging and
/// the other collectives are the Communicator's. A whole has a part of `block` bytes for each rank.
/// Parcels between two ranks arrive in the order in which they were started.
///
/// One that `reaches_devices` gets device memory as it lies, but not for its two sums if it has a
/// member `sums_on_devices()` that is false. One that queues its work on a GPU's stream has a
/// member `stream()`, and gets one operation at a time.
template <class T>
concept Transport = std::move_constructible<T> &&
                    requires(T transport, Numbers numbers, std::span<std::byte> bytes,
                             std::span<const Parcel> parcels, Index block, int number) {
                      { transport.rank() } -> std::same_as<int>;
                      { transport.size() } -> std::same_as<int>;
                      { transport.reaches_devices() } -> std::same_as<bool>;
                      { transport.all_reduce(numbers, Combine::sum) } -> std::same_as<Poll>;
                      { transport.reduce_scatter(numbers, block, bytes) } -> std::same_as<Poll>;
                      { transport.broadcast(bytes, number) } -> std::same_as<Poll>;
                      { transport.all_gather(bytes, block) } -> std::same_as<Poll>;
                      { transport.exchange(parcels, parcels) } -> std::same_as<Poll>;
                      { transport.split(number, number) } -> std::same_as<T>;
                      transport.abandon();  // operations are left that will never finish
                    };

/// The transport of a world of one rank.
struct SingleProcess {
  // The rest is for kmuon itself.

  static int rank() { return 0; }
  static int size() { return 1; }
  static bool reaches_devices() { return false; }

  static Poll all_reduce(Numbers numbers, Combine combine);
  static Poll reduce_scatter(Numbers whole, Index block, std::span<std::byte> part);
  static Poll broadcast(std::span<std::byte> bytes, int root);
  static Poll all_gather(std::span<std::byte> whole, Index block);
  static Poll exchange(std::span<const Parcel> sends, std::span<const Parcel> receives);
  static SingleProcess split(int /*color*/, int /*key*/) { return {}; }
  static void abandon() {}
};

/// How long a rank waits for the others.
inline constexpr double default_deadline_seconds = 600;

namespace detail {

/// Late blocks may be short or empty.
inline std::span<std::byte> block_of(std::span<std::byte> whole, Index block, Index number) {
  const Index first = lesser(std::ssize(whole), number * block);
  return whole.subspan(first, lesser(block, std::ssize(whole) - first));
}

/// The stream of a CUDA or a HIP instance.
template <class ExecSpace>
std::optional<void*> stream_of([[maybe_unused]] const ExecSpace& exec) {
  if constexpr (requires { exec.cuda_stream(); }) {
    return exec.cuda_stream();
  } else if constexpr (requires { exec.hip_stream(); }) {
    return exec.hip_stream();
  } else {
    return std::nullopt;
  }
}

bool finishes_within(const Poll& poll, double seconds);
void require_deadline(double seconds);

}  // namespace detail
}  // namespace kmuon
