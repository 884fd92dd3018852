// One parameter's state on this rank. A buffer without a shape of its own has the shape and the
// layout of the rank's shard.
#pragma once

#include <kmuon/batch/masters.hpp>
#include <kmuon/distributed/region.hpp>
#include <kmuon/optim/registry.hpp>
#include <kmuon/partition/shards.hpp>

namespace kmuon::detail {

/// What the upkeep of state asks of an execution space. All but `wait` only queue their work.
struct Device {
  virtual ~Device() = default;
  [[nodiscard]] virtual Region allocate(const std::string& label, Index bytes,
                                        bool zeroed) const = 0;
  virtual void copy(const Tensor& from, const Tensor& to) const = 0;
  virtual void cut_shard(const Window& window, const Tensor& whole, const Tensor& shard) const = 0;
  virtual void adopt(const AdoptWrittenWeights& task) const = 0;
  virtual void wait() const = 0;
};

template <class Executor, class ExecSpace = typename Executor::execution_space>
struct DeviceOf final : Device {
  ExecSpace exec;
  Allocator allocator;

  DeviceOf(const ExecSpace& space, Allocator lent) : exec(space), allocator(std::move(lent)) {}

  [[nodiscard]] Region allocate(const std::string& label, Index bytes, bool zeroed) const override {
    const Lending lending(exec, allocator);
    const Buffer<ExecSpace> memory(label, bytes);
    if (zeroed) fill_with_zeros(Executor(exec), memory.data(), bytes);
    return region_of<Executor>(exec, memory);
  }
  void copy(const Tensor& from, const Tensor& to) const override {
    const AxisOrder order = memory_order(to);
    const Tensor target = permuted(to, order);
    copy_shard(exec, Partition::replicated(target.shape), {}, permuted(from, order), target, true);
  }
  void cut_shard(const Window& window, const Tensor& whole, const Tensor& shard) const override {
    copy_shard(exec, window.partition, window.place, whole, shard, true);
  }
  void adopt(const AdoptWrittenWeights& task) const override {
    Executor(exec).for_each(task.chunks().count(), task);
  }
  void wait() const override { wait_for(exec); }
};

/// A row-major copy of a tensor, which the host can read.
class HostCopy {
 public:
  HostCopy(const Device& device, const Tensor& original);
  HostCopy(const HostCopy&) = delete;
  HostCopy& operator=(const HostCopy&) = delete;

  Tensor tensor;

 private:
  Region ordered_;
  std::vector<std::byte> staged_;
};

struct State {
  StateLayout layout{};
  std::map<std::string, Region, std::less<>> memory{};  // of the buffers that are here
  std::optional<Region> seen{};  // the weights, while the caller may have written to the master

  const Region& allocate(const Device& device, const ParameterInfo& param, const std::string& name,
                         bool zeroed);
  void allocate_seen(const Device& device, const ParameterInfo& param);
  /// One that is not here has null data.
  [[nodiscard]] Tensor tensor(const ParameterInfo& param, std::string_view name) const;
  /// Likewise.
  [[nodiscard]] Tensor seen_weights(const ParameterInfo& param) const;
};

}  // namespace kmuon::detail
