// Sums the rows of each segment, in fp64 and in their given order. No two threads share a sum, so
// there are no atomics, and the bits do not depend on the threads.
#pragma once

#include <kmuon/kernels/portable/map.hpp>

namespace kmuon::detail {

/// The entries of a tensor of indices, numbered in its row-major order, and sorted by their values.
/// Those of one value are a segment. Padding is in none.
struct Segments {
  Index count = 0;
  const Index* offsets = nullptr;  // into `order`, of each segment and of the end
  const Index* order = nullptr;
  const Index* places = nullptr;  // of each entry in `order`, or −1
  const Index* offsets_on_host = nullptr;
};

struct SegmentSum {
  Segments segments;
  const void* terms;  // a row for each entry
  Index cols, row_stride, col_stride;
  Index parts;  // that each segment is cut into
  void* sums;   // dense, by part, segment and column
};

/// A thread takes `Width` columns of one part of a segment.
template <class T, int Width>
struct SumSegments {
  static constexpr const char* label = "kmuon::algebra::sum_segments";

  SegmentSum task;
  Index per_task;

  [[nodiscard]] KOKKOS_FUNCTION Index threads() const {
    return task.parts * task.segments.count * ceil_div(task.cols, Width);
  }

  template <class Team>
  KOKKOS_FUNCTION void operator()(const Team& team, Index number) const {
    const Index first = number * per_task, across = ceil_div(task.cols, Width);
    team.for_each(lesser(per_task, threads() - first), [&](Index thread) {
      const Index i = first + thread, row = across == 1 ? i : i / across;
      if (Width > 1 && task.col_stride == 1) return sum(row, (i - row * across) * Width, 1);
      sum(row, (i - row * across) * Width, task.col_stride);
    });
  }

 private:
  KOKKOS_FORCEINLINE_FUNCTION void sum(Index row, Index col, Index col_stride) const {
    const Segments& segments = task.segments;
    const Index part = task.parts == 1 ? 0 : row / segments.count,
                segment = row - part * segments.count;
    Index begin = segments.offsets[segment], end = segments.offsets[segment + 1];
    if (task.parts > 1) {
      const Index share = ceil_div(end - begin, task.parts);
      begin += part * share;
      end = lesser(end, begin + share);
    }
    const Index start = lesser(col, task.cols - Width);  // the last thread repeats some columns
    const T* const terms = static_cast<const T*>(task.terms) + start * col_stride;
    Arithmetic<T, double> totals[Width] = {};
    for (Index k = begin; k < end; ++k) {
      const T* const own = terms + segments.order[k] * task.row_stride;
      for (int j = 0; j < Width; ++j)
        totals[j] += converted<Arithmetic<T, double>>(own[j * col_stride]);
    }
    T* const sums = static_cast<T*>(task.sums) + row * task.cols + start;
    for (int j = 0; j < Width; ++j) {
      if (start + j >= col) sums[j] = converted<T>(totals[j]);
    }
  }
};

template <class T, int Width = 8, class Executor>
void sum_segments(const Executor& executor, const SegmentSum& task) {
  constexpr int width = RunsBlocks<Executor> && !Complex<T> ? Width : 1;
  if constexpr (width > 1) {
    if (task.cols < width) return sum_segments < T, width == 8 ? 3 : 1 > (executor, task);
  }
  constexpr Index terms_per_task = 16384;
  const Index rows = greater<Index>(task.parts * task.segments.count, 1);
  const Index length = 4 + task.segments.offsets_on_host[task.segments.count] / rows;
  const SumSegments<T, width> kernel{
      task, RunsBlocks<Executor> ? ceil_div(terms_per_task, length * width) : gpu_team_size};
  executor.for_each(ceil_div(kernel.threads(), kernel.per_task), kernel);
}

}  // namespace kmuon::detail
