#include <kmuon/io/rank_file.hpp>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <iomanip>
#include <regex>
#include <unordered_map>

#include <kmuon/comm/agreement.hpp>

namespace kmuon::detail {
namespace {

// Small enough that a rank need not read much more than its shard, and stays in cache.
constexpr Index checksum_block = Index{1} << 20;
constexpr Index checksum_digits = 16;

std::uint64_t checksum_of(std::span<const std::byte> block) {
  return digest({reinterpret_cast<const char*>(block.data()), block.size()});
}

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

std::optional<StoredTensor> shard_in(const Manifest& manifest, const SavedTensor& tensor,
                                     int rank) {
  const std::optional<Shard> shard = Storing(manifest, tensor).shard_in(rank);
  if (!shard) return std::nullopt;
  return tensor.shard(shard->shape);
}

}  // namespace

std::vector<SavedTensor> saved_tensors(const Manifest& manifest) {
  std::vector<SavedTensor> tensors;
  for (const SavedParameter& saved : manifest.parameters) {
    if (saved.has_weight) tensors.push_back({&saved, "weight"});
    for (const auto& [buffer, layout] : saved.state.buffers)
      tensors.push_back({&saved, buffer, layout});
  }
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const SavedTensor& t) { return t.shard({}).dtype->bits; });
  return tensors;
}

Storing::Storing(const Manifest& manifest, const SavedTensor& tensor)
    : listed(tensor.layout.owner ? std::vector{*tensor.layout.owner} : tensor.parameter->ranks),
      partition(tensor.partition()),
      ranks(listed.empty() ? manifest.world : static_cast<int>(listed.size())),
      spread(spread_of(partition, ranks)) {}

int Storing::rank_of(int shard) const {
  const int place = shard * spread.replicas;
  return listed.empty() ? place : listed[place];
}

std::optional<Shard> Storing::shard_in(int rank) const {
  const int place =
      listed.empty() ? rank : static_cast<int>(std::ranges::find(listed, rank) - listed.begin());
  if (place == ranks || place % spread.replicas != 0) return std::nullopt;
  const Shard shard = partition.shard({place, ranks});
  return shard.shape.size() == 0 ? std::nullopt : std::optional(shard);
}

std::string rank_file_name(const std::string& save_id, int rank) {
  return concat("rank-", std::setfill('0'), std::setw(5), rank, '-', save_id, ".safetensors");
}

std::vector<SaveFile> files_of_saves(const std::filesystem::path& folder) {
  static const std::regex ours(
      R"(rank-\d{5,7}-([0-9a-f]{16})\.safetensors|manifest-([0-9a-f]{16})\.part)");
  std::vector<SaveFile> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::smatch parts; std::regex_match(name, parts, ours))
      files.push_back({entry->path(), parts.str(1) + parts.str(2)});
  }
  return files;
}

RankFileWriter::RankFileWriter(const std::filesystem::path& folder, const Manifest& manifest,
                               int rank)
    : path_(folder / rank_file_name(manifest.save_id, rank)), manifest_(&manifest), rank_(rank) {
  end_ = std::ssize(header());  // checksums have one width, so it will be just as long
  Descriptor::create(path_).close();
}

std::string RankFileWriter::header() const {
  Header header{{}, Metadata{{"save_id", manifest_->save_id}, {"rank", std::to_string(rank_)}}};
  std::size_t block = 0;
  for (const SavedTensor& tensor : saved_tensors(*manifest_)) {
    const std::optional<StoredTensor> shard = shard_in(*manifest_, tensor, rank_);
    if (!shard) continue;
    std::string& digits = (*header.metadata)["xxh3/" + shard->name];
    for (Index first = 0; first < shard->bytes(); first += checksum_block, ++block)
      digits += hexadecimal(block < checksums_.size() ? checksums_[block] : 0);
    header.tensors.push_back(*shard);
  }
  return header_bytes(header);
}

void RankFileWriter::append(std::span<const std::byte> shard) {
  Descriptor file = Descriptor::open(path_);
  for (Index first = 0; first < std::ssize(shard); first += checksum_block) {
    const auto block = shard.subspan(first, std::min(checksum_block, std::ssize(shard) - first));
    checksums_.push_back(checksum_of(block));
    file.write(end_ + first, block);
  }
  file.close();
  end_ += std::ssize(shard);
}

