#include "selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "terminal.hpp"

namespace kmuon::cli {

using detail::Quoted;
using detail::require;

bool matches(std::span<const std::string> globs, const std::string& name) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  });
}

void require_matches(const char* flag, std::span<const std::string> globs,
                     std::span<const std::string> names, const char* candidates) {
  for (const std::string& glob : globs) {
    const auto is_match = [&](const std::string& name) { return matches({&glob, 1}, name); };
    require(std::ranges::any_of(names, is_match), flag, " ", Quoted{glob}, " matches no ",
            candidates, "; `kmuon inspect` lists the names");
  }
}

namespace {

template <class Value>
const Value* value_for(const std::string& name, const char* flag, const ByGlob<Value>& given) {
  const Value* chosen = nullptr;
  for (const auto& [glob, value] : given) {
    if (!matches({&glob, 1}, name)) continue;
    require(chosen == nullptr || *chosen == value, "two ", flag, " flags match it and disagree");
    chosen = &value;
  }
  return chosen;
}

}  // namespace

MatrixForm FormRules::form_of(const detail::StoredTensor& tensor, MatrixForm form) const {
  const auto fitted = [&] {
    if (const auto* const chosen = value_for(tensor.name, "--axes", axes)) {
      std::tie(form.output_axes, form.input_axes) = *chosen;
      form.transposed = false;
    }
    form.fold = form.output_axes.empty() ? fold.value_or(form.fold) : Fold::none;
    form.transposed = form.transposed || matches(transposed, tensor.name);
    if (const auto* const chosen = value_for(tensor.name, "--split", splits)) {
      form.split = chosen->size() == 1 ? chosen->front() : 1;
      form.split_sizes = chosen->size() == 1 ? std::vector<Index>{} : *chosen;
    }
    if (const Index* const chosen = value_for(tensor.name, "--split-repeats", repeats))
      form.split_repeats = *chosen;
    detail::matricize(
        detail::contiguous(nullptr, tensor.dtype->scalar, tensor.shape, Order::row_major), form);
    return form;
  };
  return detail::concerning(fitted, "tensor ", Quoted{tensor.name});
}

void FormRules::require_used(std::span<const std::string> names) const {
  constexpr const char* candidates = "tensor that is orthogonalized";
  require_matches("--transposed", transposed, names, candidates);
  const auto require_each = [&](const char* flag, const auto& given) {
    for (const auto& [glob, value] : given) require_matches(flag, {&glob, 1}, names, candidates);
  };
  require_each("--split", splits);
  require_each("--split-repeats", repeats);
  require_each("--axes", axes);
}

void warn_about_fold(const detail::StoredTensor& tensor, const MatrixForm& form) {
  if (const auto doubt = detail::doubt_about_fold(tensor.shape, form))
    warn(detail::concat("tensor ", Quoted{tensor.name}, ": ", *doubt));
}

bool FormRules::takes(const detail::StoredTensor& tensor) const {
  using detail::Dtype;
  const Dtype::Kind kind = tensor.dtype->kind;
  if (kind == Dtype::floating || (kind == Dtype::complex && complex)) return true;
  if (kind != Dtype::integer) {
    warn(detail::concat("tensor ", Quoted{tensor.name}, " is copied unchanged: it is ",
                        tensor.dtype->name,
                        kind == Dtype::complex ? ", and --complex is not given"
                                               : ", and kmuon computes on BF16, F16, F32 and F64"));
  }
  return false;
}

}  // namespace kmuon::cli
