// One rank's file of a checkpoint: a safetensors file with a checksum for each block of each shard.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <kmuon/io/manifest.hpp>

namespace kmuon::detail {

/// One buffer of one parameter. Each rank file has its shard of it, if any.
struct SavedTensor {
  const SavedParameter* parameter;
  std::string buffer;
  BufferLayout layout{};

  [[nodiscard]] bool is_weight() const { return buffer == "weight"; }
  [[nodiscard]] Partition partition() const { return layout.partition(parameter->partition); }
  /// A shard of it, by its shape.
  [[nodiscard]] StoredTensor shard(const Shape& shape) const {
    return {buffer + '/' + parameter->name,
            is_weight() ? parameter->dtype : &dtype_of(part_type(parameter->state.type)),
            parameter->complex && !layout.shape ? with_complex_axis(shape) : shape};
  }
  [[nodiscard]] StoredTensor whole() const { return shard(partition().shape()); }
};

/// In the order in which every rank file has them.
std::vector<SavedTensor> saved_tensors(const Manifest& manifest);

/// Where a tensor's shards are stored.
struct Storing {
  Storing(const Manifest& manifest, const SavedTensor& tensor);

  /// The rank whose file has this shard.
  [[nodiscard]] int rank_of(int shard) const;
  /// The shard in a rank's file. None if it is empty, or if another replica's file has it.
  [[nodiscard]] std::optional<Shard> shard_in(int rank) const;

  std::vector<int> listed;  // the ranks that the partition is over; empty for all
  Partition partition;
  int ranks;
  Spread spread;
};

std::string rank_file_name(const std::string& save_id, int rank);

struct SaveFile {
  std::filesystem::path path;
  std::string save_id;
};
/// The files in a folder that some save has written, but for the manifest.
std::vector<SaveFile> files_of_saves(const std::filesystem::path& folder);

/// It holds no file open between calls, so any number may exist at once.
class RankFileWriter {
 public:
  RankFileWriter(const std::filesystem::path& folder, const Manifest& manifest, int rank);

  /// Call it for each of saved_tensors() of which the rank stores a shard, with its row-major
  /// bytes.
  void append(std::span<const std::byte> shard);
  /// Fills in the checksums, and syncs.
  void finish();

 private:
  [[nodiscard]] std::string header() const;

  std::filesystem::path path_;
  const Manifest* manifest_;
  int rank_;
  Index end_ = 0;
  std::vector<std::uint64_t> checksums_;  // of all shards' blocks
};

/// The constructor checks the header against the manifest and the file. All faults are BadFile.
class RankFileReader {
 public:
  RankFileReader(const std::filesystem::path& folder, const Manifest& manifest,
                 std::span<const SavedTensor> tensors, int rank);

  /// Reads parts of one shard, by whole blocks, each of which it verifies.
  class ShardReader {
   public:
    ShardReader(const RankFileReader& file, std::size_t tensor, std::string key, Index size);
    void read(Index first, std::span<std::byte> bytes);

   private:
    void read_block(Index number, std::span<std::byte> bytes) const;

    InputFile file_;
    std::string key_;
    Index size_;
    Index offset_ = 0;
    const std::uint64_t* checksums_ = nullptr;
    std::vector<std::byte> block_;
    Index block_number_ = -1;
  };

 private:
  struct Extent {
    Index offset;
    std::uint32_t tensor;
    std::uint32_t first_block;
  };

  std::filesystem::path path_;
  std::vector<Extent> extents_;  // small, because `reshard` keeps those of all files
  std::vector<std::uint64_t> checksums_;
};

}  // namespace kmuon::detail
