#include <algorithm>

#include <kmuon/kernels/portable/block_stage.hpp>

namespace kmuon::detail {
namespace {

constexpr Index blocks_per_run = 8;  // so that a sum down the columns reads long rows
constexpr int sum_lanes = 16;
constexpr Index shortest_vector_row = 5;  // fewer columns of a polynomial are summed in place

// Whether each input's rows lie end to end, so that a block of several needs no copy.
bool rows_adjoin(const Operands& operands, const Loops& across, const Loops& down) {
  for (int t = 1; t < operands.count; ++t) {
    const Index size = size_of(operands.at[t].type);
    if (across.stride[0][t] != size || down.stride[0][t] != across.extent[0] * size) return false;
  }
  return true;
}

// In fixed lanes, so that the bits do not depend on the vector width.
template <Reducer Op, class Total, class Value>
Total reduce_row(Total total, const Value* values, Index count) {
  constexpr int width = sum_lanes;
  // Finding the largest of some floats needs no doubles.
  using Lane = std::conditional_t<Op == Reducer::sum, Total, Value>;
  Index i = 0;
  if (count >= 2 * width) {
    Lane lanes[width];
    for (int lane = 0; lane < width; ++lane) lanes[lane] = converted<Lane>(values[lane]);
    for (i = width; i + width <= count; i += width) {
      KMUON_KEEP_LOOP
      for (int lane = 0; lane < width; ++lane)
        lanes[lane] = combined<Op>(lanes[lane], converted<Lane>(values[i + lane]));
    }
    for (int half = width / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane)
        lanes[lane] = combined<Op>(lanes[lane], lanes[lane + half]);
    }
    total = combined<Op>(total, converted<Total>(lanes[0]));
  }
  for (; i < count; ++i) total = combined<Op>(total, converted<Total>(values[i]));
  return total;
}

// The stores to the totals keep the processor from reading far enough ahead by itself.
template <Reducer Op, class Total, class Value>
void combine_rows(Total* totals, const Value* values, Index count) {
  constexpr int width = 16, ahead = 512;
  Index i = 0;
  for (; i + width <= count; i += width) {
    __builtin_prefetch(values + i + ahead);
    KMUON_KEEP_LOOP
    for (int lane = 0; lane < width; ++lane)
      totals[i + lane] = combined<Op>(totals[i + lane], converted<Total>(values[i + lane]));
  }
  for (; i < count; ++i) totals[i] = combined<Op>(totals[i], converted<Total>(values[i]));
}

template <Reducer Op, class Total, class Value>
void add_block(Total* totals, Index outputs, Index planes, const Value* values, Index terms,
               bool along) {
  with_wide_loops([=] {
    for (Index i = 0; along && i < outputs * planes; ++i)
      totals[i] = reduce_row<Op>(totals[i], values + i * terms, terms);
    for (Index p = 0; !along && p < planes; ++p) {
      for (Index k = 0; k < terms; ++k)
        combine_rows<Op>(totals + p * outputs, values + (p * terms + k) * outputs, outputs);
    }
  });
}

template <class Total>
void store_totals(std::byte* to, Index stride, ScalarType type, const Total* totals, Index count) {
  if constexpr (!Complex<Total>) {
    if (type == ScalarType::fp64 && stride == 8)
      return void(std::copy_n(totals, count, reinterpret_cast<double*>(to)));
    if (type == ScalarType::fp32 && stride == 4)
      return with_wide_loops([=] { std::copy_n(totals, count, reinterpret_cast<float*>(to)); });
  }
  for (Index i = 0; i < count; ++i) store_total(to + i * stride, type, totals[i]);
}

}  // namespace

BlockReduction::BlockReduction(const DenseLoop& loop, ScalarType values, const Operands& operands,
                               const ReductionPass& pass)
    : loop_(loop), values_(values), operands_(operands), pass_(pass) {
  const Index capacity = block_capacity(operands, values);
  const Loops &across = pass.along ? pass.reduced : pass.kept,
              &down = pass.along ? pass.kept : pass.reduced;
  const Index width = std::clamp<Index>(across.extent[0], 1, capacity);
  const Index height =
      width < long_row || rows_adjoin(operands, across, down) ? capacity / width : 1;
  std::tie(outputs_, terms_) = pass.along ? std::pair(height, width) : std::pair(width, height);
  in_place_ = loop.loops.sum != nullptr && pass.op == Reducer::sum &&
              across.extent[0] < (pass.along ? 2 * sum_lanes : shortest_vector_row);
  is_triples_ = pass.along && pass.reduced.size() == 3 && pass.parts == 1 &&
                rows_adjoin(operands, across, down);
  if (in_place_ && pass.along) outputs_ = capacity * blocks_per_run / 2;
  block_outputs_ = outputs_;
  if (!pass.along && width == capacity) outputs_ *= blocks_per_run;
  const Index line = pass.kept.extent[0];
  const Index lines = pass.kept.extent[1], plane = greater<Index>(line * pass.reduced.extent[0], 1);
  if (width < long_row && 2 * plane <= capacity)
    planes_ = greater<Index>(
        lesser(capacity / (in_place_ && pass.along ? greater<Index>(line, 1) : plane), lines), 1);
  runs_ = pass.kept.size() == 0 ? 0
                                : pass.kept.size() / line / lines * ceil_div(lines, planes_) *
                                      ceil_div(line, outputs_);
  const Index per_run = planes_ * lesser(outputs_, line) * pass.reduced.size() / pass.parts;
  runs_per_task_ = ceil_div(elements_per_task, greater<Index>(per_run, 1));
}

