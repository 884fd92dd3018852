#pragma once

#include <optional>

#include <kmuon/comm/transport.hpp>

#ifdef KMUON_WITH_MPI
#include <mpi.h>

#include <memory>
#endif

namespace kmuon {

/// For a communicator over MPI.
struct MpiOptions {
  double deadline_seconds = default_deadline_seconds;
  bool device_aware = false;               ///< hand device memory to MPI, but for sums
  Index largest_message = Index{1} << 30;  ///< in bytes; more goes in pieces, as MPI counts in int
};

/// Whether MPI takes the default execution space's device memory. Nothing if it does not tell, or
/// is not running.
std::optional<bool> mpi_is_device_aware();

#ifdef KMUON_WITH_MPI
/// Whether this build has MPI.
inline constexpr bool has_mpi = true;

/// The transport over MPI.
class MpiTransport {
 public:
  /// Collective: it duplicates `comm`, so that no message of the caller's can match one of kmuon's.
  explicit MpiTransport(MPI_Comm comm, const MpiOptions& options = {});

  // The rest is for kmuon itself.

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool reaches_devices() const { return options_.device_aware; }
  /// CUDA-aware Open MPI crashes on device memory in a nonblocking reduction.
  static bool sums_on_devices() { return false; }

  Poll all_reduce(Numbers numbers, Combine combine);
  Poll reduce_scatter(Numbers whole, Index block, std::span<std::byte> part);
  Poll broadcast(std::span<std::byte> bytes, int root);
  Poll all_gather(std::span<std::byte> whole, Index block);
  Poll exchange(std::span<const Parcel> sends, std::span<const Parcel> receives);
  MpiTransport split(int color, int key);
  /// MPI cannot cancel a collective, and MPI_Finalize would wait for it. It now aborts instead.
  static void abandon();

 private:
  struct Free {
    void operator()(MPI_Comm* comm) const;
  };
  using Owned = std::unique_ptr<MPI_Comm, Free>;

  MpiTransport(const MpiOptions& options, Owned comm);
  static Owned duplicate(MPI_Comm comm, const MpiOptions& options);

  MpiOptions options_;
  Owned comm_;
  int rank_ = 0;
  int size_ = 0;
};

namespace detail {

void check_mpi(int code, const char* function);

}  // namespace detail
#else
inline constexpr bool has_mpi = false;
#endif

}  // namespace kmuon
