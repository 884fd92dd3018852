// Between steps the caller may write to a 16-bit weight or to its fp32 master, and both count.
//
// Usually only kmuon has the master, so a weight that is not its rounding has been written. Once
// the caller has set the master or holds it, that proves nothing, and a copy of the weights tells.
#include <kmuon/optim/optimizer_state.hpp>

namespace kmuon::detail {

void State::allocate_seen(const Device& device, const Record& record) {
  const Tensor& weights = record.weight.tensor;
  seen = device.allocate("kmuon::optim::seen::" + record.name,
                         weights.shape.size() * size_of(weights.type), false);
}

Tensor State::seen_weights(const Record& record) const {
  const Tensor& weights = record.weight.tensor;
  return packed(seen ? seen->bytes.data() : nullptr, weights.type, weights.shape, record.order);
}

void OptimizerState::update_master(Index i) {
  const Record& record = registry.records[i];
  const State& own = state(i);
  if (!own.memory.contains("master")) return;
  copy_owned_weights(record);
  const auto all = [&](const Tensor& tensor) { return elements(tensor, record.order); };
  device_->adopt({record.weight.tensor.shape.size(), all(record.weight.tensor),
                  all(own.seen_weights(record)), all(own.tensor(record, "master"))});
  if (own.seen) device_->copy(record.weight.tensor, own.seen_weights(record));
}

void OptimizerState::trust_master(Index i, bool is_held) {
  const Record& record = registry.records[i];
  Kept& own = kept(i);
  if (!own.state.memory.contains("master")) return;
  if (!own.state.seen) {
    own.state.allocate_seen(*device_, record);
    own.described = false;
  }
  own.is_master_held = own.is_master_held || is_held;
  device_->copy(record.weight.tensor, own.state.seen_weights(record));
}

void OptimizerState::see_new_weights(Index i) {
  const Record& record = registry.records[i];
  Kept& own = kept(i);
  if (own.is_master_held) {
    device_->copy(record.weight.tensor, own.state.seen_weights(record));
  } else if (own.state.seen) {
    device_->wait();
    own.state.seen.reset();
    own.described = false;
  }
}

}  // namespace kmuon::detail
