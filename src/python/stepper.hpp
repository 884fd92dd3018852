// An optimizer over PyTorch's tensors. The caller keeps them alive.
#pragma once

#include "../runtime/by_name.hpp"
#include "tensors.hpp"
#include "transport.hpp"

namespace kmuon::python {

/// A vector or a number as a matrix of one row.
inline TensorRef<> as_matrix(TensorRef<> tensor) {
  if (tensor.shape.rank() >= 2) return tensor;
  const Index stride = tensor.shape.rank() == 1 ? tensor.strides.value()[0] : 1;
  tensor.strides = {{tensor.shape.size() * stride, stride}};
  tensor.shape = {1, tensor.shape.size()};
  return tensor;
}

/// The whole tensor's shape, and each cut's axis and parts. A block of a flat weight has instead
/// its offset there, and that weight's size.
using Sharding = std::tuple<std::vector<Index>, std::vector<std::tuple<int, int>>,
                            std::optional<std::tuple<Index, Index>>>;

inline Partition partition_of(const Sharding& sharding) {
  const auto& [extents, cuts, in_buffer] = sharding;
  const Shape shape{std::span(extents)};
  if (in_buffer) return Partition::flat_buffer(shape, get<0>(*in_buffer), get<1>(*in_buffer));
  detail::Grid grid;
  for (const auto& [axis, parts] : cuts) grid.cuts.push_back({axis, parts});
  return Partition::grid(shape, grid);
}

class Stepper {
 public:
  Stepper(Context context, const nb::object& transport, const nb::object& allocate,
          std::optional<Index> workspace_cap)
      : context_(std::move(context)) {
    const Communicator comm = communicator_over(transport);
    const MemoryOptions memory{allocator_over(allocate), workspace_cap};
    const KokkosLock lock(context_);
    core_.emplace(lock.device(), comm, memory);
  }
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper() {
    const detail::KeepCurrentDevice kept;
    core_.reset();
  }

  void make_capturable() {
    core_->visit([](auto& optimizer, const auto&) { optimizer.capturable(true); });
  }

  /// This rank holds that shard of each of its parameters. With several, it is collective.
  void add_group(const std::string& role, int shard, int shards) {
    const KokkosLock lock(context_);
    groups_.push_back(core_->add_group(role));
    if (shards == 1) return;
    core_->visit([&](auto& optimizer, const auto&) {
      detail::state_of(optimizer).registry.meshes.back() =
          detail::Mesh::of_copies(static_cast<int>(groups_.size()),
                                  optimizer.communicator().all_gather(Place{shard, shards}));
    });
  }

  void configure(int group, const std::string& settings) {
    const auto set = [&]<class Settings>(Group<Settings> handle) {
      core_->visit([&](auto& optimizer, const auto&) {
        optimizer.settings(handle) = detail::settings_from<Settings>(settings);
      });
    };
    std::visit(set, groups_.at(group));
  }

  /// With None, the group's settings have the rate again.
  void borrow_rate(int group, const std::optional<Array>& rate) {
    const auto lend = [&]<class Settings>(Group<Settings> handle) {
      core_->visit([&](auto& optimizer, [[maybe_unused]] const auto& exec) {
        optimizer.release_rate(handle);
        if constexpr (detail::OneOf<Settings, Muon, AdamW>) {
          if (rate) optimizer.borrow_rate(handle, detail::ref_for(exec, tensor_of(*rate)));
        }
      });
    };
    std::visit(lend, groups_.at(group));
  }

  void add(int group, const std::string& name, const Array& weight, const Sharding& sharding,
           const Form& form, const std::map<std::string, Array>& state, Index clock) {
    const KokkosLock lock(context_);
    core_->visit([&]<class Exec>(Optimizer<Exec>& optimizer, const Exec& exec) {
      const Partition partition = partition_of(sharding);
      std::map<std::string, detail::Borrowed> lent;
      for (const auto& [key, buffer] : state)
        lent[key].tensor = detail::writable<Exec>(detail::ref_for(exec, written(buffer)));
      parameters_.push_back(optimizer.add(detail::handle_of(groups_.at(group)), name,
                                          detail::ref_for(exec, written(weight)), partition,
                                          form_of(form)));
      is_flat_.push_back(partition.is_flat());
      // In PyTorch the weights always win over their master, which spares the optimizer a copy.
      detail::concerning(
          [&] { detail::state_of(optimizer).borrow_state(parameters_.back().index, lent, clock); },
          "parameter ", detail::Quoted{name});
    });
  }