void RankFileWriter::finish() {
  Descriptor file = Descriptor::open(path_);
  file.write(0, bytes_of(header()));
  file.sync();
  file.close();
}

RankFileReader::RankFileReader(const std::filesystem::path& folder, const Manifest& manifest,
                               std::span<const SavedTensor> tensors, int rank)
    : path_(folder / rank_file_name(manifest.save_id, rank)) {
  if (std::error_code error; !std::filesystem::exists(path_, error) && !error) {
    for (const auto& [path, save_id] : files_of_saves(folder)) {
      require<BadFile>(path.filename() != rank_file_name(save_id, rank), Quoted{path_.native()},
                       " is missing, and the folder has that rank's file of save ", save_id,
                       ": it holds parts of two different saves");
    }
  }
  const SafetensorsReader reader(path_);
  const InputFile& file = reader.file();
  Metadata notes = reader.header().metadata.value_or(Metadata{});
  file.expect(notes["save_id"] == manifest.save_id, "it is of save ", Quoted{notes["save_id"]},
              ", but the manifest is of save ", Quoted{manifest.save_id},
              ": the folder has files from two different saves");
  file.expect(notes["rank"] == std::to_string(rank), "it is the file of rank ",
              Quoted{notes["rank"]}, "; expected ", rank);

  std::unordered_map<std::string_view, const StoredTensor*> unclaimed;
  for (const StoredTensor& stored : reader.header().tensors) unclaimed[stored.name] = &stored;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::optional<StoredTensor> expected = shard_in(manifest, tensors[i], rank);
    if (!expected) continue;
    const Quoted key{expected->name};
    const auto found = unclaimed.extract(expected->name);
    file.expect(!found.empty(), "it lacks the buffer ", key, ", which the manifest lists");
    const StoredTensor& stored = *found.mapped();
    file.expect(stored.dtype == expected->dtype, key, " has type ", stored.dtype->name,
                "; the manifest gives ", expected->dtype->name);
    file.expect(stored.shape == expected->shape, key, " has shape ", stored.shape,
                "; the manifest gives ", expected->shape);
    extents_.push_back({reader.start_of(stored), static_cast<std::uint32_t>(i),
                        static_cast<std::uint32_t>(checksums_.size())});

    const std::string& digits = notes["xxh3/" + stored.name];
    bool valid = std::ssize(digits) == ceil_div(stored.bytes(), checksum_block) * checksum_digits;
    for (const char* next = digits.data(); valid && next != digits.data() + digits.size();) {
      const char* const first = std::exchange(next, next + checksum_digits);
      valid = std::from_chars(first, next, checksums_.emplace_back(), 16).ptr == next;
    }
    file.expect(valid, "the checksums of ", key, " are missing or malformed");
  }
  extents_.shrink_to_fit();
  checksums_.shrink_to_fit();
  if (!unclaimed.empty())
    file.expect(false, "it has the buffer ", Quoted{unclaimed.begin()->first},
                ", which the manifest does not list");
}

RankFileReader::ShardReader::ShardReader(const RankFileReader& file, std::size_t tensor,
                                         std::string key, Index size)
    : file_(file.path_), key_(std::move(key)), size_(size) {
  const Extent& extent = *std::ranges::lower_bound(file.extents_, tensor, {}, &Extent::tensor);
  offset_ = extent.offset;
  checksums_ = file.checksums_.data() + extent.first_block;
}

void RankFileReader::ShardReader::read(Index first, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const Index number = first / checksum_block;
    const Index length = std::min(checksum_block, size_ - number * checksum_block);
    const Index skip = first % checksum_block;
    const Index count = std::min(length - skip, std::ssize(bytes));
    if (count == length) {
      read_block(number, bytes.first(count));
    } else {
      block_.resize(length);
      if (std::exchange(block_number_, number) != number) read_block(number, block_);
      std::memcpy(bytes.data(), block_.data() + skip, count);
    }
    first += count;
    bytes = bytes.subspan(count);
  }
}

void RankFileReader::ShardReader::read_block(Index number, std::span<std::byte> bytes) const {
  file_.read(offset_ + number * checksum_block, bytes);
  file_.expect(checksum_of(bytes) == checksums_[number], Quoted{key_},
               " is damaged: its checksum is wrong in block ", number);
}

}  // namespace kmuon::detail
