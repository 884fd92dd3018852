#pragma once

#include <kmuon/algebra/collectives.hpp>
#include <kmuon/algebra/matrix.hpp>

namespace kmuon {

/// The ranks that compute one matrix's function. Where there are several, each has a slice of the
/// matrix's long side.
class Placement {
 public:
  explicit Placement(detail::Collectives* ranks = nullptr) : ranks_(ranks) {}

  /// Replaces each rank's matrices by the sum of all ranks'. On one rank it does nothing.
  template <AnyMatrix A>
  void sum(const A& a) const {
    if (ranks_ != nullptr)
      ranks_->sum(detail::operand_in(a).tensor(), A::structure == Structure::symmetric, 1);
  }

 private:
  detail::Collectives* ranks_;
};

}  // namespace kmuon
