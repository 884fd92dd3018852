// The ranks that compute one matrix's function. Where there are several, each has a slice of the
// matrix's long side.
#pragma once

#include <bit>
#include <optional>

#include <kmuon/algebra/expression.hpp>

namespace kmuon {
namespace detail {

struct Band {
  Index first;
  Index end;
};

/// Several ranks. A tensor here is a batch of matrices.
struct Collectives {
  virtual ~Collectives() = default;
  [[nodiscard]] virtual int size() const = 0;
  /// Each rank gets the sum of all ranks' matrices, times `factor`.
  virtual void sum(const Tensor& matrices, bool symmetric, double factor) = 0;
  /// The same for symmetric matrices, but each rank gets only its share of the batch, at the
  /// batch's start. Returns the size of that share. A single matrix goes to every rank.
  virtual Index sum_and_deal(const Tensor& matrices, double factor) = 0;
  /// Each rank gets the first rank's matrices.
  virtual void broadcast(const Tensor& matrices) = 0;
  /// Fills the batch with every rank's share.
  virtual void all_gather(const Tensor& matrices) = 0;
  /// This rank's rows of one product. Nothing if gathering them would cost more than it saves.
  [[nodiscard]] virtual std::optional<Band> own_band(const Tensor& result, bool symmetric,
                                                     Index depth) const = 0;
  virtual void gather_bands(const Tensor& result, bool symmetric) = 0;
};

}  // namespace detail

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

namespace detail {

/// What the Gram iteration asks of its placement. Without `HasRanks` it can run inside a kernel.
template <bool HasRanks>
struct GramPlacement {
  Collectives* ranks = nullptr;

  /// R = Σ XᵢXᵢᵀ over the ranks. Returns how many of the batch's R this rank is to iterate on.
  KMUON_ANY_EXECUTOR_TEMPLATE(class Engine, class R, class X)
  Index form_gram(const Engine& engine, const R& r, const X& x) const {
    if constexpr (HasRanks) {
      if (ranks != nullptr) {
        // A slice's Gram matrix is about 1/W of the whole's, which would underflow in fp16.
        const double scale = std::bit_floor(static_cast<unsigned>(lesser(ranks->size(), 1 << 14)));
        engine.assign(r, scale * gram(x));
        return ranks->sum_and_deal(operand_in(r).tensor(), 1 / scale);
      }
    }
    engine.assign(r, gram(x));
    return r.batch();
  }

  KMUON_ANY_EXECUTOR_TEMPLATE(class Q)
  void all_gather([[maybe_unused]] const Q& q) const {
    if constexpr (HasRanks) {
      if (ranks != nullptr) ranks->all_gather(operand_in(q).tensor());
    }
  }
};

}  // namespace detail
}  // namespace kmuon
