#include <kmuon/distributed/bands.hpp>

#include <algorithm>
#include <cmath>

#include <kmuon/kernels/backends.hpp>

namespace kmuon::detail {

Index Bands::first_row(int member) const {
  if (member == members) return shape.rows;
  const double share = static_cast<double>(member) / members;
  const double row = static_cast<double>(shape.rows) * (shape.symmetric ? std::sqrt(share) : share);
  return std::min<Index>(shape.rows, std::lround(row / part_multiple) * part_multiple);
}

BlockStarts Bands::blocks() const {
  return [*this](int member) { return shape.start_of(first_row(member)) * size_of(type); };
}

double Bands::seconds(const CostModel& model, Index depth, bool split) const {
  const auto size = static_cast<double>(shape.size());
  const double each =
      (is_complex(type) ? 8 : 2) * static_cast<double>(depth) / model.flops_per_second;
  if (!split) return size * each;
  // Rounding a band's ends adds about half of their step to the largest.
  const double largest =
      std::min(size, size / members + 0.5 * part_multiple * static_cast<double>(shape.columns));
  return largest * each +
         hop_seconds(model, members, size * static_cast<double>(size_of(type)) / members, members);
}

double hop_seconds(const CostModel& model, int members, double block_bytes, Index filled) {
  double seconds = 0;
  for (Index distance = 1; distance < members; distance *= 2) {
    const auto blocks = static_cast<double>(std::min({distance, members - distance, filled}));
    seconds += model.latency_seconds + blocks * block_bytes / model.bytes_per_second;
  }
  return seconds;
}

}  // namespace kmuon::detail
