// What every transport gets on top: numbered operations, deadlines, and staging through the host.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <kmuon/comm/transport.hpp>
#include <kmuon/core/memory.hpp>

namespace kmuon {

/// `count` elements from `offset` on, to or from one rank.
struct Message {
  int peer;
  Index offset;
  Index count;
};

namespace detail {

/// Memory to communicate, and what keeps it alive.
struct Region {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner{};
  /// Set for device memory: copies to the host, or from it, and waits.
  std::function<void(std::span<std::byte> device, std::byte* host, bool to_host)> copy{};

  [[nodiscard]] Region part(Index offset, Index size) const {
    return {bytes.subspan(offset, size), owner, copy};
  }
};

template <class MemorySpace, class ExecSpace>
Region region_in(const ExecSpace& exec, std::span<std::byte> bytes,
                 std::shared_ptr<const void> owner,
                 bool on_device = !can_reach<Kokkos::DefaultHostExecutionSpace, MemorySpace>) {
  if (!on_device) return {bytes, std::move(owner)};
  return {bytes, std::move(owner), [exec](std::span<std::byte> device, std::byte* host, bool down) {
            using Host = Kokkos::HostSpace;
            down ? copy_bytes<Host, MemorySpace>(exec, host, device.data(), device.size())
                 : copy_bytes<MemorySpace, Host>(exec, device.data(), host, device.size());
            wait_for(exec);
          }};
}

struct AnyTransport {
  virtual ~AnyTransport() = default;
  virtual Poll all_reduce(Numbers numbers, Combine combine) = 0;
  virtual Poll reduce_scatter(Numbers whole, Index block, std::span<std::byte> part) = 0;
  virtual Poll broadcast(std::span<std::byte> bytes, int root) = 0;
  virtual Poll all_gather(std::span<std::byte> whole, Index block) = 0;
  virtual Poll exchange(std::span<const Parcel> sends, std::span<const Parcel> receives) = 0;
  virtual std::shared_ptr<AnyTransport> split(int color, int key) = 0;
  virtual void abandon() = 0;

  int rank = 0;
  int size = 1;
  bool reaches_devices = false;
  bool sums_on_devices = false;
  std::optional<void*> stream;
  Index collectives = 0;
  Index exchanges = 0;
  std::string poison;
};

template <Transport T>
struct ErasedTransport final : AnyTransport {
  T own;

  explicit ErasedTransport(T transport) : own(std::move(transport)) {
    rank = own.rank();
    size = own.size();
    sums_on_devices = reaches_devices = own.reaches_devices();
    if constexpr (requires { own.sums_on_devices(); })
      sums_on_devices = reaches_devices && own.sums_on_devices();
    if constexpr (requires { own.stream(); }) stream = own.stream();
  }
  Poll all_reduce(Numbers numbers, Combine combine) override {
    return own.all_reduce(numbers, combine);
  }
  Poll reduce_scatter(Numbers whole, Index block, std::span<std::byte> part) override {
    return own.reduce_scatter(whole, block, part);
  }
  Poll broadcast(std::span<std::byte> bytes, int root) override {
    return own.broadcast(bytes, root);
  }
  Poll all_gather(std::span<std::byte> whole, Index block) override {
    return own.all_gather(whole, block);
  }
  Poll exchange(std::span<const Parcel> sends, std::span<const Parcel> receives) override {
    return own.exchange(sends, receives);
  }
  std::shared_ptr<AnyTransport> split(int color, int key) override {
    return std::make_shared<ErasedTransport>(own.split(color, key));
  }
  void abandon() override { own.abandon(); }
};

class Operation;

}  // namespace detail

/// Sends and receives under way. It keeps their managed views alive. Its destructor waits too, but
/// only `wait` reports a failure.
class Request {
 public:
  Request() = default;
  explicit Request(std::shared_ptr<detail::Operation> operation)
      : operation_(std::move(operation)) {}

  /// The deadline counts from this call.
  void wait();

 private:
  std::shared_ptr<detail::Operation> operation_;
};

namespace detail {

/// A communicator's operations on bytes. They must follow the kernels that use those.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(std::shared_ptr<AnyTransport> first, double deadline);

  void all_reduce(const Region& numbers, NumberType type, Combine combine);
  void reduce_scatter(const Region& whole, NumberType type, Index block, const Region& part);
  void broadcast(const Region& bytes, int root);
  /// Each rank brings its own block of `whole`.
  void all_gather(const Region& whole, Index block);
  /// A `collective` that is made of messages gives its name, and is numbered as one.
  Request exchange(const Region& from, std::span<const Message> sends, const Region& to,
                   std::span<const Message> receives, const char* collective = nullptr);

  /// The next operation on device memory comes after the kernels that are queued.
  template <class ExecSpace>
  void follow(const ExecSpace& exec) const {
    if (!transport->stream || transport->stream != stream_of(exec)) wait_for(exec);
  }

  void require_rank(int rank) const;

  std::shared_ptr<AnyTransport> transport;
  double deadline_seconds;

 private:
  friend Operation;

  std::shared_ptr<std::vector<std::byte>> host_buffer(std::size_t bytes);

  std::vector<std::shared_ptr<std::vector<std::byte>>> host_buffers_;
};

}  // namespace detail
}  // namespace kmuon
