#include "roles.hpp"

#include "terminal.hpp"

namespace kmuon::cli {

std::vector<Role> RoleRules::roles(const detail::Header& header, int world,
                                   const detail::Manifest* manifest) const {
  std::vector<const detail::StoredTensor*> floating;
  for (const detail::StoredTensor& stored : header.tensors) {
    const bool trained = manifest == nullptr
                             ? forms.takes(stored)
                             : !manifest->parameters[&stored - header.tensors.data()].is_constant();
    if (manifest != nullptr && !trained && stored.dtype->kind != detail::Dtype::integer)
      warn(detail::concat("tensor ", detail::Quoted{stored.name},
                          " is copied unchanged: the checkpoint has it as a constant"));
    if (trained) floating.push_back(&stored);
  }
  std::vector<Role> result;
  std::vector<std::string> names;
  std::vector<std::string> matrix_names;
  for (const Partition& partition : sharding.partitions(floating, world)) {
    const detail::StoredTensor& stored = *floating[result.size()];
    Role& role = result.emplace_back(Role{&stored, partition, Muon::name, {.fold = Fold::flatten}});
    const bool is_matrix = stored.shape.rank() >= 2;
    const bool wants_adamw = matches(adamw, stored.name);
    const bool wants_soap = is_matrix && !wants_adamw && matches(soap, stored.name);
    if (wants_adamw || !is_matrix) std::tie(role.rule, role.group) = std::pair(AdamW::name, 1);
    if (wants_soap) std::tie(role.rule, role.group) = std::pair(Soap::name, 2);
    if (manifest != nullptr) {
      const detail::SavedParameter& saved = manifest->parameters[&stored - header.tensors.data()];
      detail::require<BadFile>(saved.role == role.rule || !(wants_adamw || wants_soap),
                               "parameter ", detail::Quoted{stored.name}, ": its role is ",
                               saved.role, " in the checkpoint; expected ", role.rule);
      role.rule = saved.role;
      role.form = saved.form;
      role.group = saved.group;
    }
    role.form = role.has_matrices() ? forms.form_of(stored, role.form) : MatrixForm{};
    names.push_back(stored.name);
    if (role.has_matrices()) matrix_names.push_back(stored.name);
  }
  require_matches("--adamw", adamw, names, "floating tensor");
  require_matches("--soap", soap, matrix_names, "matrix that AdamW leaves");
  forms.require_used(matrix_names);
  return result;
}

}  // namespace kmuon::cli
