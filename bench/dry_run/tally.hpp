// What a step asks of a GPU, and the time that this implies.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include <kmuon/core/scalar.hpp>

namespace kmuon::bench {

/// An H100's, by default.
struct Rates {
  double narrow_tflops = 650;  // in 16-bit products
  double wide_tflops = 50;     // in all others
  double terabytes = 2.8;
  double launch_us = 4;
  double wait_us = 20;
  double round_us = 1;
  double gigabytes = 80;  // of memory, which limits a batch
};

/// That of one launch.
struct Work {
  double bytes = 0;
  double flops = 0;
  bool is_narrow = false;
  double rounds = 0;  // between a team's barriers, in a kernel too small to hide their latency
};

struct Total {
  Index launches = 0;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;

  void operator+=(const Total& other) {
    launches += other.launches;
    flops += other.flops;
    bytes += other.bytes;
    seconds += other.seconds;
  }
};

struct Tally {
  Rates rates;
  std::map<std::string, Total> by_label{};

  /// A kernel takes as long as its slowest resource, and nothing overlaps with another kernel.
  void add(const std::string& label, const Work& work) {
    const double tflops = work.is_narrow ? rates.narrow_tflops : rates.wide_tflops;
    const double busy = std::max({work.flops / tflops * 1e-12, work.bytes / rates.terabytes * 1e-12,
                                  work.rounds * rates.round_us * 1e-6});
    by_label[label] += {1, work.flops, work.bytes, busy + rates.launch_us * 1e-6};
  }
};

}  // namespace kmuon::bench