Index BlockReduction::tasks() const { return ceil_div(runs_ * pass_.parts, runs_per_task_); }

void BlockReduction::run(Index task) const {
  const Index line = pass_.kept.extent[0], per_line = ceil_div(line, outputs_);
  const Index lines = pass_.kept.extent[1], bundles = ceil_div(lines, planes_);
  const Index end = lesser((task + 1) * runs_per_task_, runs_ * pass_.parts);
  with_scalar(values_, [&]<class Value>(Value) {
    if constexpr (sizeof(Value) > 2) {
      auto kernel = &BlockReduction::reduce<Reducer::sum, Value>;
      if constexpr (!Complex<Value>) {
        if (pass_.op == Reducer::max) kernel = &BlockReduction::reduce<Reducer::max, Value>;
        if (pass_.op == Reducer::min) kernel = &BlockReduction::reduce<Reducer::min, Value>;
      }
      for (Index i = task * runs_per_task_; i < end; ++i) {
        const Index first = i % runs_ % per_line * outputs_;
        const Index bundle = i % runs_ / per_line, first_line = bundle % bundles * planes_;
        (this->*kernel)((bundle / bundles * lines + first_line) * line + first,
                        lesser(outputs_, line - first), lesser(planes_, lines - first_line),
                        i / runs_);
      }
    }
  });
}

template <Reducer Op, class Value>
void BlockReduction::reduce(Index first_output, Index count, Index planes, Index part) const {
  using Total = Arithmetic<Value, double>;
  const auto& [op, kept, reduced, along, parts, part_stride] = pass_;
  Rectangles block(operands_, (along ? reduced : kept).stride[0],
                   (along ? kept : reduced).stride[0]);
  kept.advance(block.data, operands_.count, first_output);
  block.planes = planes;
  block.back = kept.stride[1];
  const Rectangles corner = block;
  Stage stage(loop_, operands_);
  std::byte* const result = corner.data[0] + part * part_stride;
  const Index across = kept.stride[0][0], back = kept.stride[1][0];
  const bool is_dense = planes == 1 || back == count * across;
  Total own_totals[blocks_per_run * block_bytes / sizeof(Value)];
  const bool is_direct =
      in_place_ && operands_.at[0].type == ScalarType::fp64 && across == 8 && is_dense;
  Total* const totals = is_direct ? reinterpret_cast<Total*>(result) : own_totals;
  // Not by a block's height, which depends on the strides, as the bits must not.
  const Index share = round_up(ceil_div(reduced.size(), parts), along ? terms_ : 1);
  const Index end = lesser((part + 1) * share, reduced.size());
  if (!in_place_ || part * share >= end)
    std::fill_n(totals, count * planes, neutral_element<Op, Total>());
  for (Index term = part * share, terms = 0; term < end; term += terms) {
    terms = std::min({terms_, end - term, reduced.extent[0] - term % reduced.extent[0]});
    for (Index first = 0; first < count; first += block_outputs_) {
      const Index outputs = lesser(block_outputs_, count - first);
      for (int t = 0; t < operands_.count; ++t)
        block.data[t] = corner.data[t] + first * kept.stride[0][t];
      reduced.advance(block.data, operands_.count, term);
      if constexpr (!Complex<Value>) {
        if (in_place_) {
          loop_.loops.sum(loop_.kernel,
                          {block.data,
                           {terms, outputs, planes},
                           {reduced.stride[0], kept.stride[0], kept.stride[1]},
                           is_triples_,
                           term == part * share},
                          totals + first);
          continue;
        }
      }
      std::tie(block.width, block.height) =
          along ? std::pair(terms, outputs) : std::pair(outputs, terms);
      add_block<Op>(totals + first, outputs, planes,
                    reinterpret_cast<const Value*>(stage.evaluate(block)), terms, along);
    }
  }
  if (is_dense) count *= std::exchange(planes, 1);
  for (Index p = 0; p < planes && !is_direct; ++p)
    store_totals(result + p * back, across, operands_.at[0].type, totals + p * count, count);
}

}  // namespace kmuon::detail
