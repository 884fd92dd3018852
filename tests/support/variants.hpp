#pragma once

#include "views.hpp"

namespace kmuon::test {

/// `jordan`, as a user would write it.
inline Variant own_jordan(const std::string& name = "own") {
  return {name, 5, [](const auto& engine, const auto& step) {
            engine.assign(step.t, 2.0315 * square(step.r));
            engine.assign(step.h, 3.4445 * identity() - 4.775 * step.r + step.t);
          }};
}

/// H has the inverses of the norms of R's rows on its diagonal.
inline Variant row_scaling() {
  return {"row scaling", 2, [](const auto& engine, const auto& step) {
            const auto norms = engine.column(step.r.rows());
            const auto unit = engine.scratch(step.r.rows(), step.r.rows());
            engine.assign(norms, row_norms(step.r));
            engine.assign(unit, identity());
            engine.assign(general(step.h), axes::map(axes::Divide{}, unit, norms));
          }};
}

}  // namespace kmuon::test
