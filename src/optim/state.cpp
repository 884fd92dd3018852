#include <kmuon/optim/optimizer_state.hpp>

#include <kmuon/optim/owners.hpp>
#include <kmuon/optim/zero_weights.hpp>

namespace kmuon::detail {

HostCopy::HostCopy(const Device& device, const Tensor& original)
    : tensor(contiguous(nullptr, original.type, original.shape, Order::row_major)),
      ordered_(device.allocate("kmuon::optim::ordered", tensor.shape.size() * size_of(tensor.type),
                               false)) {
  tensor.data = ordered_.bytes.data();
  device.copy(original, tensor);
  device.wait();
  if (!ordered_.copy) return;
  staged_.resize(ordered_.bytes.size());
  ordered_.copy(ordered_.bytes, staged_.data(), true);
  tensor.data = staged_.data();
}

const Region& State::allocate(const Device& device, const ParameterInfo& param,
                              const std::string& name, bool zeroed) {
  const Tensor model = tensor(param, name);
  const Index bytes = model.shape.size() * size_of(model.type);
  return memory[name] =
             device.allocate(concat("kmuon::optim::", name, "::", param.name), bytes, zeroed);
}

Tensor State::tensor(const ParameterInfo& param, std::string_view name) const {
  if (name == "weight") return param.weight.tensor;
  const auto region = memory.find(name);
  void* const data = region == memory.end() ? nullptr : region->second.bytes.data();
  const auto buffer = layout.buffers.find(name);
  if (buffer != layout.buffers.end() && buffer->second.shape)
    return contiguous(data, part_type(layout.type), *buffer->second.shape, Order::row_major);
  return packed(data, layout.type, param.weight.tensor.shape, param.order);
}

OptimizerState::OptimizerState(std::unique_ptr<const Device> device, Communicator world,
                               Processor processor)
    : comm(std::move(world)), registry(processor, comm.place()), device_(std::move(device)) {}

OptimizerState::~OptimizerState() = default;

auto OptimizerState::kept(Index i) -> Kept& {
  kept_.resize(registry.params.size());
  return kept_[i];
}

void OptimizerState::require_whole() const {
  require<Error>(!torn_,
                 "a step failed after it had begun to write, so the weights and the state "
                 "are of two different steps; load a checkpoint");
}

void OptimizerState::replace_state(Index i, State state, Index clock) {
  kept(i) = {std::move(state)};
  registry.params[i].clock = clock;
  registry.params[i].has_new_state = true;
  is_placed_ = false;
}

// Zeros, and a master that is a copy of the weights. A first step itself fills what has the
// weight's shape, so that the thread that uses a page touches it first, and it places the matrix
// state.
State OptimizerState::fresh_state(Index i, bool first_step) const {
  const ParameterInfo& param = registry.params[i];
  State state{registry.layout_of(param)};
  if (!first_step) deal_out(i, state.layout);
  copy_owned_weights(param);
  for (const auto& [name, buffer] : state.layout.buffers) {
    if (buffer.owner && buffer.owner != comm.rank()) continue;
    state.allocate(*device_, param, name, name != "master" && (buffer.shape || !first_step));
    if (name == "master") device_->copy(param.weight.tensor, state.tensor(param, name));
  }
  return state;
}

void OptimizerState::deal_out(Index i, StateLayout& layout) const {
  for (Index turn = i; auto& [name, buffer] : layout.buffers) {
    if (buffer.owner) buffer.owner = turn++ % comm.size();
  }
}

void OptimizerState::reset_state(Index i, Index clock) {
  replace_state(i, clock > 0 ? fresh_state(i, false) : State{}, clock);
}

void OptimizerState::prepare_first_steps(bool stepping) {
  for (Index i = 0; i < count(); ++i) {
    if (registry.params[i].clock > 0 || kept(i).is_borrowed) continue;
    const bool starts = stepping && registry.params[i].gradient;
    if (starts || !state(i).layout.buffers.empty())
      replace_state(i, starts ? fresh_state(i, true) : State{}, 0);
  }
  if (stepping) look_for_weights(*device_, registry, comm.rank());
}

bool OptimizerState::has_upkeep(Index i) {
  const Kept& own = kept(i);
  return registry.params[i].gradient && ((registry.params[i].clock == 0 && !own.is_borrowed) ||
                                         (own.state.seen && !own.is_master_held));
}

void OptimizerState::borrow_state(Index i, const std::map<std::string, Borrowed>& buffers,
                                  Index clock) {
  const ParameterInfo& param = registry.params[i];
  State state{registry.layout_of(param)};
  deal_out(i, state.layout);
  for (const auto& [name, view] : buffers) {
    require(state.layout.buffers.contains(name), "it has no ", escaped(name), "; expected ",
            state.layout);
    require(!state.layout.buffers[name].owner || comm.size() == 1, "its ", name,
            " moves between the ranks, and so cannot be borrowed");
    const Tensor& given = view.tensor;
    state.memory[name] = {
        std::span(static_cast<std::byte*>(given.data), given.shape.size() * size_of(given.type)),
        view.keep_alive};
    const Tensor wanted = state.tensor(param, name);
    require(coincides(given, wanted), "its ", name, " is ", name_of(given.type), " ", given.shape,
            "; expected ", name_of(wanted.type), " ", wanted.shape,
            ", laid out as the weights are");
    registry.check_apart_from_weights(concat("its ", name, " overlaps").c_str(), given);
    require(!param.callers_gradient() || !overlaps(given, param.callers_gradient()->tensor), "its ",
            name, " overlaps its gradient");
    for (const auto& [other, lent] : buffers)
      require(other == name || !overlaps(given, lent.tensor), "its ", name, " overlaps its ",
              other);
  }
  std::size_t moving = 0;
  for (const auto& [name, buffer] : state.layout.buffers) {
    if (!buffer.owner || comm.size() == 1) continue;
    ++moving;
    if (buffer.owner == comm.rank()) state.allocate(*device_, param, name, true);
  }
  require(buffers.size() + moving == state.layout.buffers.size(), "it was lent ", buffers.size(),
          " buffers; expected ", state.layout);
  replace_state(i, std::move(state), clock);
  kept(i).is_borrowed = !buffers.empty();
}

void OptimizerState::copy_owned_weights(const ParameterInfo& param) const {
  if (param.replica)
    device_->cut_shard(param.window, param.replica->weight.tensor, param.weight.tensor);
}

void OptimizerState::require_reducible() {
  for (Index i = 0; i < count() && comm.size() > 1; ++i) {
    const ParameterInfo& param = registry.params[i];
    if (param.sharding.replicas() == 1) continue;
    const auto check = [&](bool holds, const char* otherwise) {
      require(holds, "parameter ", Quoted{param.name}, otherwise,
              "; average the gradients, and take a plain step");
    };
    if (!is_replicated_over_world(param)) {
      check(!param.gradient,
            " has replicas under a sub-communicator or a partition, whose local "
            "gradients a step cannot reduce");
      continue;
    }
    check(!kept(i).is_borrowed, " has borrowed state, which cannot move to its owners");
    registry.require_layout(param, state(i).layout);
  }
}

void OptimizerState::give_to_owners(std::span<const Index> parameters) {
  std::vector<std::pair<ParameterInfo, State>> owned;
  together(comm, [&] {
    const std::vector<Partition> partitions = choose_owners(
        registry, parameters, {comm.size(), registry.processor(), controls.distribution});
    for (const Index i : parameters) {
      update_master(i);
      const ParameterInfo& whole = registry.params[i];
      const Partition& partition = partitions[owned.size()];
      const auto shard = [&](const char* role, ScalarType type) {
        const Shape shape = partition.shard(comm.place()).shape;
        const Region memory = device_->allocate(concat("kmuon::optim::", role, "::", whole.name),
                                                shape.size() * size_of(type), false);
        return Borrowed{contiguous(memory.bytes.data(), type, shape, Order::row_major),
                        memory.owner};
      };
      const ScalarType type = whole.weight.tensor.type;
      auto& [param, own_state] = owned.emplace_back(
          whole.owned(partition, shard("weight", type), shard("gradient", arithmetic_type(type))),
          state(i));
      for (const auto& [name, buffer] : own_state.layout.buffers) {
        if (buffer.shape) continue;
        own_state.allocate(*device_, param, name, false);
        device_->cut_shard(param.window, state(i).tensor(whole, name),
                           own_state.tensor(param, name));
      }
    }
    device_->wait();
  });
  for (auto next = owned.begin(); const Index i : parameters) {
    auto& [param, own_state] = *next++;
    const bool was_set = std::exchange(own_state.seen, std::nullopt).has_value();
    replace_state(i, std::move(own_state), param.clock);
    registry.params[i] = std::move(param);
    copy_owned_weights(registry.params[i]);
    if (was_set) trust_master(i, false);
  }
}

// All ranks go through the same list, so a pair's blocking messages cannot deadlock.
void OptimizerState::relocate(std::span<const Relocation> buffers) {
  const int me = comm.rank();
  together(comm, [&] {
    for (const auto& [i, name, to] : buffers) {
      if (to == me) kept(i).state.allocate(*device_, registry.params[i], name, true);
    }
  });
  device_->wait();
  for (const auto& [i, name, to] : buffers) {
    const int from = *kept(i).state.layout.buffers[name].owner;
    if (from == BufferLayout::nobody || (from != me && to != me)) continue;
    const Region& region = kept(i).state.memory[name];
    const std::array message{Message{from == me ? to : from, 0, std::ssize(region.bytes)}};
    const std::span<const Message> one(message), none;
    channel_of(comm)
        .exchange(region, from == me ? one : none, region, to == me ? one : none)
        .wait();
  }
  for (const auto& [i, name, to] : buffers) {
    kept(i).described = false;
    kept(i).state.layout.buffers[name].owner = to;
    if (to != me) kept(i).state.memory.erase(name);
  }
}

}  // namespace kmuon::detail
