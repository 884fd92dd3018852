#include "reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "lapack.hpp"

namespace kmuon::test {
namespace {

// op(a)·op(b). The BLAS sees transposes, and so takes the factors in the other order.
Dense gemm(const Dense& a, bool transpose_a, const Dense& b, bool transpose_b) {
  Dense c{transpose_a ? a.cols : a.rows, transpose_b ? b.rows : b.cols};
  const int m = static_cast<int>(c.cols), n = static_cast<int>(c.rows);
  const int k = static_cast<int>(transpose_a ? a.rows : a.cols);
  const int lda = static_cast<int>(a.cols), ldb = static_cast<int>(b.cols);
  const double one = 1, zero = 0;
  dgemm_(transpose_b ? "T" : "N", transpose_a ? "T" : "N", &m, &n, &k, &one, b.values.data(), &ldb,
         a.values.data(), &lda, &zero, c.values.data(), &m, 1, 1);
  return c;
}

Dense short_side_gram(const Dense& a) { return gemm(a, a.rows > a.cols, a, a.rows <= a.cols); }

double nearest_bf16(double value) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return std::bit_cast<float>((bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U);
}

// What `addmm` stores: αp + βq, rounded once.
Dense stored_in_bf16(double alpha, Dense p, double beta = 0, const Dense* q = nullptr) {
  for (std::size_t i = 0; i < p.values.size(); ++i)
    p.values[i] = nearest_bf16(alpha * p.values[i] + (q == nullptr ? 0 : beta * q->values[i]));
  return p;
}

Dense times_short_side(const Dense& square, const Dense& x) {
  return x.rows > x.cols ? blas_product(x, square) : blas_product(square, x);
}

// Ascending. With `vectors`, the rows of the matrix become the eigenvectors.
std::vector<double> eigenvalues_of(Dense& symmetric, bool vectors) {
  const int n = static_cast<int>(symmetric.rows);
  const int work_size = 64 * n + 2 * n * n, integer_size = 8 * n;
  std::vector<double> eigenvalues(n), work(work_size);
  std::vector<int> integers(integer_size);
  int info = 0;
  dsyevd_(vectors ? "V" : "N", "L", &n, symmetric.values.data(), &n, eigenvalues.data(),
          work.data(), &work_size, integers.data(), &integer_size, &info, 1, 1);
  if (info != 0) throw std::runtime_error("the eigensolver failed");
  return eigenvalues;
}

}  // namespace

Dense gram_schmidt(Dense a) {
  for (Index i = 0; i < a.rows; ++i) {
    Dense row = rows_of(a, i, 1);
    for (Index k = 0; k < 2 * i; ++k) {
      const Dense earlier = rows_of(a, k % i, 1);
      row = row - (row * transpose(earlier))(0, 0) * earlier;
    }
    std::ranges::copy((1 / norm(row) * row).values, &a(i, 0));
  }
  return a;
}

Dense blas_product(const Dense& a, const Dense& b) { return gemm(a, false, b, false); }

double spectral_norm(const Dense& a) {
  Dense gram = short_side_gram(a);
  return std::sqrt(eigenvalues_of(gram, false).back());
}

ExactNs::ExactNs(const Dense& a, const Polynomials& steps) {
  const double scale = 1 / std::max(norm(a), 1e-7);
  Dense vectors = short_side_gram(a);
  const std::vector<double> eigenvalues = eigenvalues_of(vectors, true);
  Dense scaled = vectors;
  for (Index k = 0; k < vectors.rows; ++k) {
    double square = std::max(0.0, eigenvalues[k]) * scale * scale, gain = scale;
    for (const auto& [c1, c3, c5] : steps) {
      const double factor = c1 + square * (c3 + square * c5);
      gain *= factor;
      square *= factor * factor;
    }
    largest = std::max(largest, std::sqrt(square));
    for (Index i = 0; i < vectors.cols; ++i) scaled(k, i) *= gain;
  }
  result = times_short_side(gemm(vectors, true, scaled, false), a);
}

Dense pytorch_ns(const Dense& input, const Polynomials& steps) {
  Dense x = stored_in_bf16(1, input);
  x = stored_in_bf16(1 / std::max(nearest_bf16(norm(x)), 1e-7), x);
  for (const auto& [a, b, c] : steps) {
    const Dense r = stored_in_bf16(1, short_side_gram(x));
    x = stored_in_bf16(1, times_short_side(stored_in_bf16(c, blas_product(r, r), b, &r), x), a, &x);
  }
  return x;
}

// LAPACK sees the transpose, so its U is our Vᵀ.
Svd::Svd(Dense a) {
  const auto m = static_cast<int>(a.cols);
  const auto n = static_cast<int>(a.rows);
  const int k = std::min(m, n);
  u = {n, k};
  vt = {k, m};
  sigma.resize(k);
  const int work_size = 8 * k * k + 64 * (m + n);
  std::vector<double> work(work_size);
  std::vector<int> integers(8 * sigma.size());
  int info = 0;
  dgesdd_("S", &m, &n, a.values.data(), &m, sigma.data(), vt.values.data(), &m, u.values.data(), &k,
          work.data(), &work_size, integers.data(), &info, 1);
  if (info != 0) throw std::runtime_error("the SVD failed");
}

Dense Svd::with(const std::function<double(Index)>& value) const {
  const auto scaled = [&](Index i, Index k) { return u(i, k) * value(k); };
  return blas_product(tabulate(u.rows, u.cols, scaled), vt);
}

Dense exact_ns(const Dense& a, const Polynomials& steps) {
  const Svd svd(1 / std::max(norm(a), 1e-7) * a);
  return svd.with([&](Index k) {
    double x = svd.sigma[k];
    for (const auto& [c1, c3, c5] : steps) x *= c1 + x * x * (c3 + x * x * c5);
    return x;
  });
}

void ReferenceMuon::step(const Dense& gradient) {
  momentum = momentum + (1 - mu) * (gradient - momentum);
  const Dense update = exact_ns(nesterov ? gradient + mu * (momentum - gradient) : momentum);
  weight = (1 - lr * weight_decay) * weight - lr * ratio * update;
}

void ReferenceAdamW::step(const Dense& gradient) {
  ++clock;
  for (std::size_t i = 0; i < weight.values.size(); ++i) {
    const double g = gradient.values[i];
    const double m = first.values[i] = 0.9 * first.values[i] + 0.1 * g;
    const double v = second.values[i] = 0.999 * second.values[i] + 0.001 * g * g;
    const double scale = std::sqrt(v / (1 - std::pow(0.999, clock))) + 1e-8;
    weight.values[i] =
        (1 - lr * 0.01) * weight.values[i] - lr * m / (1 - std::pow(0.9, clock)) / scale;
  }
}

}  // namespace kmuon::test
