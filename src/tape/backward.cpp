// The backward pass. Each node's derivatives are sums again, which an outer tape records.
//
// The adjoint of a simple span is never changed once it is whole, so an outer tape can rely on it,
// and two spans can share one. Any other span has a shadow: zeros of its own size and layout.
#include <algorithm>

#include "flow.hpp"

namespace kmuon::detail::tape {
namespace {

/// A tensor, and the pool's block that it lies in.
struct Held {
  Labeled tensor;
  Pool::Block block{};
};

/// The gradient at a span. Its axes are those of `like`, a tensor of the span.
struct Adjoint {
  Held held{};
  const Labeled* like = nullptr;  // null while it is all zeros
  const Source* home = nullptr;   // whose gradient it is summed in
};

/// The same memory as `adjoint`, under the names of another tensor with the elements of `like`.
Labeled renamed_for(const Labeled& tensor, const Labeled& like, const Labeled& adjoint) {
  const AxisList own = tensor.by_stride(), theirs = like.by_stride();
  Labeled named{.data = adjoint.data, .type = adjoint.type};
  for (const Labeled::Axis& axis : std::span(tensor.axes, tensor.rank)) {
    const auto place = std::ranges::find(own.names, axis.name) - own.names;
    named.axes[named.rank++] = {axis.name, axis.extent,
                                axis.extent == 1 ? 1 : adjoint[theirs.names[place]].stride};
  }
  return named;
}

TensorFactor conjugate(TensorFactor factor) {
  factor.conjugated = is_complex(factor.type()) && !factor.conjugated;
  return factor;
}

class Backward {
 public:
  Backward(Record& record, const Labeled& result, std::span<const Source* const> sources)
      : record_(record),
        log_(record.log),
        flow_(record, result, sources),
        adjoints_(flow_.spans.size(), &log_.memory) {
    for (const Source* const source : sources) {
      const std::size_t span = flow_.span_of(source->of);
      if (source->of.size() > 0 && flow_.spans[span].is_simple && flow_.spans[span].last_write < 0)
        adjoints_[span].home = source;
    }
    contribute(result, nullptr, {.type = arithmetic_type(result.type)});
    for (Index n = std::ssize(flow_.steps) - 1; n >= -1; --n) {
      for (std::size_t i = 0; i < sources.size(); ++i) {
        if (flow_.source_steps[i] == n) deliver(*sources[i]);
      }
      if (n >= 0 && flow_.steps[n].is_taken) take(flow_.steps[n]);
    }
  }

 private:
  Held allocate(Labeled tensor) {
    Pool::Block block = log_.pool.take(tensor.size() * size_of(tensor.type));
    if (record_.outer != nullptr) log_.held.push_back(block);
    tensor.data = block.get();
    return {tensor, std::move(block)};
  }
  Held allocate_like(const Labeled& tensor, ScalarType type, AxisSet axes = all_axes) {
    return allocate(AxisExtents({&tensor, 1}).packed(type, tensor.by_stride(axes)));
  }
  Held allocate_for(const TensorFactor& factor, AxisSet axes) {
    return allocate(
        AxisExtents(factor.tensors).packed(factor.type(), axes_by_stride(factor.tensors, axes)));
  }

  void emit(const Labeled& result, const TensorSum& sum, bool adds = false) {
    evaluate_sum(log_.device, {.result = result, .adds = adds}, sum);
    if (record_.outer != nullptr && result.size() > 0) record_.outer->note(result, sum, adds);
  }
  void copy(const Labeled& to, const Labeled& from, bool adds = false) {
    const TensorFactor factor = as_factor(from);
    emit(to, {{&factor, 1}, arithmetic_type(from.type)}, adds);
  }
  void zero(const Labeled& tensor) {
    emit(tensor, {.type = arithmetic_type(tensor.type), .coefficient = 0.0});
  }

  /// Nothing if it is all zeros.
  std::optional<Labeled> adjoint_of(const Labeled& tensor) const {
    const std::size_t span = flow_.span_of(tensor);
    const auto& [held, like, home] = adjoints_[span];
    if (like == nullptr) return std::nullopt;
    if (flow_.spans[span].is_simple) return renamed_for(tensor, *like, held.tensor);
    Labeled shadow = tensor;
    shadow.data = held.block.get() + (reinterpret_cast<Index>(tensor.data) - shadow_start(span));
    return shadow;
  }
  [[nodiscard]] Index shadow_start(std::size_t span) const {
    return flow_.spans[span].bytes.begin / 16 * 16;
  }

