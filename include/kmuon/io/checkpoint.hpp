// A checkpoint's folder: reading any shard out of it, and replacing it whole or not at all.
#pragma once

#include <functional>
#include <map>

#include <kmuon/comm/agreement.hpp>
#include <kmuon/io/rank_file.hpp>

namespace kmuon::detail {

/// All faults are BadFile. It opens a rank's file when it first needs it.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::filesystem::path& folder);
  CheckpointReader(const CheckpointReader&) = delete;
  CheckpointReader& operator=(const CheckpointReader&) = delete;

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] const std::vector<SavedTensor>& tensors() const { return tensors_; }

  /// Checks the headers of this rank's share of the files. Once all ranks have, the manifest's
  /// sizes are those of real data, and may be allocated.
  void check_files(Place place = {});

  /// The row-major elements that one shard of any partition has of `tensors()[tensor]`.
  void read(std::size_t tensor, const Spread& spread, int shard, std::span<std::byte> bytes);
  [[nodiscard]] std::vector<std::byte> read_whole(std::size_t tensor);

  /// Whether the folder has another checkpoint by now, whose save may have removed this one's
  /// files.
  [[nodiscard]] bool is_replaced() const;
  void require_not_replaced() const;

  /// Runs `action`, and turns its InvalidArgument into a BadFile that names the manifest.
  void expecting(const std::function<void()>& action) const;

 private:
  const RankFileReader& file_of(int rank);
  RankFileReader::ShardReader open_shard(int rank, std::size_t tensor, const std::string& key,
                                         Index size);
  template <class Open>
  auto opening(const Open& open) const;

  std::filesystem::path folder_;
  Manifest manifest_;
  std::vector<SavedTensor> tensors_;
  std::map<int, RankFileReader> files_;
};

/// Whether a file is meant to be one of kmuon's manifests, damaged or not.
bool is_manifest(const std::filesystem::path& path);

/// Throws a BadFile if a save would fail at once, or would replace something that is not kmuon's.
void require_fit_for_checkpoint(const std::filesystem::path& folder);

/// Collective. It gives the manifest a fresh id. `write_files` writes and finishes this rank's.
void write_checkpoint(const Communicator& comm, const std::filesystem::path& folder,
                      Manifest manifest, const std::function<void(const Manifest&)>& write_files);

/// Writes the same tensors under another manifest's world and partitions, one at a time.
void reshard(CheckpointReader& source, const Manifest& target, const std::filesystem::path& folder,
             const std::function<void(const SavedTensor&)>& starting);

}  // namespace kmuon::detail
