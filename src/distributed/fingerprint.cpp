#include <kmuon/distributed/fingerprint.hpp>

namespace kmuon::detail {

void FingerprintOf::add(const Distribution& distribution, Processor processor) const {
  add("strategy", distribution.strategy);
  add("bucket_bytes", distribution.bucket_bytes);
  add("bf16 wire", distribution.bf16_wire);
  const CostModel costs = distribution.costs.value_or(typical_costs(processor));
  add("modelled flops a second", costs.flops_per_second);
  add("modelled bytes a second", costs.bytes_per_second);
  add("modelled latency", costs.latency_seconds);
  // Ranks on unlike processors would make unlike plans.
  add("hardware's fast precision",
      fast_precision(EngineKind::automatic, INT32_MAX, INT32_MAX, processor));
}

void FingerprintOf::add(const Partition& partition, ScalarType type, const MatrixForm& form) const {
  add("shape", partition.shape());
  add("type", type);
  add("partition", partition);
  add("fold", form.fold);
  add("transposition", form.transposed);
  add("split", form.split_sizes.empty() ? spelled(form.split) : joined(form.split_sizes));
  add("split's repeats", form.split_repeats);
  add("output axes", form.output_axes);
  add("input axes", form.input_axes);
}

}  // namespace kmuon::detail
