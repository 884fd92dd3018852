#include "flow.hpp"

#include <algorithm>

namespace kmuon::detail::tape {
namespace {

bool has_same_elements(const Labeled& a, const Labeled& b) {
  const AxisList own = a.by_stride(), other = b.by_stride();
  bool is_same = a.data == b.data && a.type == b.type && a.size() == b.size();
  for (int i = 0; is_same && i < lesser(own.size, other.size); ++i) {
    const Labeled::Axis x = a[own.names[i]], y = b[other.names[i]];
    is_same = x.extent == y.extent && (x.extent == 1 || x.stride == y.stride);
  }
  return is_same;
}

bool repeats_elements(const Labeled& tensor) {
  const AxisList list = tensor.by_stride();
  Index reached = 1;
  for (const char name : std::span(list.names, list.size)) {
    const Labeled::Axis axis = tensor[name];
    if (axis.extent > 1 && axis.stride < reached) return true;
    reached += (axis.extent - 1) * axis.stride;
  }
  return false;
}

// As the user named it.
std::string described(const Labeled& tensor) {
  std::string letters, extents;
  for (const Labeled::Axis& axis : std::span(tensor.axes, tensor.rank)) {
    letters += axis.name == indexed_axis ? '*' : axis.name;
    extents += concat(extents.empty() ? " of " : " x ", axis.extent);
  }
  return concat("the tensor \"", letters, "\"", extents);
}

}  // namespace

Flow::Flow(const Record& record, const Labeled& result, std::span<const Source* const> sources)
    : steps(&record.log.memory), spans(&record.log.memory), source_steps(&record.log.memory) {
  require(result.rank == 0 && !is_complex(result.type),
          "a gradient is that of a real tensor without axes, but got ", described(result), " in ",
          name_of(result.type));
  const auto& nodes = record.log.nodes;
  const std::span own = record.own();
  for (std::size_t n = own.empty() ? nodes.size() : own[0]; n < nodes.size(); ++n)
    steps.push_back({&nodes[n], std::ranges::binary_search(own, n)});
  find_spans(result, sources);
  const Index last = last_write(result);
  require(last >= 0 && steps[last].is_own,
          "this tape has no assignment to the result; a gradient clears the tape, unless it has "
          "AfterGradient::keep");
  for (const Source* const source : sources) {
    check(*source, sources);
    source_steps.push_back(last_write(source->of));
  }
  mark_active(sources);
  mark_taken(result);
}

void Flow::find_spans(const Labeled& result, std::span<const Source* const> sources) {
  std::pmr::vector<Span> all(spans.get_allocator());
  const auto add = [&](const Labeled& tensor) {
    if (!tensor.is_reduced && tensor.indexes == 0 && tensor.size() > 0)
      all.push_back({reach(tensor.tensor()), &tensor});
  };
  add(result);
  for (const Source* const source : sources) add(source->of);
  for (const Step& step : steps) {
    add(step.node->result);
    std::ranges::for_each(step.node->tensors, add);
  }
  std::ranges::sort(all, {}, [](const Span& span) { return span.bytes.begin; });
  spans.push_back({{}, nullptr});
  for (const Span& span : all) {
    Span& last = spans.back();
    if (!last.bytes.meets(span.bytes)) {
      spans.push_back(span);
    } else {
      last.bytes.end = greater(last.bytes.end, span.bytes.end);
      last.is_simple = last.is_simple && has_same_elements(*last.model, *span.model);
    }
  }
  for (Index n = 0; n < std::ssize(steps); ++n)
    spans[span_of(steps[n].node->result)].last_write = n;
}

std::size_t Flow::span_of(const Labeled& tensor) const {
  const auto begin = [](const Span& span) { return span.bytes.begin; };
  return std::ranges::upper_bound(spans, reinterpret_cast<Index>(tensor.data), {}, begin) -
         spans.begin() - 1;
}

Index Flow::last_write(const Labeled& tensor) const {
  if (tensor.indexes != 0 || tensor.size() == 0) return -1;
  const Span& span = spans[span_of(tensor)];
  Index n = span.last_write;
  while (!span.is_simple && n >= 0 &&
         (steps[n].node->result.is_reduced ||
          !overlaps(steps[n].node->result.tensor(), tensor.tensor())))
    --n;
  return n;
}

void Flow::check(const Source& source, std::span<const Source* const> all) const {
  const auto& [of, gradient] = source;
  const auto is_alike = [&](const Labeled::Axis& axis) {
    return source.gradient[axis.name].extent == axis.extent;
  };
  if (of.rank != gradient.rank || !std::all_of(of.axes, of.axes + of.rank, is_alike))
    fail<InvalidArgument>(
        {"the gradient by ", described(of), " cannot go into ", described(gradient)});
  require_same_field("a gradient", gradient.type, of.type);
  if (of.size() == 0) return;
  require(of.data != nullptr && gradient.data != nullptr, "a tensor or its gradient has no memory");
  const Index written = last_write(of);
  if (written >= 0 && !has_same_elements(of, steps[written].node->result))
    fail<InvalidArgument>({"the tape has assigned only a part of ", described(of),
                           " at once; ask for the gradient by each part"});

  const Tensor target = gradient.tensor();
  const Reach bytes = reach(target);
  const auto meets = [&](const Labeled& other) {
    return !other.is_reduced && other.size() > 0 && overlaps(target, other.tensor());
  };
  const bool is_near =
      std::ranges::any_of(spans, [&](const Span& span) { return span.bytes.meets(bytes); });
  const auto uses = [&](const Step& step) {
    return meets(step.node->result) || std::ranges::any_of(step.node->tensors, meets);
  };
  const auto clashes = [&](const Source* other) {
    return meets(other->of) || (other != &source && meets(other->gradient));
  };
  if ((is_near && std::ranges::any_of(steps, uses)) || std::ranges::any_of(all, clashes))
    fail<InvalidArgument>(
        {"the gradient by ", described(of), " overlaps another gradient, or a tensor on the tape"});
}

void Flow::mark_active(std::span<const Source* const> sources) {
  const auto activate_sources = [&](Index step) {
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (source_steps[i] == step && sources[i]->of.size() > 0)
        spans[span_of(sources[i]->of)].is_active = true;
    }
  };
  activate_sources(-1);
  for (Index n = 0; n < std::ssize(steps); ++n) {
    Step& step = steps[n];
    for_each_input(
        *step.node, step.is_own ? ~0U : 0, [&](const TensorFactor&, int tensor, const Derivative*) {
          step.active |= spans[span_of(step.node->tensors[tensor])].is_active ? 1U << tensor : 0;
        });
    Span& written = spans[span_of(step.node->result)];
    written.is_active =
        step.active != 0 || (written.is_active && (step.node->adds || !written.is_simple));
    activate_sources(n);
  }
}