  void deliver(const Source& source) {
    if (source.of.size() == 0) return;
    const std::optional<Labeled> adjoint = adjoint_of(source.of);
    if (!adjoint) return zero(source.gradient);
    if (adjoint->data != source.gradient.data) copy(source.gradient, *adjoint);
  }

  /// Adds a product to the adjoint of a tensor, summed over the axes that this lacks. If the
  /// product is one tensor, `alone` may say which. The sum may overwrite one that is `spent`.
  void contribute(const Labeled& tensor, const Labeled* index, TensorSum sum,
                  const Held* alone = nullptr, const Held* spent = nullptr) {
    sum.index = index;
    sum.summed = (axes_of(sum.factors) | (index == nullptr ? 0 : index->names())) & ~tensor.names();
    const std::size_t span = flow_.span_of(tensor);
    Adjoint& adjoint = adjoints_[span];
    if (!flow_.spans[span].is_simple && adjoint.like == nullptr) {
      const Index words = ceil_div(flow_.spans[span].bytes.end - shadow_start(span), 4);
      adjoint = {allocate({.rank = 1, .axes = {{'i', words, 1}}}), &tensor};
      evaluate_sum(log_.device, {adjoint.held.tensor}, {.coefficient = 0.0});
    }
    const std::optional<Labeled> former = adjoint_of(tensor);
    if (former && (adjoint.home != nullptr || !flow_.spans[span].is_simple))
      return emit(*former, sum, true);
    Held made;
    if (adjoint.home != nullptr) {
      made = {renamed_for(tensor, adjoint.home->of, adjoint.home->gradient)};
      emit(made.tensor, sum);
    } else if (alone != nullptr && !former && index == nullptr && sum.coefficient == 1.0 &&
               alone->tensor.names() == tensor.names() && alone->tensor.type == tensor.type) {
      made = *alone;
    } else {
      made = spent != nullptr && spent->tensor.type == tensor.type
                 ? *spent
                 : allocate_like(tensor, tensor.type);
      emit(made.tensor, sum);
      if (former) copy(made.tensor, *former, true);
    }
    adjoint.held = std::move(made);
    adjoint.like = &tensor;
  }

  /// The gradient at a node's result. Unless the node adds, the value before it then has none.
  std::optional<Held> take_seed(const Step& step) {
    const Node& node = *step.node;
    const std::size_t span = flow_.span_of(node.result);
    const std::optional<Labeled> adjoint = adjoint_of(node.result);
    if (!adjoint) return std::nullopt;
    Held seed{*adjoint, adjoints_[span].held.block};
    if (flow_.spans[span].is_simple) {
      if (!node.adds) adjoints_[span] = {};
      return seed;
    }
    if (step.active != 0) {
      seed = allocate_like(node.result, node.result.type);
      copy(seed.tensor, *adjoint);
    }
    if (!node.adds) zero(*adjoint);
    return seed;
  }

  /// Of each term in a max or a min. They are constants, so no tape records them.
  Held shares_of(const Node& node) {
    const TensorFactor& formula = node.factors[0];
    const CopyKernel<double> element{};  // like that of floats; `Share` has no members
    const auto run = [&](const Labeled& to, std::span<const Labeled> from, ErasedKernel kernel,
                         Reducer op) {
      const TensorFactor factor{from, kernel};
      evaluate_sum(log_.device, {to},
                   {{&factor, 1}, to.type, 1.0, axes_of(from) & ~to.names(), op});
    };
    Held terms = allocate_for(formula, formula.axes());
    const Held best = allocate_like(terms.tensor, formula.type(), ~node.sum.summed),
               ties = allocate_like(terms.tensor, formula.type(), ~node.sum.summed);
    const std::array operands{terms.tensor, best.tensor, ties.tensor};
    run(terms.tensor, formula.tensors, formula.kernel, Reducer::sum);
    run(best.tensor, {&terms.tensor, 1}, {code_of(formula).extreme, &element}, node.sum.op);
    evaluate_sum(log_.device, {ties.tensor}, {.type = formula.type()});
    run(ties.tensor, operands, {code_of(formula).share, &element}, Reducer::sum);
    run(terms.tensor, operands, {code_of(formula).share, &element}, Reducer::sum);
    return terms;
  }

