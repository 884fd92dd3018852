#include <algorithm>
#include <cstring>
#include <optional>
#include <random>
#include <set>

#include <kmuon/io/checkpoint.hpp>

namespace kmuon::detail {
namespace {

namespace fs = std::filesystem;

void sync_folder(const fs::path& folder) {
  Descriptor opened = Descriptor::open_folder(folder);
  opened.sync();
  opened.close();
}

void make_folder(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  make_folder(folder.parent_path());
  std::error_code error;
  fs::create_directory(folder, error);
  require<BadFile>(!error, "cannot make the folder ", Quoted{folder.native()}, ": ",
                   error.message());
  sync_folder(folder.parent_path());
}

// Rank 0's part of a save. A lock may be off, or local to a node, so nothing here relies on one.
//
// A save's draft of its manifest is made before its other files, and renaming it is the only way to
// become the checkpoint. So once a draft is gone, a save that is not the checkpoint never will be,
// and its files can go. Of a draft's removal and its rename, only one succeeds.
class Save {
 public:
  Save(const fs::path& folder, const Manifest& manifest)
      : folder_(folder), manifest_(&manifest), lock_(folder) {
    require<Error>(lock_.state() != Descriptor::Lock::taken_by_another, "cannot save to ",
                   Quoted{folder.native()}, ": another save is writing there");
  }
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;
  ~Save() {
    if (!is_committed_) remove_files({manifest_->save_id});
  }

  // It looks before it makes its own draft, so two saves never end each other.
  void begin(const std::string& text) {
    for (const SaveFile& file : files_of_saves(folder_)) earlier_.insert(file.save_id);
    std::erase_if(earlier_, [this](const std::string& save_id) {
      std::error_code error;
      if (fs::exists(draft_of(save_id), error)) fs::remove(draft_of(save_id), error);
      return bool(error);  // then it may still become the checkpoint
    });
    remove_leftovers();
    Descriptor draft = Descriptor::create(draft_of(manifest_->save_id));
    draft.write(0, std::as_bytes(std::span(text)));
    draft.sync();
    draft.close();
  }

  void require_draft() const {
    require<Error>(fs::exists(draft_of(manifest_->save_id)), "cannot save to ",
                   Quoted{folder_.native()}, ": a later save has taken over the folder");
  }

  void commit() {
    for (int rank = 0; rank < manifest_->world; ++rank) {
      const fs::path path = folder_ / rank_file_name(manifest_->save_id, rank);
      if (fs::exists(path)) continue;
      require_draft();
      throw BadFile(concat("rank 0 does not see ", Quoted{path.native()},
                           "; all ranks must save to one folder of a shared file system"));
    }
    sync_folder(folder_);  // the rank files' names must be on the disk before the manifest's
    std::error_code error;
    fs::rename(draft_of(manifest_->save_id), folder_ / "manifest.json", error);
    if (error) require_draft();
    require<Error>(!error, "cannot write ", Quoted{(folder_ / "manifest.json").native()}, ": ",
                   error.message());
    is_committed_ = true;
    sync_folder(folder_);
  }

  // After the commit. A save that began later may be the checkpoint by now, and is not among them.
  void remove_earlier() const { remove_files(earlier_); }

 private:
  [[nodiscard]] fs::path draft_of(const std::string& save_id) const {
    return folder_ / ("manifest-" + save_id + ".part");
  }

  // What killed saves have left would take the room that this one needs.
  void remove_leftovers() const {
    std::set<std::string> leftovers = earlier_;
    try {
      if (fs::exists(folder_ / "manifest.json"))
        leftovers.erase(CheckpointReader(folder_).manifest().save_id);
    } catch (const BadFile&) {
      return;  // without the manifest's id, any of the files may be the checkpoint's
    }
    remove_files(leftovers);
  }

