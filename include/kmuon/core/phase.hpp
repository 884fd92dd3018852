// The phases of a step, as regions for Kokkos Tools. docs/sweep.md lists their names.
#pragma once

#include <utility>

#include <kmuon/core/compat.hpp>

namespace kmuon::detail {

/// Only the thread that made the call marks phases, since tools keep one stack of regions. Where
/// threads take whole matrices, a tool so sees that thread's share.
class Phase {
 public:
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;

  /// Inside an OuterPhase. It costs one test of a flag, so it may be on any thread's hot path.
  explicit Phase(const char* name) : is_open_(is_heard) {
    if (is_open_) Kokkos::Profiling::pushRegion(name);
  }
  ~Phase() {
    if (is_open_) Kokkos::Profiling::popRegion();
  }

 private:
  friend class OuterPhase;

  static inline thread_local bool is_heard = false;
  bool is_open_;
};

template <class Action>
decltype(auto) in_phase(const char* name, const Action& action) {
  const Phase phase(name);
  return action();
}

/// It asks Kokkos whether a tool listens, for itself and for the phases in it.
class OuterPhase {
 public:
  explicit OuterPhase(const char* name)
      : was_heard_(std::exchange(Phase::is_heard, Kokkos::Tools::profileLibraryLoaded())),
        phase_(name) {}
  ~OuterPhase() { Phase::is_heard = was_heard_; }

 private:
  bool was_heard_;
  Phase phase_;
};

}  // namespace kmuon::detail
