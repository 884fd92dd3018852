// Moves an optimizer's tensors to a checkpoint and back.
#include <kmuon/optim/saved.hpp>

#include <algorithm>

namespace kmuon::detail {
namespace {

// What has been read for one parameter, and is not yet in use.
struct Incoming {
  State state;
  Tensor weight;
  Region memory;  // of that
};

Tensor row_major(void* data, const Tensor& model) {
  return contiguous(data, model.type, model.shape, Order::row_major);
}

void append(const Device& device, bool on_host, RankFileWriter& file, const Tensor& tensor) {
  const auto write = [&](const Tensor& ordered) {
    file.append(std::span(static_cast<const std::byte*>(ordered.data),
                          ordered.shape.size() * size_of(ordered.type)));
  };
  if (on_host && coincides(tensor, row_major(tensor.data, tensor))) return write(tensor);
  write(HostCopy(device, tensor).tensor);
}

// Numbers that `type` has no room for would turn into infinities.
void require_room(std::span<const std::byte> bytes, ScalarType saved, ScalarType type) {
  const ScalarType from = part_type(saved), to = part_type(type);
  for (Index i = 0; i < std::ssize(bytes) / size_of(from) && from != to; ++i) {
    const auto value = load_scalar<double>(bytes.data(), from, i);
    double rounded = 0;
    store_scalar(&rounded, to, 0, value);
    require(std::isfinite(load_scalar<double>(&rounded, to, 0)) || !std::isfinite(value),
            "it has the weight ", value, ", which is too large for ", name_of(to));
  }
}

// Fills a region with this rank's row-major shard, in the type in which that was saved.
void read_shard(CheckpointReader& reader, std::size_t tensor, const ParameterInfo& param,
                const Region& region, FunctionRef<std::span<const std::byte>> check) {
  std::vector<std::byte> staged(region.copy ? region.bytes.size() : 0);
  const std::span<std::byte> on_host = region.copy ? staged : region.bytes;
  const Place place = param.window.place;
  const Spread spread =
      spread_of(reader.tensors()[tensor].layout.partition(param.window.partition), place.world);
  reader.read(tensor, spread, place.rank / spread.replicas, on_host);
  check(on_host);
  if (!staged.empty()) region.copy(region.bytes, staged.data(), false);
}

void read_weights(const Device& device, CheckpointReader& reader, std::size_t tensor,
                  const ParameterInfo& param, Incoming& incoming) {
  const SavedTensor& saved = reader.tensors()[tensor];
  const Tensor& weight = param.weight.tensor;
  const ScalarType type = saved.is_weight() ? saved.parameter->type() : saved.parameter->state.type;
  incoming.memory =
      device.allocate("kmuon::checkpoint::weight", weight.shape.size() * size_of(type), false);
  incoming.weight = contiguous(incoming.memory.bytes.data(), type, weight.shape, Order::row_major);
  read_shard(reader, tensor, param, incoming.memory, [&](std::span<const std::byte> bytes) {
    reader.expecting([&] {
      concerning([&] { require_room(bytes, type, weight.type); }, "parameter ", Quoted{param.name});
    });
  });
}

// A master has the digits that 16-bit weights have lost.
std::string_view source_of_weights(const SavedParameter& saved, const ParameterInfo& param) {
  const bool is_exact = saved.type() == param.weight.tensor.type;
  return !is_exact && saved.state.buffers.contains("master") ? "master" : "weight";
}

void read_state(const Device& device, Place in_world, CheckpointReader& reader, std::size_t tensor,
                const ParameterInfo& param, State& state) {
  const SavedTensor& saved = reader.tensors()[tensor];
  state.layout.type = saved.parameter->state.type;
  std::optional<int>& owner = (state.layout.buffers[saved.buffer] = saved.layout).owner;
  if (owner) *owner %= in_world.world;  // until a step moves it
  if (owner && owner != in_world.rank) return;
  if (saved.buffer == "master") state.allocate_seen(device, param);  // while a load may still fail
  const Region region = state.allocate(device, param, saved.buffer, false);
  read_shard(reader, tensor, param, region, [](std::span<const std::byte>) {});

  const Tensor wanted = state.tensor(param, saved.buffer);
  const Tensor as_read = row_major(region.bytes.data(), wanted);
  if (coincides(as_read, wanted)) return;
  state.allocate(device, param, saved.buffer, false);
  device.copy(as_read, state.tensor(param, saved.buffer));
  device.wait();  // until then, `region` keeps what was read
}

// Collective. Calls `attempt` again if it has failed because a save replaced what it was reading.
void outlasting_saves(const Communicator& comm, const std::optional<CheckpointReader>& reader,
                      const std::function<void()>& attempt) {
  constexpr int most_attempts = 5;  // saves might follow each other faster than loads
  for (int count = 1;; ++count) {
    try {
      return attempt();
    } catch (const OnEveryRank&) {
      const int is_replaced = reader && reader->is_replaced() ? 1 : 0;
      if (std::ranges::max(comm.all_gather(is_replaced)) == 0) throw;
      // Say that, and not that the ranks have opened different checkpoints.
      if (count >= most_attempts) {
        together(comm, [&] {
          if (reader) reader->require_not_replaced();
        });
      }
    }
  }
}

}  // namespace

void OptimizerState::save(const std::filesystem::path& folder, const SaveOptions& options,
                          std::span<const Constant> constants) {
  const bool on_host = registry.processor() == Processor::cpu;
  const std::vector<ParameterInfo>& params = registry.params;
  Manifest draft;
  agree(comm, [&] {
    require_whole();
    for (Index i = 0; i < count(); ++i) {
      copy_owned_weights(params[i]);
      update_master(i);
    }
    std::vector<StateLayout> layouts(params.size());
    for (std::size_t i = 0; i < params.size(); ++i) layouts[i] = state(i).layout;
    draft = manifest_of(registry, controls, layouts, comm.size(), options);
    for (const auto& [tensor, bytes] : constants)
      draft.parameters.push_back({tensor.name, std::string(constant_role), tensor.dtype,
                                  Partition::replicated(tensor.shape)});
    Fingerprint fingerprint = fingerprint_of(registry, controls);
    FingerprintOf{fingerprint, "the save"}.add("weights", options.weights);
    return fingerprint;
  });
  write_checkpoint(comm, folder, std::move(draft), [&](const Manifest& manifest) {
    device_->wait();
    RankFileWriter file(folder, manifest, comm.rank());
    for (const SavedTensor& tensor : saved_tensors(manifest)) {
      if (!Storing(manifest, tensor).shard_in(comm.rank())) continue;
      const std::size_t i = tensor.parameter - manifest.parameters.data();
      if (i < params.size()) {
        append(*device_, on_host, file, state(i).tensor(params[i], tensor.buffer));
      } else {
        file.append(constants[i - params.size()].bytes());
      }
    }
    file.finish();
  });
}

Loaded OptimizerState::load(const std::filesystem::path& folder, const LoadOptions& options) {
  std::optional<CheckpointReader> reader;
  Restoration restoration;
  const auto open = [&] {
    require(options.weights || !options.weights_only, "weights_only is set, and weights is not");
    const Manifest& manifest = reader.emplace(folder).manifest();
    reader->expecting([&] { restoration = match(manifest, registry, controls, options); });
    reader->check_files(comm.place());
    const std::string others = passed_over(restoration.result);
    if (comm.rank() == 0 && !others.empty())
      warn(concat("the load of ", Quoted{folder.native()}, " is partial: ", others));
    Fingerprint fingerprint;
    const FingerprintOf load{fingerprint, "the load"};
    load.add("checkpoint", "save " + manifest.save_id);
    load.add("weights", options.weights);
    load.add("settings", options.settings);
    load.add("weights_only", options.weights_only);
    return fingerprint;
  };
  std::vector<Incoming> incoming;
  const auto read_all = [&] {
    incoming = std::vector<Incoming>(registry.params.size());
    for (std::size_t t = 0; t < reader->tensors().size(); ++t) {
      const SavedTensor& tensor = reader->tensors()[t];
      const int i = restoration.params[tensor.parameter - reader->manifest().parameters.data()];
      if (i < 0) continue;
      const ParameterInfo& param = registry.params[i];
      if (options.weights && tensor.buffer == source_of_weights(*tensor.parameter, param))
        read_weights(*device_, *reader, t, param, incoming[i]);
      if (!options.weights_only && !tensor.is_weight())
        read_state(*device_, comm.place(), *reader, t, param, incoming[i].state);
    }
  };
  outlasting_saves(comm, reader, [&] {
    agree(comm, open);
    together(comm, read_all);
  });

  // Every rank has all that it needs, and nothing below can be refused.
  device_->wait();
  for (std::size_t i = 0; i < incoming.size(); ++i) {
    if (restoration.saved[i] == nullptr) continue;
    const ParameterInfo& param = registry.params[i];
    if (options.weights) device_->copy(incoming[i].weight, param.weight.tensor);
    if (!options.weights_only) {
      replace_state(i, std::move(incoming[i].state), restoration.saved[i]->clock);
    } else if (state(i).memory.contains("master")) {
      device_->copy(incoming[i].weight, state(i).tensor(param, "master"));
    }
    trust_master(i, false);
  }
  device_->wait();
  if (options.weights_only) return std::move(restoration.result);
  for (std::size_t g = 0; g < registry.groups.size(); ++g)
    registry.groups[g]->assign(*restoration.groups[g]);
  controls = restoration.controls;
  torn_ = torn_ && std::ranges::count(restoration.saved, nullptr) > 0;
  return std::move(restoration.result);
}

}  // namespace kmuon::detail
