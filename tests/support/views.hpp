// What every test includes: copies between Dense and views of any layout and memory space.
#pragma once

#include <doctest/doctest.h>

#include <kmuon/kmuon.hpp>

#include "reference.hpp"
#include "skip.hpp"

namespace kmuon::test {

using Exec = Kokkos::DefaultExecutionSpace;
using Left = Kokkos::LayoutLeft;
using Right = Kokkos::LayoutRight;

/// Calls visit(element, i) on a host copy, with i counting in row-major order.
template <class View, class Visit>
void visit_elements(const View& view, const Visit& visit) {
  using T = typename View::value_type;
  using Unmanaged = Kokkos::MemoryTraits<Kokkos::Unmanaged>;
  if (view.size() == 0) return;
  constexpr int rank = View::rank;
  std::size_t span = 1;
  for (int a = 0; a < rank; ++a) span += (view.extent(a) - 1) * view.stride(a);
  const Kokkos::View<T*, typename View::memory_space, Unmanaged> memory(view.data(), span);
  Kokkos::fence();
  const auto on_host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace{}, memory);
  for (std::size_t i = 0; i < view.size(); ++i) {
    std::size_t offset = 0;
    std::size_t rest = i;
    for (int a = rank - 1; a >= 0; rest /= view.extent(a--))
      offset += rest % view.extent(a) * view.stride(a);
    visit(on_host(offset), i);
  }
  Kokkos::deep_copy(memory, on_host);
}

template <class View>
View fill(const View& view, const Dense& from) {
  using T = typename View::value_type;
  REQUIRE(view.size() == from.values.size());
  visit_elements(view, [&](T& element, std::size_t i) {
    element = T(static_cast<detail::Real<T>>(from.values[i]));
  });
  return view;
}

template <class T = float, class Layout = Right>
Kokkos::View<T**, Layout> view_of(const Dense& a) {
  return fill(Kokkos::View<T**, Layout>("test::matrix", a.rows, a.cols), a);
}

/// The last axis gives the columns, and all others together the rows.
template <class View>
Dense dense(const View& view) {
  Dense result{1, static_cast<Index>(view.extent(int{View::rank} - 1))};
  for (int a = 0; a + 1 < int{View::rank}; ++a) result.rows *= static_cast<Index>(view.extent(a));
  result.values.resize(view.size());
  visit_elements(view, [&](const auto& element, std::size_t i) { result.values[i] = element; });
  return result;
}

/// The message of the InvalidArgument that `action` throws.
template <class Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const InvalidArgument& error) {
    return error.what();
  }
  return "(not refused)";
}

#define CHECK_REFUSED(part, ...)                                       \
  do {                                                                 \
    const std::string message = refusal([&] { (void)(__VA_ARGS__); }); \
    CHECK_MESSAGE(message.find(part) != std::string::npos, message);   \
  } while (false)

inline bool runs_here(EngineKind engine, Precision precision) {
  return detail::obstacle(engine, precision, detail::processor_of<Exec>).empty();
}

/// Whether kmuon's own microkernels run here.
inline bool has_cpu_engine() { return runs_here(detail::cpu::native_kind, Precision::fp32); }

/// Every precision that some engine has on this machine.
inline std::vector<Precision> precisions() {
  std::vector all{Precision::fast, Precision::bf16, Precision::fp16, Precision::fp32,
                  Precision::fp64};
  if (runs_here(EngineKind::x86, Precision::int16)) all.push_back(Precision::int16);
  return all;
}

}  // namespace kmuon::test
