// Reading a file at any offset, and writing one that appears whole or not at all.
#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <kmuon/core/compat.hpp>
#include <kmuon/core/error.hpp>

namespace kmuon::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

inline constexpr Index largest_json = 100'000'000;

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  [[nodiscard]] Index size() const { return size_; }
  void read(Index offset, std::span<std::byte> bytes) const;
  /// Of at most `largest_json` bytes.
  [[nodiscard]] std::string text() const;

  /// Throws a BadFile that starts with the file's name, unless `condition` holds.
  template <class... Parts>
  void expect(bool condition, const Parts&... message) const {
    require<BadFile>(condition, Quoted{path_.native()}, ": ", message...);
  }

 private:
  std::filesystem::path path_;
  FileHandle file_;
  Index size_ = 0;
};

/// Unbuffered writes at any offset, and syncs. It follows no link to a file.
class Descriptor {
 public:
  static Descriptor create(const std::filesystem::path& path);
  static Descriptor open_or_create(const std::filesystem::path& path);
  static Descriptor open(const std::filesystem::path& path);
  static Descriptor open_folder(const std::filesystem::path& path);
  Descriptor(Descriptor&& other) noexcept;
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  void write(Index offset, std::span<const std::byte> bytes);
  void sync();
  enum class Lock : std::uint8_t { held, taken_by_another, unsupported };
  /// An exclusive lock, until the descriptor is closed or the process dies.
  Lock lock();
  /// Whether its path still leads to this file.
  [[nodiscard]] bool is_linked() const;
  /// A network file system may report a full disk only here.
  void close();

 private:
  Descriptor(std::filesystem::path path, int flags);

  std::filesystem::path path_;
  int number_;
};

/// Keeps other saves out of a folder, where locks work. It locks a file there, because NFS and
/// Lustre share a file's lock between their nodes, but not a folder's.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  [[nodiscard]] Descriptor::Lock state() const { return state_; }

 private:
  std::filesystem::path path_;
  std::optional<Descriptor> file_;
  Descriptor::Lock state_;
};

/// Writes beside `path` under another name. Without `commit`, `path` is as it was. What a killed
/// process leaves under that name, the next writer of `path` removes.
class OutputFile {
 public:
  /// A link keeps pointing at the result, unless it leads to one of the `inputs`. Then the link is
  /// replaced, because its target may serve others, as in a cache of models.
  explicit OutputFile(const std::filesystem::path& path, std::span<const std::string> inputs = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  /// All that a full disk can make fail. `commit` includes it.
  void finish();
  void commit();

  /// For a signal handler to remove.
  [[nodiscard]] const std::filesystem::path& temporary_path() const { return temporary_; }

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  FileHandle file_;
  std::optional<Descriptor> lock_;  // tells other writers that this one is alive
};

}  // namespace kmuon::detail
