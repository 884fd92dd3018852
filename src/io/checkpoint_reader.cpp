#include <algorithm>

#include <kmuon/io/checkpoint.hpp>

namespace kmuon::detail {
namespace {

// One shard's elements, by their row-major numbers in the whole tensor.
struct Holds {
  Index line;
  Index first;
  Index length;

  Holds(const Spread& spread, int shard)
      : line(spread.line), first(spread.start(shard)), length(spread.length(shard)) {}

  [[nodiscard]] Index next_from(Index i) const {
    const Index start = i / line * line + first;
    return i < start + length ? std::max(i, start) : start + line;
  }
  [[nodiscard]] Index end_of_run(Index i) const { return i / line * line + first + length; }
  [[nodiscard]] Index place_of(Index i) const { return i / line * length + i % line - first; }
};

// Calls copy(place in `from`, place in `to`, count) for the longest runs that both have, in order.
template <class Copy>
void for_common_runs(const Holds& from, const Holds& to, Index size, const Copy& copy) {
  Index source = 0, target = 0, count = 0;
  for (Index i = from.next_from(0); i < size; i = from.next_from(i)) {
    if (const Index wanted = to.next_from(i); wanted != i) {
      i = wanted;
      continue;
    }
    if (from.place_of(i) != source + count || to.place_of(i) != target + count) {
      if (count > 0) copy(source, target, count);
      std::tie(source, target, count) = std::tuple(from.place_of(i), to.place_of(i), 0);
    }
    const Index end = std::min(from.end_of_run(i), to.end_of_run(i));
    count += end - std::exchange(i, end);
  }
  if (count > 0) copy(source, target, count);
}

std::string read_manifest(const std::filesystem::path& folder) {
  std::error_code error;
  const auto status = std::filesystem::status(folder, error);
  require<BadFile>(std::filesystem::is_directory(status), Quoted{folder.native()}, ": ",
                   error ? error.message() : "it is a file; expected a checkpoint's folder");
  require<BadFile>(std::filesystem::exists(folder / "manifest.json", error) || error,
                   Quoted{folder.native()}, " is not a checkpoint: it has no manifest.json");
  return InputFile(folder / "manifest.json").text();
}

}  // namespace

CheckpointReader::CheckpointReader(const std::filesystem::path& folder) : folder_(folder) {
  expecting([&] { manifest_ = parse_manifest(read_manifest(folder)); });
  tensors_ = saved_tensors(manifest_);
}

void CheckpointReader::expecting(const std::function<void()>& action) const {
  try {
    action();
  } catch (const InvalidArgument& error) {
    throw BadFile(concat(Quoted{(folder_ / "manifest.json").native()}, ": ", error.what()));
  }
}

bool CheckpointReader::is_replaced() const {
  try {
    return parse_manifest(read_manifest(folder_)).save_id != manifest_.save_id;
  } catch (const Error&) {
    return false;  // no save leaves it so
  }
}

void CheckpointReader::require_not_replaced() const {
  require<BadFile>(!is_replaced(), Quoted{folder_.native()},
                   ": a save has replaced the checkpoint while it was read; try again");
}

// A file that a save has removed is no damage.
template <class Open>
auto CheckpointReader::opening(const Open& open) const {
  try {
    return open();
  } catch (const BadFile&) {
    require_not_replaced();
    throw;
  }
}

void CheckpointReader::check_files(Place place) {
  for (int rank = place.rank; rank < manifest_.world; rank += place.world) file_of(rank);
}

const RankFileReader& CheckpointReader::file_of(int rank) {
  return opening([&] { return files_.try_emplace(rank, folder_, manifest_, tensors_, rank).first; })
      ->second;
}

RankFileReader::ShardReader CheckpointReader::open_shard(int rank, std::size_t tensor,
                                                         const std::string& key, Index size) {
  const RankFileReader& file = file_of(rank);
  return opening([&] { return RankFileReader::ShardReader(file, tensor, key, size); });
}

void CheckpointReader::read(std::size_t tensor, const Spread& spread, int shard,
                            std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const Storing storing(manifest_, tensors_[tensor]);
  const Spread& stored = storing.spread;
  const Holds wanted(spread, shard);
  const Index size = spread.lines * spread.line;
  const StoredTensor one = tensors_[tensor].shard({});
  const Index element = one.bytes();

  // The stretch of a stored line that the wanted elements may touch.
  Index first = wanted.first;
  Index last = wanted.first + wanted.length - 1;
  if (stored.line > spread.line) last += size - spread.line;
  if (stored.line < spread.line) std::tie(first, last) = std::pair(0, stored.line - 1);
  for (int source = stored.shard_at(first); source <= stored.shard_at(last); ++source) {
    std::optional<RankFileReader::ShardReader> reader;
    for_common_runs(Holds(stored, source), wanted, size, [&](Index from, Index to, Index count) {
      if (!reader) {
        reader = open_shard(storing.rank_of(source), tensor, one.name,
                            stored.lines * stored.length(source) * element);
      }
      reader->read(from * element, bytes.subspan(to * element, count * element));
    });
  }
}

std::vector<std::byte> CheckpointReader::read_whole(std::size_t tensor) {
  const StoredTensor whole = tensors_[tensor].whole();
  std::vector<std::byte> bytes(whole.bytes());
  if (!tensors_[tensor].parameter->is_constant()) {
    read(tensor, spread_of(Partition::replicated(tensors_[tensor].partition().shape()), 1), 0,
         bytes);
  } else if (!bytes.empty()) {  // its elements may be smaller than a byte
    open_shard(0, tensor, whole.name, std::ssize(bytes)).read(0, bytes);
  }
  return bytes;
}

}  // namespace kmuon::detail
