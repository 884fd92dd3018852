// What ranks must agree on before they orthogonalize together, in words for an error message.
#pragma once

#include <kmuon/comm/agreement.hpp>
#include <kmuon/core/matrix_form.hpp>
#include <kmuon/distributed/distribution.hpp>
#include <kmuon/functions/spelled.hpp>

namespace kmuon::detail {

/// Adds entries about one subject.
struct FingerprintOf {
  Fingerprint& fingerprint;
  std::string subject;

  template <class Value>
  void add(const char* field, const Value& value) const {
    if constexpr (HasFields<Value>) {
      Value::fields(value, [&](const char* name, const auto& member) { add(name, member); });
    } else {
      fingerprint.push_back({std::string("the ") + field + " of " + subject, spelled(value)});
    }
  }
  void add(const Distribution& distribution, Processor processor) const;
  void add(const Partition& partition, ScalarType type, const MatrixForm& form) const;
};

/// Collective. Orients all matrices as rank 0 does, and returns whether that changed one. A small
/// shard need not show its layout, and the layout decides the bits.
template <class Range, class MatricesOf>
bool orient_as_rank_0(const Communicator& comm, Range& items, const MatricesOf& matrices_of) {
  std::string own;
  for (auto& item : items) own += std::invoke(matrices_of, item).folding.swapped ? 's' : '-';
  const std::string common = comm.broadcast(own);
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i] != common[i]) std::invoke(matrices_of, items[i]).swap();
  }
  return own != common;
}

}  // namespace kmuon::detail
