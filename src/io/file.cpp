#include <kmuon/io/file.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include <kmuon/comm/agreement.hpp>

namespace kmuon::detail {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

void check_writing(const fs::path& path, bool succeeded) {
  if (!succeeded) throw Error(concat("cannot write ", Quoted{path.native()}, ": ", last_error()));
}

fs::path destination_of(const fs::path& path, std::span<const std::string> inputs) {
  std::error_code error;
  const auto is_same = [&](const std::string& input) { return fs::equivalent(path, input, error); };
  if (std::ranges::any_of(inputs, is_same)) return fs::absolute(path);
  const Quoted name{path.native()};
  const fs::path resolved = fs::weakly_canonical(path, error);
  require<BadFile>(!error, "cannot write ", name, ": ", error.message());
  require<BadFile>(!fs::is_symlink(resolved, error), "cannot write ", name,
                   ": it is a link to nothing");
  return resolved.empty() ? resolved : fs::absolute(resolved);
}

void remove_abandoned(const fs::path& folder, const std::string& prefix) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path& path = entry.path();
    if (!path.filename().native().starts_with(prefix) || path.extension() != ".part" ||
        !fs::is_regular_file(entry.symlink_status(ignored)))
      continue;
    try {
      if (Descriptor::open(path).lock() != Descriptor::Lock::taken_by_another)
        fs::remove(path, ignored);
    } catch (const Error&) {
      continue;  // it has gone, or it is another user's
    }
  }
}

}  // namespace

InputFile::InputFile(const fs::path& path) : path_(path) {
  // Asked first, because opening a pipe would wait for its writer.
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  expect(!error, error.message());
  expect(fs::is_regular_file(status), "is ",
         fs::is_directory(status) ? "a directory" : "a pipe or a device",
         "; expected a regular file");
  file_.reset(std::fopen(path.c_str(), "rbe"));
  struct stat opened{};  // by now, the path may lead to another file
  const bool is_open = file_ != nullptr && fstat(fileno(file_.get()), &opened) == 0;
  expect(is_open, last_error());
  size_ = opened.st_size;
}

void InputFile::read(Index offset, std::span<std::byte> bytes) const {
  if (bytes.empty()) return;
  const bool whole = fseeko(file_.get(), offset, SEEK_SET) == 0 &&
                     std::fread(bytes.data(), bytes.size(), 1, file_.get()) == 1;
  if (!whole)
    expect(false, std::feof(file_.get()) != 0 ? "it shrank while it was read" : last_error());
}

std::string InputFile::text() const {
  expect(size_ <= largest_json, "it has ", size_, " bytes; expected at most 100 MB");
  std::string all(size_, ' ');
  read(0, std::as_writable_bytes(std::span(all)));
  return all;
}

OutputFile::OutputFile(const fs::path& path, std::span<const std::string> inputs)
    : path_(destination_of(path, inputs)) {
  const Quoted name{path.native()};
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  require<BadFile>(path_.has_filename() && (!fs::exists(status) || fs::is_regular_file(status)),
                   "cannot write ", name, ": it is not a regular file");
  // A hash, because the name itself may already be as long as one can be.
  const std::string prefix = concat(".kmuon-", hexadecimal(digest(path_.filename().native())), '-');
  remove_abandoned(path_.parent_path(), prefix);
  std::random_device random;
  temporary_ = path_.parent_path() / concat(prefix, random(), random(), ".part");
  file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
  require<BadFile>(file_ != nullptr, "cannot write ", name, ": ", last_error());
  lock_.emplace(Descriptor::open(temporary_)).lock();
  // Until the commit its owner may write, which taking the lock needs.
  if (fs::exists(status))
    fs::permissions(temporary_, status.permissions() | fs::perms::owner_write, error);
}

OutputFile::~OutputFile() { std::remove(temporary_.c_str()); }

void OutputFile::write(std::span<const std::byte> bytes) {
  check_writing(path_,
                bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void OutputFile::finish() {
  if (!file_) return;
  check_writing(path_, std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0 &&
                           std::fclose(file_.release()) == 0);
}

void OutputFile::commit() {
  finish();
  std::error_code ignored;
  if (const fs::file_status status = fs::status(path_, ignored); fs::exists(status))
    fs::permissions(temporary_, status.permissions(), ignored);
  check_writing(path_, std::rename(temporary_.c_str(), path_.c_str()) == 0);
}

Descriptor::Descriptor(Descriptor&& other) noexcept
    : path_(std::move(other.path_)), number_(std::exchange(other.number_, -1)) {}

Descriptor::Descriptor(fs::path path, int flags)
    : path_(std::move(path)), number_(::open(path_.c_str(), flags | O_CLOEXEC, 0666)) {
  check_writing(path_, number_ >= 0);
}

Descriptor Descriptor::create(const fs::path& path) { return {path, O_WRONLY | O_CREAT | O_EXCL}; }
Descriptor Descriptor::open_or_create(const fs::path& path) {
  return {path, O_WRONLY | O_CREAT | O_NOFOLLOW};
}
Descriptor Descriptor::open(const fs::path& path) { return {path, O_WRONLY | O_NOFOLLOW}; }
Descriptor Descriptor::open_folder(const fs::path& path) { return {path, O_RDONLY | O_DIRECTORY}; }

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

void Descriptor::write(Index offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(number_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    check_writing(path_, written > 0);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

// EINVAL says that this file system has nothing to sync, as some do of a folder.
void Descriptor::sync() { check_writing(path_, fsync(number_) == 0 || errno == EINVAL); }

auto Descriptor::lock() -> Lock {
  if (flock(number_, LOCK_EX | LOCK_NB) == 0) return Lock::held;
  return errno == EWOULDBLOCK ? Lock::taken_by_another : Lock::unsupported;
}

bool Descriptor::is_linked() const {
  struct stat opened{}, named{};
  return fstat(number_, &opened) == 0 && lstat(path_.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

void Descriptor::close() { check_writing(path_, ::close(std::exchange(number_, -1)) == 0); }

FolderLock::FolderLock(const fs::path& folder) : path_(folder / ".kmuon-lock") {
  // The last holder may have removed the file between the opening and the locking.
  do {
    state_ = file_.emplace(Descriptor::open_or_create(path_)).lock();
  } while (state_ == Descriptor::Lock::held && !file_->is_linked());
}

FolderLock::~FolderLock() {
  if (state_ != Descriptor::Lock::taken_by_another) unlink(path_.c_str());
}

}  // namespace kmuon::detail