  void take(const Step& step) {
    const Node& node = *step.node;
    const std::optional<Held> seed = take_seed(step);
    if (!seed || step.active == 0) return;
    const std::array gathered{seed->tensor, node.index};
    const Held shares = node.sum.op == Reducer::sum ? Held{} : shares_of(node);
    for (const TensorFactor& factor : node.factors) {
      const auto first = factor.tensors.data() - node.tensors.data();
      const unsigned active = step.active & ((1U << factor.tensors.size()) - 1) << first;
      if (active == 0) continue;

      // The gradient at the factor is the seed times the conjugates of the others.
      std::pmr::vector<TensorFactor> parts(
          {{std::span(gathered).first(node.sum.index == nullptr ? 1 : 2)}}, &log_.memory);
      for (const TensorFactor& other : node.factors) {
        if (&other != &factor) parts.push_back(conjugate(other));
      }
      if (shares.block) parts.push_back({.tensors = {&shares.tensor, 1}, .is_constant = true});
      TensorSum product{.factors = parts,
                        .type = node.sum.type,
                        .coefficient = Kokkos::conj(node.sum.coefficient),
                        .contract = node.sum.contract,
                        .precision = node.sum.precision};
      if (factor.conjugated) {
        std::ranges::transform(parts, parts.begin(), conjugate);
        product.coefficient = node.sum.coefficient;
      }
      const bool is_seed = parts.size() == 1 && parts[0].is_plain() && !parts[0].conjugated;
      if (!factor.is_formula()) {
        contribute(factor.tensors[0], factor.is_gather() ? &factor.tensors[1] : nullptr, product,
                   is_seed ? &*seed : nullptr);
      } else if (is_seed && product.coefficient == 1.0 && seed->tensor.type == factor.type()) {
        take_formula(node, active, *seed);
      } else {
        const Held at_factor = allocate_for(factor, factor.axes() & axes_of(parts));
        product.summed = axes_of(parts) & ~factor.axes();
        emit(at_factor.tensor, product);
        take_formula(node, active, at_factor);
      }
    }
  }

  /// The last tensor that has the seed's shape comes last, and may overwrite it.
  void take_formula(const Node& node, unsigned active, const Held& seed) {
    unsigned last = 0;
    for_each_input(
        node, active, [&](const TensorFactor&, int number, const Derivative* derivative) {
          if (derivative->code != nullptr && node.tensors[number].names() == seed.tensor.names())
            last = 1U << number;
        });
    take_derivatives(node, active & ~last, seed, false);
    const bool is_spent = record_.outer == nullptr && seed.block.use_count() == 2;  // with the pool
    take_derivatives(node, last, seed, is_spent);
  }

  void take_derivatives(const Node& node, unsigned active, const Held& seed, bool is_spent) {
    for_each_input(
        node, active, [&](const TensorFactor& formula, int number, const Derivative* derivative) {
          const std::size_t count = formula.tensors.size();
          std::pmr::vector<Labeled> operands(&log_.memory);
          for (std::size_t t = 0; t < count + 2; ++t) {
            if ((derivative->reads >> t & 1U) != 0)
              operands.push_back(t < count    ? formula.tensors[t]
                                 : t == count ? node.result
                                              : seed.tensor);
          }
          TensorFactor factor{operands};
          if (derivative->code != nullptr)
            factor.kernel = log_.keep(*derivative->code, derivative->make, formula.kernel.element);
          const Labeled& tensor = node.tensors[number];
          const Labeled* const index = is_gathered(node.tensors, number) ? &tensor + 1 : nullptr;
          // The terms are all the same along an axis that none of these has.
          const AxisSet repeated =
              formula.axes() & ~factor.axes() & ~axes_of({&tensor, index == nullptr ? 1U : 2U});
          contribute(tensor, index,
                     {{&factor, 1},
                      arithmetic_type(factor.type()),
                      AxisExtents(formula.tensors).size(repeated)},
                     factor.is_formula() ? nullptr : &seed, is_spent ? &seed : nullptr);
        });
  }

  Record& record_;
  Log& log_;
  const Flow flow_;
  std::pmr::vector<Adjoint> adjoints_;  // by span
};

}  // namespace

void Record::gradient(const Labeled& result, std::span<const Source* const> sources) {
  const Backward pass(*this, result, sources);
  log.device.arena->join_blocks();
}

}  // namespace kmuon::detail::tape
