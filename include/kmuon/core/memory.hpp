// Memory that plans and optimizers own.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <string>

#include <kmuon/core/error.hpp>
#include <kmuon/core/shape.hpp>

namespace kmuon::detail {

inline constexpr Index cache_line = 64;

/// Asks for huge pages where the system has them: strided panels otherwise miss the TLB each row.
void prefer_huge_pages(void* data, Index bytes);

/// A rank-1 view that is not initialized, or an Error that says what it was for.
template <class View>
View allocate(const std::string& label, Index size) {
  try {
    return View(Kokkos::view_alloc(Kokkos::WithoutInitializing, label), size);
  } catch (const std::exception&) {
    throw Error(concat("out of memory: ", View::memory_space::name(), " has no room for the ",
                       size * sizeof(typename View::value_type), " bytes of ", Quoted{label}));
  }
}

/// Queues a copy from one memory space to another.
template <class ToSpace, class FromSpace, class ExecSpace>
void copy_bytes(const ExecSpace& exec, void* to, const void* from, std::size_t bytes) {
  using Unmanaged = Kokkos::MemoryTraits<Kokkos::Unmanaged>;
  Kokkos::deep_copy(
      exec, Kokkos::View<char*, ToSpace, Unmanaged>(static_cast<char*>(to), bytes),
      Kokkos::View<const char*, FromSpace, Unmanaged>(static_cast<const char*>(from), bytes));
}

/// Copies of a view share its memory, which a workspace must not.
struct MoveOnly {
  MoveOnly() = default;
  MoveOnly(const MoveOnly&) = delete;
  MoveOnly& operator=(const MoveOnly&) = delete;
  MoveOnly(MoveOnly&&) = default;
  MoveOnly& operator=(MoveOnly&&) = default;
  ~MoveOnly() = default;
};

/// Uninitialized bytes, so that each page is first touched by the thread that uses it.
template <class ExecSpace>
class Buffer : MoveOnly {
 public:
  Buffer() = default;
  Buffer(const std::string& label, Index bytes);

  [[nodiscard]] std::byte* data() const { return reinterpret_cast<std::byte*>(bytes_.data()); }
  [[nodiscard]] Index size() const { return static_cast<Index>(bytes_.extent(0)); }

  /// Keeps the bytes alive past the buffer.
  [[nodiscard]] std::shared_ptr<const void> owner() const {
    return std::make_shared<decltype(bytes_)>(bytes_);
  }

  [[nodiscard]] bool has_other_owners() const { return bytes_.use_count() > 1; }

 private:
  Kokkos::View<char*, typename ExecSpace::memory_space> bytes_;
};

template <class ExecSpace>
Buffer<ExecSpace>::Buffer(const std::string& label, Index bytes)
    : bytes_(allocate<decltype(bytes_)>(label, bytes)) {
  if constexpr (runs_on_host<ExecSpace>) prefer_huge_pages(data(), bytes);
}

#define KMUON_BUFFER(Space, prefix) prefix template class Buffer<Space>;
KMUON_FOR_DEFAULT_SPACES(KMUON_BUFFER, extern)

/// An array that the host and the kernels both use. Unless it is `Mirrored`, it is one array and is
/// never copied. A mirrored one may be written at any time: uploads go through a pinned copy.
template <class T, class ExecSpace, bool Mirrored>
class Table : MoveOnly {
 public:
  Table() = default;
  Table(const std::string& label, Index size)
      : host_(allocate<HostView>(label, size * Index{sizeof(T)})) {
    if constexpr (Mirrored) {
      pinned_ = allocate<PinnedView>(label, bytes());
      device_ = allocate<DeviceView>(label, bytes());
      if (size > 0) std::memset(host_.data(), 0, bytes());
    } else {
      device_ = host_;
    }
  }

  [[nodiscard]] Index size() const { return static_cast<Index>(bytes() / sizeof(T)); }
  T& operator[](Index i) const { return reinterpret_cast<T*>(host_.data())[i]; }
  [[nodiscard]] T* on_device() const { return reinterpret_cast<T*>(device_.data()); }

  /// Copies what has changed. It waits only if the last upload may still be reading the pinned
  /// copy.
  void upload([[maybe_unused]] const ExecSpace& exec) {
    if constexpr (Mirrored) {
      if (bytes() == 0) return;
      if (state_ != State::unset && std::memcmp(pinned_.data(), host_.data(), bytes()) == 0) return;
      if (state_ == State::in_flight) wait_for(exec);
      std::memcpy(pinned_.data(), host_.data(), bytes());
      Kokkos::deep_copy(exec, device_, pinned_);
      state_ = State::in_flight;
    }
  }
  /// The owner has waited for the execution space since the last upload.
  void note_wait() {
    if (state_ == State::in_flight) state_ = State::arrived;
  }

  /// Waits for the kernels that fill it.
  void download(const ExecSpace& exec) {
    if constexpr (Mirrored) Kokkos::deep_copy(exec, pinned_, device_);
    wait_for(exec);
    if (Mirrored && bytes() > 0) std::memcpy(host_.data(), pinned_.data(), bytes());
    state_ = State::arrived;
  }

 private:
  // Of bytes, because Kokkos 3 launches a kernel to destroy a view of any class.
  template <class Space>
  using ViewIn = Kokkos::View<char*, Kokkos::LayoutRight, Space>;
  using HostView = ViewIn<Kokkos::HostSpace>;
  using PinnedView =
      ViewIn<std::conditional_t<runs_on_host<ExecSpace>, Kokkos::HostSpace, PinnedMemory>>;
  using DeviceView = ViewIn<typename ExecSpace::memory_space>;
  enum class State : std::uint8_t { unset, in_flight, arrived };

  [[nodiscard]] std::size_t bytes() const { return host_.size(); }

  HostView host_;
  PinnedView pinned_;
  DeviceView device_;
  State state_ = State::unset;
};

}  // namespace kmuon::detail
