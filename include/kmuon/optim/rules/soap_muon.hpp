// SOAP-Muon orthogonalizes SOAP's update, and scales it to a root mean square of 1.
// N. Vyas et al., "Improving SOAP using iterative whitening and Muon" (2025).
#pragma once

#include <kmuon/optim/rule.hpp>

namespace kmuon::detail {

inline void add_soap_muon(MatrixWork& work, const NewtonSchulz& ns, Index outputs, Index inputs) {
  const auto [short_side, long_side] = std::minmax(outputs, inputs);
  work.flops = work.flops.value_or(0) + 12.0 * short_side * short_side * long_side;
  // That engine has threads of its own, so `polar` cannot start it from within another.
  if (ns.engine == EngineKind::kokkos_kernels) work.engine = ns.engine;
}

void orthogonalize_update(const auto& engine, const auto& x, const NewtonSchulz& ns) {
  using namespace axes;
  const auto norm = engine.scratch(1, 1);
  const auto X = tensor<"bij">(x);
  kmuon::polar(engine, x, ns);
  engine.assign(norm, frobenius_norm(x));
  engine.assign(
      X, std::sqrt(static_cast<double>(x.rows() * x.cols())) * map(Divide{}, X, tensor<"b">(norm)));
}

}  // namespace kmuon::detail
