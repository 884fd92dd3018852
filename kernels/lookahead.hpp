#pragma once

#include <cstddef>

namespace kmuon::detail {

/// Memory that a thread will need soon. Products of small matrices fetch it a few lines at a time,
/// which hides it behind their arithmetic. Fetched all at once, it would only be waited for sooner.
struct Lookahead {
  struct Span {
    const std::byte *next, *end;
  };
  static constexpr int capacity = 96;

  Span spans[capacity];  // the last one first
  int count;
};

}  // namespace kmuon::detail