void Flow::mark_taken(const Labeled& result) {
  spans[span_of(result)].is_live = true;
  for (Index n = std::ssize(steps) - 1; n >= 0; --n) {
    Step& step = steps[n];
    Span& written = spans[span_of(step.node->result)];
    step.is_taken = written.is_live;
    if (!step.is_taken) continue;
    written.is_live = step.node->adds || !written.is_simple;
    require_values(n);
    for_each_input(*step.node, step.active, [&](const TensorFactor&, int t, const Derivative*) {
      const Labeled& tensor = step.node->tensors[t];
      if (repeats_elements(tensor))
        fail<InvalidArgument>(
            {described(tensor),
             " has one element in several places, and so no gradient; use gather"});
      spans[span_of(tensor)].is_live = true;
    });
  }
}

void Flow::require_values(Index step) const {
  const Node& node = *steps[step].node;
  const auto require_kept = [&](const Labeled& tensor, Index since) {
    if (last_write(tensor) >= since)
      fail<InvalidArgument>({"the gradient needs a value of ", described(tensor),
                             " that has been overwritten; assign the new value to another tensor"});
  };
  for_each_input(
      node, steps[step].active, [&](const TensorFactor& factor, int, const Derivative* derivative) {
        for (const TensorFactor& other : node.factors) {
          const unsigned reads = &other != &factor || node.sum.op != Reducer::sum ? ~0U
                                 : derivative == nullptr                          ? 0
                                                         : derivative->reads;
          for (std::size_t t = 0; t < other.tensors.size(); ++t) {
            if ((reads >> t & 1U) != 0) require_kept(other.tensors[t], step);
          }
        }
        if (derivative != nullptr && (derivative->reads >> factor.tensors.size() & 1U) != 0)
          require_kept(node.result, step + 1);
      });
}

}  // namespace kmuon::detail::tape
