#pragma once

#include <string>

#include <kmuon/comm/communicator.hpp>

namespace kmuon {

/// All ranks of a program that does not use MPI itself. It starts MPI only under a launcher such as
/// mpirun or srun, and is otherwise a world of one rank. Make it before Kokkos is initialized.
class World {
 public:
  /// Waits for the other ranks to start for as long as MPI does.
  World() : World(INFINITY) {}
  /// Ends the process with a message and status 1 if they have not all started by the deadline. It
  /// cannot throw instead, because nothing interrupts MPI_Init.
  explicit World(double deadline_seconds);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// Finalizes MPI if it started it. Under an exception it does not wait for the other ranks, and
  /// leaves them for the launcher to end.
  ~World();

  /// Collective. It refuses a launcher whose other ranks MPI does not see, as happens when they do
  /// not speak one protocol. For separate runs, unset the variable that the message names.
  [[nodiscard]] Communicator communicator(const MpiOptions& options = {}) const;
  /// Ends every rank, for an error that only this one has met.
  [[noreturn]] void abort(int status) const;

  /// Why this rank's threads have too few cores, as under mpirun's default; empty if they do not.
  /// Kokkos must be initialized.
  [[nodiscard]] std::string binding_warning(int ranks) const;

 private:
  bool launched_;
  [[maybe_unused]] bool started_mpi_ = false;
};

}  // namespace kmuon
