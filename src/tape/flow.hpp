// Which of a tape's nodes a gradient flows through. All refusals come from here, before any write.
#pragma once

#include <kmuon/tape/record.hpp>

namespace kmuon::detail::tape {

/// Memory that some tensors share. It is simple if all of them have the same elements in the same
/// shape, so that an assignment replaces it whole.
struct Span {
  Reach bytes;
  const Labeled* model;
  bool is_simple = true;
  Index last_write = -1;   // a step
  bool is_active = false;  // it depends on a source
  bool is_live = false;    // the result depends on it
};

/// A node, as the backward pass takes it.
struct Step {
  const Node* node;
  bool is_own;          // or else only another tape has recorded it
  unsigned active = 0;  // a bit for each of its tensors that a gradient goes to
  bool is_taken = false;
};

class Flow {
 public:
  Flow(const Record& record, const Labeled& result, std::span<const Source* const> sources);

  /// All tensors that were never stored have the first.
  [[nodiscard]] std::size_t span_of(const Labeled& tensor) const;

  std::pmr::vector<Step> steps;
  std::pmr::vector<Span> spans;
  std::pmr::vector<Index> source_steps;  // that wrote each source last, or −1

 private:
  void find_spans(const Labeled& result, std::span<const Source* const> sources);
  /// The last step that writes to any of it, or −1.
  [[nodiscard]] Index last_write(const Labeled& tensor) const;
  void check(const Source& source, std::span<const Source* const> all) const;
  void mark_active(std::span<const Source* const> sources);
  void mark_taken(const Labeled& result);
  void require_values(Index step) const;
};

/// Calls visit(factor, tensor, derivative) for each tensor in `among` that a gradient can go to.
/// Tensors are numbered through the node. Only a formula has a derivative.
template <class Visit>
void for_each_input(const Node& node, unsigned among, const Visit& visit) {
  for (const TensorFactor& factor : node.factors) {
    const auto first = static_cast<int>(factor.tensors.data() - node.tensors.data());
    const auto take = [&](int tensor, const Derivative* derivative) {
      if ((among >> tensor & 1U) != 0 && node.tensors[tensor].size() > 0)
        visit(factor, tensor, derivative);
    };
    if (factor.is_formula()) {
      for (const Derivative& derivative : code_of(factor).derivatives)
        take(first + derivative.tensor, &derivative);
    } else if (!factor.is_constant) {
      take(first, nullptr);
    }
  }
}

}  // namespace kmuon::detail::tape