  // If one stays behind, the next save tries again.
  void remove_files(const std::set<std::string>& save_ids) const {
    std::error_code ignored;
    for (const SaveFile& file : files_of_saves(folder_)) {
      if (save_ids.contains(file.save_id)) fs::remove(file.path, ignored);
    }
  }

  fs::path folder_;
  const Manifest* manifest_;
  FolderLock lock_;
  std::set<std::string> earlier_;  // the saves that it has found, none of which has a draft left
  bool is_committed_ = false;
};

std::span<const std::byte> elements_of(const Shard& shard, std::span<const std::byte> whole,
                                       Index size, std::vector<std::byte>& scratch) {
  if (shard.shape.size() == size) return whole;
  const Index element = std::ssize(whole) / size;
  const Index bytes = shard.length * element;
  if (shard.lines == 1) return whole.subspan(shard.first * element, bytes);
  scratch.resize(shard.lines * bytes);
  for (Index line = 0; line < shard.lines; ++line)
    std::memcpy(&scratch[line * bytes],
                &whole[(line * (size / shard.lines) + shard.first) * element], bytes);
  return scratch;
}

}  // namespace

bool is_manifest(const fs::path& path) {
  const InputFile file(path);
  return file.size() <= largest_json && file.text().find(checkpoint_format) != std::string::npos;
}

void require_fit_for_checkpoint(const fs::path& folder) {
  const Quoted name{folder.native()};
  require<BadFile>(!folder.empty(), "a checkpoint's folder has an empty name");
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (error == std::errc::no_such_file_or_directory) return;
  require<BadFile>(fs::is_directory(status), "cannot save to ", name, ": ",
                   error ? error.message() : "it is not a folder");
  if (!fs::exists(folder / "manifest.json", error)) return;
  require<BadFile>(
      is_manifest(folder / "manifest.json"), Quoted{(folder / "manifest.json").native()},
      ": it is not kmuon's, and a save would replace it; remove it, or name another folder");
}

void write_checkpoint(const Communicator& comm, const fs::path& folder, Manifest manifest,
                      const std::function<void(const Manifest&)>& write_files) {
  std::random_device random;
  manifest.save_id = comm.broadcast(hexadecimal(std::uint64_t{random()} << 32 | random()));
  manifest.has_checksum = true;
  std::optional<Save> save;
  together(comm, [&] {
    if (comm.rank() != 0) return;
    const std::string text = manifest_text(manifest);
    require_fit_for_checkpoint(folder);
    make_folder(fs::absolute(folder));
    save.emplace(folder, manifest).begin(text);
  });
  const Attempt writing([&] { write_files(manifest); });
  const std::vector<std::uint64_t> outcomes = comm.all_gather(writing.outcome());
  together(comm, [&] {
    // A write also fails if a later save has removed its file, which is then the cause to name.
    if (save) std::ranges::max(outcomes) == 0 ? save->commit() : save->require_draft();
  });
  writing.throw_first_failure(comm, outcomes);
  if (save) save->remove_earlier();
}

void reshard(CheckpointReader& source, const Manifest& target, const fs::path& folder,
             const std::function<void(const SavedTensor&)>& starting) {
  source.check_files();
  write_checkpoint({}, folder, target, [&](const Manifest& manifest) {
    std::vector<RankFileWriter> files;
    files.reserve(manifest.world);
    for (int rank = 0; rank < manifest.world; ++rank) files.emplace_back(folder, manifest, rank);
    const std::vector<SavedTensor> tensors = saved_tensors(manifest);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      starting(tensors[i]);
      const std::vector<std::byte> whole = source.read_whole(i);
      const Storing storing(manifest, tensors[i]);
      std::vector<std::byte> scratch;
      for (int rank = 0; rank < manifest.world; ++rank) {
        if (const std::optional<Shard> shard = storing.shard_in(rank))
          files[rank].append(elements_of(*shard, whole, storing.partition.shape().size(), scratch));
      }
    }
    for (RankFileWriter& file : files) file.finish();
  });
}

}  // namespace kmuon::detail
