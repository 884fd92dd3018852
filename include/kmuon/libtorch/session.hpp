// kmuon's optimizer over LibTorch's tensors, for as long as none of them moves.
#pragma once

#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <kmuon/libtorch/groups.hpp>

namespace kmuon::detail {

template <class Settings, class ExecSpace>
class TorchSession {
 public:
  /// Each parameter that has a gradient gets a state, which the session borrows.
  explicit TorchSession(torch::optim::Optimizer& optimizer) {
    each_in_use(optimizer, [&](std::size_t group, std::size_t index, const torch::Tensor& p) {
      members_.push_back({p, group, place_name(group, index)});
    });
    if (!members_.empty()) device_ = members_[0].p.device();
    if (!Kokkos::is_initialized()) {
      start_kokkos_for_good(at::get_num_threads(), device_.index(),
                            !runs_on_host<Kokkos::DefaultExecutionSpace>);
    }
    admit_this_thread();
    core_.emplace(exec_.emplace(), Communicator{}, memory_of(device_));
    for (Member& member : members_) add(optimizer, member);
    arrangement_ = arrangement_of(optimizer);
  }

  [[nodiscard]] bool is_current(const torch::optim::Optimizer& optimizer) const {
    return arrangement_of(optimizer) == arrangement_;
  }

  StepReport step(const torch::optim::Optimizer& optimizer, std::optional<double> clip) {
    admit_this_thread();
    core_->clip(clip);
    for (const auto& [key, group] : groups_) {
      const auto update = [&, handle = group]<class Rule>(const Rule& settings, const MatrixForm&) {
        core_->settings(Group<Rule>{handle}) = settings;
      };
      with_rule<Settings>(optimizer.param_groups()[key.first].options(), key.second, update);
    }
    std::vector<torch::Tensor> gradients;
    for (const Member& member : members_) {
      core_->clear_gradient(member.parameter);
      if (!member.p.grad().defined()) continue;
      const torch::Tensor& own =
          gradients.emplace_back(member.p.grad().resolve_conj().resolve_neg());
      core_->set_gradient(member.parameter, concerning([&] { return ref_of(own); },
                                                       "the gradient of ", Quoted{member.name}));
    }
    if (!device_.is_cpu())  // kmuon has a stream of its own
      c10::impl::VirtualGuardImpl(device_.type()).getStream(device_).synchronize();
    StepReport report = core_->step();
    wait_for(*exec_);
    for (const Member& member : members_) {
      const Index before = std::exchange(member.state->clock, core_->steps(member.parameter));
      if (member.state->clock != before) member.p.unsafeGetTensorImpl()->bump_version();
    }
    return report;
  }

 private:
  struct Member {
    torch::Tensor p;
    std::size_t group;
    std::string name;
    libtorch::State* state = nullptr;
    Parameter parameter{};
  };
  using Arrangement = std::pair<std::vector<std::intptr_t>, std::vector<MatrixForm>>;

  template <class Visit>
  static void each_in_use(const torch::optim::Optimizer& optimizer, const Visit& visit) {
    const auto& groups = optimizer.param_groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      for (std::size_t index = 0; const torch::Tensor& p : groups[group].params()) {
        if (p.grad().defined() || state_in(optimizer, p) != nullptr) visit(group, index, p);
        ++index;
      }
    }
  }

  static Arrangement arrangement_of(const torch::optim::Optimizer& optimizer) {
    Arrangement found;
    const auto note = [&words = found.first](const void* address) {
      words.push_back(reinterpret_cast<std::intptr_t>(address));
    };
    const auto note_memory = [&](const torch::Tensor& tensor) {
      note(tensor.has_storage() ? tensor.data_ptr() : nullptr);
      for (const auto list : {tensor.sizes(), tensor.strides()})
        found.first.insert(found.first.end(), list.begin(), list.end());
    };
    for (const auto& group : optimizer.param_groups()) {
      const auto& options = group.options();
      note(&typeid(options));
      with_rule<Settings>(options, false, [&](const auto&, const MatrixForm& form) {
        found.second.push_back(form);
      });
    }
    each_in_use(optimizer, [&](std::size_t group, std::size_t, const torch::Tensor& p) {
      const libtorch::State* const state = state_in(optimizer, p);
      note(&optimizer.param_groups()[group]);
      note(p.unsafeGetTensorImpl());
      note_memory(p);
      note(state);
      if (state == nullptr) return;
      for (const auto& [name, buffer] : state->buffers) note_memory(buffer);
    });
    return found;
  }

