// The elementwise halves of a rule that orthogonalizes a momentum. A rule with Newton–Schulz among
// its settings is too large for a kernel, and so returns this from its update().
#pragma once

#include <kmuon/optim/rule.hpp>

struct MomentumUpdate {
  double momentum;
  double rate;

  template <class Real>
  KOKKOS_FUNCTION Real prologue(Real gradient, Real& mean) const {
    return mean = Real(momentum) * mean + Real(1 - momentum) * gradient;
  }

  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real x, Real& weight) const {
    weight -= Real(rate) * x;
  }
};
