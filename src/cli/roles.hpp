// Which optimizer each tensor of a parameter file goes to.
#pragma once

#include <kmuon/optim/settings.hpp>

#include "selection.hpp"
#include "sharding.hpp"

namespace kmuon::cli {

struct Role {
  const detail::StoredTensor* stored;
  Partition partition;
  std::string_view rule;  // a built-in one's name
  MatrixForm form{};
  int group = 0;  // without a checkpoint, 0 for Muon, 1 for AdamW and 2 for SOAP

  [[nodiscard]] bool has_matrices() const { return rule != AdamW::name; }
};

struct RoleRules {
  std::vector<std::string> adamw, soap;
  FormRules forms;
  Sharding sharding;

  /// One for each floating tensor, in the file's order. A checkpoint's manifest lists the same
  /// tensors, and has the say wherever no flag does.
  [[nodiscard]] std::vector<Role> roles(const detail::Header& header, int world,
                                        const detail::Manifest* manifest = nullptr) const;
};

}  // namespace kmuon::cli
