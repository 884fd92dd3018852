// Preloaded into the program, it counts the calls by which a save changes the disk. The one
// numbered $FAULT_AT kills the process; with FAULT=full it finds the disk full, and with FAULT=stop
// it waits for a SIGCONT. With LOCKS=off every lock fails, and with LOCKS=local every one succeeds.
#include <dlfcn.h>
#include <sys/types.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

int calls_so_far = 0;

bool is_set(const char* variable, std::string_view value) {
  const char* const text = std::getenv(variable);
  return text != nullptr && text == value;
}

template <class Result, class... Arguments>
Result call_next(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

template <class Result, class... Arguments>
Result unless_at_fault(const char* name, Arguments... arguments) {
  if (is_set("FAULT_AT", std::to_string(++calls_so_far))) {
    if (is_set("FAULT", "full")) {
      errno = ENOSPC;
      return -1;
    }
    std::raise(is_set("FAULT", "stop") ? SIGSTOP : SIGKILL);
  }
  return call_next<Result>(name, arguments...);
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  return unless_at_fault<ssize_t>("pwrite", file, data, size, offset);
}
int flock(int file, int operation) noexcept {
  if (is_set("LOCKS", "local")) return 0;
  if (!is_set("LOCKS", "off")) return call_next<int>("flock", file, operation);
  errno = ENOSYS;
  return -1;
}
int fsync(int file) { return unless_at_fault<int>("fsync", file); }
int rename(const char* from, const char* to) noexcept {
  return unless_at_fault<int>("rename", from, to);
}
int remove(const char* path) noexcept { return unless_at_fault<int>("remove", path); }
}
