// What an engine and a function may ask of the ranks that share a matrix.
#pragma once

#include <optional>

#include <kmuon/core/tensor.hpp>

namespace kmuon::detail {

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

}  // namespace kmuon::detail
