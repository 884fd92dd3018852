#pragma once

#include <optional>

#include <kmuon/core/compat.hpp>
#include <kmuon/core/names.hpp>

namespace kmuon {

/// Dynamic loss scaling, with the defaults of PyTorch's GradScaler.
struct LossScaling {
  double initial = 65536;  ///< a positive fp32 number
  double growth = 2;       ///< at least 1; after `interval` good steps in a row
  double backoff = 0.5;    ///< in (0, 1]; after a skipped step
  Index interval = 2000;

  bool operator==(const LossScaling&) const = default;

  static void fields(auto& self, const auto& visit) {
    visit("initial", self.initial);
    visit("growth", self.growth);
    visit("backoff", self.backoff);
    visit("interval", self.interval);
  }
};

namespace detail {

struct LossScaler {
  explicit LossScaler(const std::optional<LossScaling>& scaling = {});

  /// The scale stays a normal fp32 number.
  void update(bool skipped);
  void resume(double saved_scale, Index saved_good_steps);

  std::optional<LossScaling> settings;
  double scale = 1;
  Index good_steps = 0;
};

}  // namespace detail
}  // namespace kmuon