  /// Of each parameter. After a step that a GPU has decided, call `report` first.
  std::vector<Index> clocks() {
    return core_->visit([&](auto& optimizer, const auto&) {
      std::vector<Index> all;
      for (const auto& param : detail::state_of(optimizer).registry.params)
        all.push_back(param.clock);
      return all;
    });
  }

  /// The bytes of matrix state that moves between the ranks, until the next step; else None.
  nb::object held_state(int parameter, const std::string& name) {
    return core_->visit([&](auto& optimizer, const auto&) -> nb::object {
      const auto view = optimizer.state(parameters_.at(parameter), name);
      if (!view) return nb::none();
      const auto bytes = static_cast<std::size_t>(view->shape.size() * detail::size_of(view->type));
      return as_torch_bytes({static_cast<std::byte*>(view->data), bytes});
    });
  }

  /// One for each parameter: a tensor or None. Returns which are tensors. It is not collective, so
  /// that the ranks can hear of a refusal before any of them steps.
  nb::list set_gradients(const TensorReader& reader, const nb::list& gradients) {
    require(gradients.size() == parameters_.size(), "expected a gradient for each parameter");
    gradients_.resize(parameters_.size());
    nb::list has_gradient;
    core_->visit([&](auto& optimizer, const auto& exec) {
      for (std::size_t i = 0; i < parameters_.size(); ++i) {
        const nb::handle given = gradients[i];
        has_gradient.append(!given.is_none());
        if (given.is_none()) {
          optimizer.clear_gradient(parameters_[i]);
          gradients_[i] = {};
          continue;
        }
        const TensorRef<> gradient =
            reader.read(given, [&](const View& view) { return gradient_from(view, is_flat_[i]); });
        if (is_same(gradient, gradients_[i])) continue;
        optimizer.set_gradient(parameters_[i], detail::ref_for(exec, gradient));
        gradients_[i] = gradient;
      }
    });
    return has_gradient;
  }

  /// Returns whether `report` would wait for a GPU.
  bool queue_step(std::optional<double> clip) {
    const KokkosLock lock(context_);
    return core_->visit([&](auto& optimizer, const auto&) {
      optimizer.clip(clip);
      optimizer.queue_step();
      return detail::state_of(optimizer).is_behind();
    });
  }

  /// Whether the last step was skipped, why the last skipped one was, and the gradients' norm.
  std::tuple<bool, std::string, double> report() {
    const KokkosLock lock(context_);
    return core_->visit([&](auto& optimizer, const auto&) {
      const StepReport last = optimizer.report();
      const std::string reason =
          optimizer.skipped_steps() > 0 ? detail::state_of(optimizer).reason() : "";
      return std::tuple(last.skipped, reason, last.gradient_norm);
    });
  }

  Index skipped_steps() {
    return core_->visit([](auto& optimizer, const auto&) { return optimizer.skipped_steps(); });
  }

 private:
  [[nodiscard]] TensorRef<> gradient_from(const View& view, bool is_flat) const {
    require(
        (view.device.device_type != nb::device::cpu::value) == std::get<2>(context_).has_value(),
        "a gradient is on another device than its parameter");
    return is_flat ? tensor_of(view) : as_matrix(tensor_of(view));
  }

  static bool is_same(const TensorRef<>& a, const TensorRef<>& b) {
    return a.data == b.data && a.type == b.type && a.shape == b.shape && a.strides == b.strides;
  }

  Context context_;
  std::optional<detail::AnyOptimizer> core_;
  std::vector<detail::BuiltInGroup> groups_;
  std::vector<Parameter> parameters_;
  std::vector<bool> is_flat_;
  std::vector<TensorRef<>> gradients_;  // as the core has them, which checks each new one
};

}  // namespace kmuon::python
