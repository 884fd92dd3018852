#pragma once

#include <memory>

#include <kmuon/comm/communicator.hpp>

namespace kmuon {

#ifdef KMUON_WITH_NCCL
/// Whether this build has NCCL or RCCL.
inline constexpr bool has_nccl = true;
#else
inline constexpr bool has_nccl = false;
#endif

/// The transport over NCCL on NVIDIA's GPUs, and over RCCL on AMD's.
class NcclTransport {
 public:
  /// Collective. `starter` only hands NCCL's id round, within its deadline. The instance's GPU is
  /// the current one, and each rank has its own. Its stream must outlive the transport.
  template <class ExecSpace>
  NcclTransport(const ExecSpace& exec, const Communicator& starter)
      : NcclTransport(starter, detail::stream_of(exec)) {}

  // The rest is for kmuon itself.

  // It takes one operation at a time, which a Communicator sees to.
  [[nodiscard]] int rank() const { return starter_.rank(); }
  [[nodiscard]] int size() const { return starter_.size(); }
  [[nodiscard]] void* stream() const;
  static bool reaches_devices() { return true; }

  Poll all_reduce(Numbers numbers, Combine combine);
  Poll reduce_scatter(Numbers whole, Index block, std::span<std::byte> part);
  Poll broadcast(std::span<std::byte> bytes, int root);
  Poll all_gather(std::span<std::byte> whole, Index block);
  Poll exchange(std::span<const Parcel> sends, std::span<const Parcel> receives);
  NcclTransport split(int color, int key);
  /// Aborts NCCL's kernels, which frees the stream, and abandons the starter too.
  void abandon();

 private:
  class Link;

  NcclTransport(const Communicator& starter, std::optional<void*> stream);

  Communicator starter_;
  std::shared_ptr<Link> link_;
};

}  // namespace kmuon
