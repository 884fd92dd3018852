// Independent answers: Newton–Schulz through LAPACK's SVD, and the optimizers as plain loops.
#pragma once

#include <array>

#include "dense.hpp"

namespace kmuon::test {

struct Svd {
  Dense u;
  std::vector<double> sigma;
  Dense vt;

  explicit Svd(Dense a);
  /// U·diag(value(k))·Vᵀ
  [[nodiscard]] Dense with(const std::function<double(Index)>& value) const;
};

/// a·b by the BLAS, for matrices too large for plain loops.
Dense blas_product(const Dense& a, const Dense& b);
/// Orthonormal rows, for a matrix of full rank.
Dense gram_schmidt(Dense a);

/// The largest singular value.
double spectral_norm(const Dense& a);

using Polynomials = std::vector<std::array<double, 3>>;

inline Polynomials jordan(int steps = 5) { return Polynomials(steps, {3.4445, -4.7750, 2.0315}); }

/// The first steps of a `Schedule`, by default its own number of them.
Polynomials polynomials_of(const auto& schedule, int steps = -1) {
  Polynomials all(steps < 0 ? schedule.default_steps() : steps);
  for (int i = 0; i < std::ssize(all); ++i) all[i] = {schedule[i].a, schedule[i].b, schedule[i].c};
  return all;
}

Dense exact_ns(const Dense& a, const Polynomials& steps = jordan());

/// The same through the Gram matrix's eigenvectors, which is quicker than an SVD.
struct ExactNs {
  Dense result;
  double largest = 0;  ///< of its singular values

  ExactNs(const Dense& a, const Polynomials& steps);
};

/// With the roundings to bf16 of `torch.optim.Muon`.
Dense pytorch_ns(const Dense& input, const Polynomials& steps = jordan());

struct ReferenceMuon {
  Dense weight;
  double lr = 1e-3;
  double weight_decay = 0.1;
  double mu = 0.95;
  bool nesterov = true;
  double ratio = 1;
  Dense momentum{weight.rows, weight.cols};

  void step(const Dense& gradient);
};

struct ReferenceAdamW {
  Dense weight;
  double lr = 1e-3;
  Dense first{weight.rows, weight.cols};
  Dense second{weight.rows, weight.cols};
  int clock = 0;

  void step(const Dense& gradient);
};

}  // namespace kmuon::test
