// State that has a shape of its own, and that only the ranks that compute a matrix can advance.
#pragma once

#include <kmuon/distributed/pipeline.hpp>
#include <kmuon/optim/state.hpp>

namespace kmuon::detail {

/// Between the replicated pieces and the array that the ranks sum, in which each has one sender.
struct ShareState {
  static constexpr const char* label = "kmuon::optim::share_state";

  const StatePiece* pieces;
  Target shared;
  bool sending;

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index index) const {
    const StatePiece& piece = pieces[index];
    if (piece.shared_at < 0 || piece.memory.data == nullptr || piece.is_sent != sending) return;
    const Target there = shared.from(piece.shared_at);
    copy_elements(team, piece.size, (sending ? piece.memory : there).to_read(),
                  sending ? there : piece.memory);
  }
};

template <class Executor>
class MatrixStates {
 public:
  using ExecSpace = typename Executor::execution_space;

  MatrixStates(const ExecSpace& exec, const Communicator& comm,
               std::span<const ShardedProblem> problems, const DistributedPlan& plan)
      : exec_(exec), comm_(comm), first_piece_{0} {
    for (const Problem& problem : problems)
      first_piece_.push_back(first_piece_.back() +
                             problem.matrices * std::ssize(problem.work->state));
    pieces_ = {"kmuon::optim::pieces", first_piece_.back()};
    owners_.resize(first_piece_.back());
    Index shared = 0;
    for (const Round& round : plan.rounds) {
      for (const MatrixPlacement& matrix : round.matrices) {
        const std::vector<MatrixState>& states = problems[matrix.problem].work->state;
        Index i = first_piece_[matrix.problem] + matrix.area.corner.matrix * std::ssize(states);
        for (const MatrixState& state : states) {
          const Index size = state.extents.rows * state.extents.cols;
          owners_[i] = matrix.ranks.first;
          pieces_[i] = {{},
                        size,
                        state.replicated ? std::exchange(shared, shared + size) : -1,
                        owners_[i] == comm.rank()};
          ++i;
        }
      }
    }
    if (shared > 0 && comm.size() > 1)
      shared_ = {"kmuon::optim::shared_state", shared * Index{sizeof(double)}};
  }

  [[nodiscard]] const StatePiece* pieces_of(Index problem) const {
    return pieces_.on_device() + first_piece_[problem];
  }

  /// Calls visit(piece, owner, address) on a parameter's pieces.
  template <class Visit>
  void for_pieces(const AnyRule& rule, const Cut& cut, Index first_problem, const Visit& visit) {
    const auto blocks = first_piece_.begin() + first_problem;
    if (blocks[0] == blocks[std::ssize(cut.blocks)]) return;
    std::vector<Index> next(blocks, blocks + std::ssize(cut.blocks));
    for_each_piece(rule, cut, [&](Index block, Index, const MatrixState&, const PieceAddress& at) {
      const Index i = next[block]++;
      visit(pieces_[i], owners_[i], at);
    });
  }

  void upload() { pieces_.upload(exec_); }

  /// Collective. Gives every rank the replicated state that a step has changed.
  void replicate() {
    if (shared_.size() == 0) return;
    const Executor executor(exec_);
    ShareState task{pieces_.on_device(), {shared_.data(), ScalarType::fp64}, true};
    fill_with_zeros(executor, shared_.data(), shared_.size());
    executor.for_each(first_piece_.back(), task);
    wait_for(exec_);
    channel_of(comm_).all_reduce(region_of<Executor>(exec_, shared_), NumberType::fp64,
                                 Combine::sum);
    task.sending = false;
    executor.for_each(first_piece_.back(), task);
  }

 private:
  ExecSpace exec_;
  Communicator comm_;
  std::vector<Index> first_piece_;  // by problem, and then the number of all
  std::vector<int> owners_;         // by piece
  TableFor<StatePiece, Executor> pieces_;
  Buffer<ExecSpace> shared_;
};

}  // namespace kmuon::detail