  // LibTorch's cache has usually taken all of a GPU's memory.
  static MemoryOptions memory_of(torch::Device device) {
    return {[device](Index bytes) -> std::shared_ptr<void> {
      try {
        const auto block = std::make_shared<torch::Tensor>(
            at::empty({bytes}, at::dtype(at::kByte).device(device)));
        return {block, block->data_ptr()};
      } catch (const c10::OutOfMemoryError&) {
        return nullptr;
      }
    }};
  }

  [[nodiscard]] TensorRef<typename ExecSpace::memory_space> ref_of(
      const torch::Tensor& tensor) const {
    require(tensor.layout() == at::kStrided, "it is ", tensor.layout(),
            "; expected a dense tensor");
    require(!tensor.is_conj() && !tensor.is_neg(), "it is lazily conjugated or negated");
    require(tensor.device() == device_, "it is on ", tensor.device(), ", and others are on ",
            device_);
    require(!device_.is_meta() && device_.is_cpu() == runs_on_host<ExecSpace>, "it is on ", device_,
            ", which the execution space ", ExecSpace::name(), " does not work on");
    const torch::Tensor matrix = tensor.dim() < 2 ? tensor.view({1, tensor.numel()}) : tensor;
    return exact_ref(matrix);
  }

  static TensorRef<typename ExecSpace::memory_space> exact_ref(const torch::Tensor& tensor) {
    TensorRef<typename ExecSpace::memory_space> ref{tensor.data_ptr(), type_of(tensor),
                                                    shape_of(tensor)};
    std::ranges::copy(tensor.strides(), ref.strides.emplace().begin());
    return ref;
  }

  /// The state that it has, in the types and layouts that its weights now call for, or zeros.
  static libtorch::State settled(const libtorch::State* old, const StateLayout& layout,
                                 const torch::Tensor& p) {
    libtorch::State state;
    state.clock = old == nullptr ? 0 : old->clock;
    if (state.clock > 0) require_fit(*old, layout, p);
    for (const auto& [name, buffer] : layout.buffers) {
      const ScalarType type = buffer.shape ? part_type(layout.type) : layout.type;
      const auto kind = p.options().dtype(torch_types[static_cast<int>(type)]);
      const torch::Tensor fresh =
          buffer.shape ? at::zeros({buffer.shape->begin(), buffer.shape->end()}, kind)
                       : at::zeros_like(p, kind);
      state.buffers[name] = state.clock > 0 ? fresh.copy_(old->buffers.at(name)) : fresh;
    }
    return state;
  }

  void add(torch::optim::Optimizer& optimizer, Member& member) {
    const torch::Tensor& p = member.p;
    const auto& options = optimizer.param_groups()[member.group].options();
    const auto named = [&](const auto& action) {
      return concerning(action, "parameter ", Quoted{member.name});
    };
    const auto weight = named([&] { return ref_of(p); });
    const StateLayout layout = named([&] { return layout_for<Settings>(options, p); });
    with_rule<Settings>(options, p.dim() < 2, [&](const auto& settings, const MatrixForm& form) {
      const std::pair key(member.group, p.dim() < 2);
      if (!groups_.contains(key))
        groups_[key] =
            concerning([&] { return core_->add_group(settings); }, "group ", member.group);
      member.parameter = core_->add(groups_[key], member.name, weight, form);
    });
    auto state = std::make_unique<libtorch::State>(
        named([&] { return settled(state_in(optimizer, p), layout, p); }));
    std::map<std::string, Borrowed> lent;
    for (const auto& [name, buffer] : state->buffers) {
      const auto ref = layout.buffers.at(name).shape ? exact_ref(buffer) : ref_of(buffer);
      lent[name] = {writable<ExecSpace>(ref), std::make_shared<torch::Tensor>(buffer)};
    }
    // The weights always win over their master, which spares the optimizer a copy of them.
    state_of(*core_).borrow_state(member.parameter.index, lent, state->clock);
    member.state = state.get();
    optimizer.state()[p.unsafeGetTensorImpl()] = std::move(state);
    memory_.push_back(p.storage());
  }

  torch::Device device_ = at::kCPU;
  std::vector<Member> members_;
  std::vector<at::Storage> memory_;  // so that no other weights get these addresses
  std::optional<ExecSpace> exec_;    // not before Kokkos has started
  std::optional<Optimizer<ExecSpace>> core_;
  std::map<std::pair<std::size_t, bool>, AnyGroup> groups_;  // by group, and whether for vectors
  Arrangement arrangement_;
};

}  // namespace kmuon::detail
