// Dion2 orthogonalizes only the momentum's strongest rows. Only those decay, so the others build
// up until it is their turn. K. Ahn et al., "Dion2: A Simple Method to Shrink Matrix in Muon"
// (2025).
#pragma once

#include <kmuon/optim/rule.hpp>

struct Dion2 {
  static constexpr const char* name = "dion2";

  double lr = 0.02;
  double momentum = 0.95;
  double fraction = 0.25;  // of the rows

  static void fields(auto& self, const auto& visit) {
    visit("lr", self.lr);
    visit("momentum", self.momentum);
    visit("fraction", self.fraction);
  }

  void validate() const {
    if (fraction <= 0 || fraction > 1)
      throw kmuon::InvalidArgument("Dion2's fraction is not in (0, 1]");
  }

  // The function changes the momentum, which so has to be matrix state.
  static std::vector<std::string> state() { return {}; }
  static kmuon::MatrixWork work(kmuon::Index outputs, kmuon::Index inputs) {
    return {.state = {{"momentum", {outputs, inputs}}}};
  }

  template <class Real>
  KOKKOS_FUNCTION Real prologue(Real gradient) const {
    return gradient;
  }

  auto function(const auto& engine, const auto& m) const {
    const auto count = static_cast<kmuon::Index>(std::ceil(fraction * m.outputs));
    const auto sum = m.state[0], strengths = engine.scratch(m.outputs, 1);
    const auto unit = engine.scratch(m.outputs, m.outputs),
               order = engine.scratch(m.outputs, m.outputs);
    const auto choose = order.row_range(0, count), chosen = m.y.row_range(0, count);
    engine.assign(sum, sum + m.x);
    engine.assign(strengths, row_abs_sums(sum));
    engine.assign(unit, kmuon::identity());
    engine.assign(order, sorted_rows(unit, strengths));
    engine.assign(chosen, choose * sum);
    engine.assign(sum, sum - (1 - momentum) * transposed(choose) * chosen);
    kmuon::polar(engine, chosen);
    engine.assign(m.x, transposed(choose) * chosen);
    return m.x;
  }

  template <class Real>
  KOKKOS_FUNCTION void epilogue(Real x, Real& weight) const {
    weight -= Real(lr) * x;
  }
};
