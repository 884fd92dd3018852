// The two roofs of a roofline, as measured. Each is measured once, when it is first asked for.
#pragma once

#include <map>

#include <kmuon/core/precision.hpp>

namespace kmuon::bench {

class Peaks {
 public:
  /// Each size of product, and each loop over memory, is repeated for about so long.
  explicit Peaks(double seconds) : seconds_(seconds) {}

  /// The flops a second of the quickest large product, by any engine or by the native BLAS.
  double flops(Precision precision);
  /// The bytes a second of the quicker of a copy and a triad, on arrays that no cache holds.
  double bandwidth();

 private:
  double seconds_;
  std::map<Precision, double> flops_;
  double bandwidth_ = 0;
};

}  // namespace kmuon::bench
