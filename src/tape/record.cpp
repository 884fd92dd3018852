#include <kmuon/tape/record.hpp>

#include <algorithm>
#include <bit>

namespace kmuon::detail::tape {

// Sizes are rounded up by an eighth at most, so that a list of changing length finds its block
// again.
Pool::Block Pool::take(Index bytes) {
  bytes = round_up(greater<Index>(bytes, 1),
                   greater<Index>(cache_line, std::bit_floor(static_cast<std::size_t>(bytes)) / 8));
  const auto suits = [bytes](const Entry& entry) {
    return entry.bytes == bytes && entry.block.use_count() == 1;
  };
  auto found = std::ranges::find_if(entries_, suits);
  if (found == entries_.end()) {
    std::erase_if(entries_, [](const Entry& entry) { return !entry.is_used; });
    found = entries_.insert(entries_.end(), {allocate_(bytes), bytes, true});
  }
  found->is_used = true;
  return found->block;
}

void Pool::end_round() {
  for (Entry& entry : entries_) entry.is_used = false;
}

Index Pool::bytes() const {
  Index all = 0;
  for (const Entry& entry : entries_) all += entry.bytes;
  return all;
}

Node::Node(const Labeled& assigned, const TensorSum& given, bool does_add,
           std::pmr::memory_resource& memory)
    : result(assigned),
      sum(given),
      adds(does_add),
      tensors(&memory),
      factors(given.factors.begin(), given.factors.end(), &memory) {
  for (const TensorFactor& factor : factors)
    tensors.insert(tensors.end(), factor.tensors.begin(), factor.tensors.end());
  for (const Labeled* next = tensors.data(); TensorFactor & factor : factors) {
    factor.tensors = {next, factor.tensors.size()};
    next += factor.tensors.size();
  }
  sum.factors = factors;
  sum.whole = {};
  sum.next = nullptr;
  if (given.index == nullptr) return;
  index = *given.index;
  sum.index = &index;
  result = result.renamed(scattered_axis(result, index), indexed_axis);
}

ErasedKernel Log::keep(const Differentiable& code, void (*make)(const void*, void*),
                       const void* from) {
  void* const kernel = memory.allocate(code.bytes, code.alignment);
  make(from, kernel);
  kernels_.emplace_back(&code, kernel);
  return {&code, kernel};
}

void Log::append(const Labeled& result, const TensorSum& sum, bool adds) {
  for (TensorFactor& factor : nodes.emplace_back(result, sum, adds, memory).factors) {
    if (factor.is_formula())
      factor.kernel = keep(code_of(factor), code_of(factor).copy, factor.kernel.element);
  }
}

void Log::clear() {
  nodes.clear();
  held.clear();
  for (const auto& [code, kernel] : kernels_) {
    code->destroy(kernel);
    memory.deallocate(kernel, code->bytes, code->alignment);
  }
  kernels_.clear();
  pool.end_round();
  ++round;
}

void Record::note(const Labeled& result, const TensorSum& sum, bool adds) {
  log.append(result, sum, adds);
  for (Record* tape = this; tape != nullptr; tape = tape->outer) {
    if (std::exchange(tape->round_, log.round) != log.round) tape->own_.clear();
    tape->own_.push_back(log.nodes.size() - 1);
  }
}

std::span<const std::size_t> Record::own() const {
  return std::span(own_).first(round_ == log.round ? own_.size() : 0);
}

// A sum and its epilogue become nodes of their own. They still run fused, unless the epilogue's
// derivatives need the sum's value.
void Record::assign(const TensorTarget& target, const TensorSum& sum) {
  const Labeled& result = target.result;
  if (result.size() == 0) return;
  const auto run = [&](const TensorTarget& to, const TensorSum& what) {
    evaluate_sum(log.device, to, what);
    log.device.arena->join_blocks();
  };
  Labeled value = value_of_sum(target, sum);
  if (!target.epilogue.is_formula() ||
      (target.is_bare && sum.next == nullptr && value.rank == result.rank)) {
    run(target, sum);
    return note(result, sum, false);
  }
  Operands operands(result, target.epilogue.tensors.data(),
                    static_cast<int>(target.epilogue.tensors.size()));
  const int reduced = operands.reduced();
  const auto reads_value = [&](const Derivative& d) {
    return (d.reads >> (reduced - 1) & 1U) != 0;
  };
  value.is_reduced = std::ranges::none_of(code_of(target.epilogue).derivatives, reads_value);
  if (!value.is_reduced)
    value.data = log.held.emplace_back(log.pool.take(value.size() * size_of(value.type))).get();
  operands.at[reduced] = value;
  const TensorFactor epilogue{operands.inputs(), target.epilogue.kernel};
  const TensorSum map{{&epilogue, 1}, result.type};
  if (value.is_reduced) {
    run(target, sum);
  } else {
    run({value}, sum);
    run({result}, map);
  }
  for (const TensorSum* each = &sum; each != nullptr; each = each->next)
    note(value, *each, each != &sum);
  note(result, map, false);
}

void Record::clear() {
  own_.clear();
  if (outer == nullptr) log.clear();
}

}  // namespace kmuon::detail::tape
