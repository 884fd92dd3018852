// KL-SOAP whitens each side of the gradient before it adds to the other side's Gram matrix.
// W. Lin et al., "Understanding and Improving Shampoo and SOAP via Kullback-Leibler Minimization"
// (2025).
#pragma once

#include <kmuon/optim/rules/eigenbases.hpp>

namespace kmuon::detail {

/// Without damping, whitening would lift the rounding of a gradient of low rank to its own size.
struct DampedInverseRoot {
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real eigenvalue, Real mean, Real gradient) const {
    const Real damped = eigenvalue + Real(1e-6) * greater(mean, gradient);
    return Real(damped > 0) / std::sqrt(damped + Real(damped == 0));
  }
};

/// What takes `own` to the geometric mean of the two.
struct Balancing {
  template <class Real>
  KOKKOS_FUNCTION Real operator()(Real own, Real other) const {
    return own > 0 && other > 0 ? std::sqrt(other) / std::sqrt(own) : 1;
  }
};

/// One number a matrix.
auto root_mean_square(const auto& engine, const auto& a) {
  const auto norm = engine.scratch(1, 1);
  engine.assign(norm, frobenius_norm(a));
  engine.assign(norm, 1 / std::sqrt(static_cast<double>(a.rows() * a.cols())) * norm);
  return axes::tensor<"b">(norm);
}

/// After plain SOAP's first sums. Both sides start as that multiple of I which fits the gradient.
void start_whitening(const auto& bases, const auto& g) {
  using namespace axes;
  const auto size = root_mean_square(bases.engine, g);
  for (const auto& side : bases.sides) bases.engine.assign(tensor<"bi">(*side.eigenvalues), size);
  for (const auto& side : bases.rotated_sides()) {
    const auto mean = tensor<"bij">(side.gram);
    bases.engine.assign(mean, map(Divide{}, mean, static_cast<double>(side.of(g).cols()) * size));
  }
}

/// Returns each side's inverse root, in its basis. Only the product of the sides' scales is
/// defined. On gradients of low rank one would grow as the other shrinks, so they are made equal.
auto inverse_roots(const auto& bases, const auto& g) {
  using namespace axes;
  const auto& engine = bases.engine;
  const auto size = root_mean_square(engine, g);
  const auto mean_of = [&](const auto& side) {
    const auto mean = tensor<"b">(engine.scratch(1, 1));
    engine.assign(mean, sum<"i">(tensor<"bi">(*side.eigenvalues)) / side.of(g).rows());
    return mean;
  };
  const std::array means{mean_of(bases.sides[0]), mean_of(bases.sides[1])};
  const auto factor = tensor<"b">(engine.scratch(1, 1));
  const auto root_of = [&](int s) {
    const auto& side = bases.sides[s];
    const auto eigenvalues = tensor<"bi">(*side.eigenvalues);
    const auto root = engine.scratch(side.of(g).rows(), 1);
    engine.assign(factor, map(Balancing{}, means[s], means[1 - s]));
    engine.assign(eigenvalues, factor * eigenvalues);
    if (side.is_rotated) engine.assign(tensor<"bij">(side.gram), factor * tensor<"bij">(side.gram));
    engine.assign(tensor<"bi">(root),
                  map(DampedInverseRoot{}, eigenvalues, factor * means[s], size));
    return root;
  };
  return std::array{root_of(0), root_of(1)};
}

/// Does the work of both `accumulate` and `rotate`, which share the long side's rotation.
template <class General>
void whiten_and_rotate(const auto& bases, General& g, General& spare, double beta) {
  const auto& engine = bases.engine;
  const auto &first = bases.sides[0], &last = bases.sides[1];
  const Arena::Scope scope(*engine.arena);
  const auto roots = inverse_roots(bases, g);
  const auto share_of = [&](const auto& side) { return (1 - beta) / side.of(g).cols(); };
  const auto add_gram = [&](const auto& side, const General& whitened) {
    const auto mean = symmetric(side.gram);
    engine.assign(mean, beta * mean + share_of(side) * gram(whitened));
  };
  // From the rotated gradient. It leaves that in `spare`, whitened along the other side.
  const auto add_eigenvalues = [&](const auto& side, const General& others_root) {
    const General norms = engine.scratch(side.of(g).rows(), 1);
    const auto mean = axes::tensor<"bi">(*side.eigenvalues), N = axes::tensor<"bi">(norms);
    engine.assign(side.of(spare), side.of(g) * diagonal(others_root));
    engine.assign(norms, row_norms(side.of(spare)));
    engine.assign(mean, beta * mean + share_of(side) * N * N);
  };

  engine.assign(first.of(spare), first.basis * first.of(g));
  if (last.is_rotated) {
    engine.assign(last.of(g), last.of(spare) * diagonal(roots[0]));
    add_gram(last, last.of(g));
    engine.assign(last.of(g), last.basis * last.of(spare));
  } else {
    std::swap(g, spare);
  }
  add_eigenvalues(last, roots[0]);
  add_eigenvalues(first, roots[1]);
  const General turned_back = engine.scratch(first.of(g).rows(), first.of(g).cols());
  engine.assign(turned_back, transposed(first.basis) * first.of(spare));
  add_gram(first, turned_back);
}

}  // namespace kmuon::detail
