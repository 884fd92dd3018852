// Flags that pick tensors by name.
#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include <kmuon/core/matrix_form.hpp>
#include <kmuon/io/safetensors.hpp>

namespace kmuon::cli {

/// Whether a name equals one of the globs, or matches it as in a shell.
bool matches(std::span<const std::string> globs, const std::string& name);

/// A glob that picks nothing is a typing error, so it is refused.
void require_matches(const char* flag, std::span<const std::string> globs,
                     std::span<const std::string> names, const char* candidates);

/// The values of a flag that is given as GLOB=VALUE.
template <class Value>
using ByGlob = std::vector<std::pair<std::string, Value>>;

struct FormRules {
  std::optional<Fold> fold;
  ByGlob<std::vector<Index>> splits;  // a count, or several sizes
  ByGlob<Index> repeats;
  ByGlob<std::pair<std::vector<int>, std::vector<int>>> axes;  // the outputs' and the inputs'
  std::vector<std::string> transposed;
  bool complex = false;

  /// Whether kmuon is to compute on a tensor. It warns of a floating one that it only copies.
  [[nodiscard]] bool takes(const detail::StoredTensor& tensor) const;
  /// What the flags make of `form`. Also checks that it fits the tensor.
  [[nodiscard]] MatrixForm form_of(const detail::StoredTensor& tensor,
                                   MatrixForm form = {.fold = Fold::flatten}) const;
  void require_used(std::span<const std::string> names) const;
};

/// An optimizer gives this warning by itself.
void warn_about_fold(const detail::StoredTensor& tensor, const MatrixForm& form);

}  // namespace kmuon::cli
