#include <numeric>

#include <kmuon/optim/saved.hpp>

#include "commands.hpp"
#include "model_files.hpp"
#include "terminal.hpp"

namespace kmuon::cli {

Result reshard(const ReshardCall& call) {
  detail::CheckpointReader source(checkpoint_folder(call.input));
  source.expecting([&] { parse_settings(source.manifest()); });
  detail::Manifest target = source.manifest();
  target.world = call.world;

  std::vector<detail::SavedParameter*> trained;
  std::vector<detail::StoredTensor> tensors;
  for (detail::SavedParameter& saved : target.parameters) {
    if (saved.is_constant()) continue;
    saved.ranks.clear();
    for (auto& [name, buffer] : saved.state.buffers) {
      if (buffer.owner) *buffer.owner %= call.world;
    }
    trained.push_back(&saved);
    tensors.push_back({saved.name, saved.dtype, saved.partition.shape()});
  }
  source.check_files();  // before the sizes are added up
  if (call.sharding) {
    std::vector<const detail::StoredTensor*> pointers(tensors.size());
    std::iota(pointers.begin(), pointers.end(), tensors.data());
    const std::vector<Partition> partitions = call.sharding->partitions(pointers, call.world);
    for (std::size_t i = 0; i < trained.size(); ++i) trained[i]->partition = partitions[i];
  }
  for (const detail::SavedParameter* saved : trained) {
    detail::concerning([&] { return detail::spread_of(saved->partition, call.world); },
                       "parameter ", detail::Quoted{saved->name}, " needs another --shard");
  }

  Progress progress("resharding", source.tensors().size());
  detail::reshard(source, target, call.output,
                  [&](const detail::SavedTensor& tensor) { progress.next(tensor.whole().name); });
  return {{{"from_world", source.manifest().world},
           {"world", call.world},
           {"parameters", target.parameters.size()}},
          detail::concat("wrote ", printable(call.output), ": ", target.parameters.size(),
                         " parameters, from ", source.manifest().world, " ranks to ", call.world,
                         "\n")};
}

}  // namespace kmuon::cli
