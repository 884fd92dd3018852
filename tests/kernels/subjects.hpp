// Every engine that this machine runs, on every executor and instruction set, behind one type.
#pragma once

#include <functional>

#include "support/host_blas.hpp"
#include "support/views.hpp"

namespace kmuon::test {

template <class T, class Space = Exec>
struct Subject {
  using value_type = T;
  using execution_space = Space;

  std::string name;
  double tolerance;
  std::function<void(const detail::Assignment<T>&)> evaluate;

  template <class Result, class Right>
  void assign(const Result& result, const Right& right) const {
    const auto assignment = detail::lower<Subject>(result, right);
    detail::check(assignment);
    evaluate(assignment);
  }
};

template <class Executor, class Gemm, class T = typename Gemm::value_type>
auto subject(const std::string& name, double tolerance, Executor executor, Gemm gemm) {
  using Space = typename Executor::execution_space;
  const auto evaluate = [=](const detail::Assignment<T>& assignment) {
    if (assignment.result.is_empty()) return;
    const detail::ProductShape shape = detail::shape_of(assignment);
    // Exactly the bytes that it asks for, so that ASan sees an overrun.
    const detail::Buffer<Space> scratch("test::scratch",
                                        gemm.scratch_bytes(shape, executor.workers()));
    detail::GemmScratch memory{scratch.data()};
    gemm.evaluate(executor, assignment, memory);
    Kokkos::fence();
  };
  return Subject<T, Space>{name, tolerance, evaluate};
}

template <class Executor = detail::ExecutorFor<Exec>>
Executor whole_space() {
  static const Exec* const exec = new Exec;  // never destroyed, as it would outlive Kokkos
  return Executor(*exec);
}

/// For each instruction set: on all threads, and on one.
template <class T = float, class Space = Exec>
std::vector<Subject<T>> cpu_subjects(Precision precision) {
  std::vector<Subject<T>> all;
  if constexpr (detail::runs_on_host<Space>) {
    const bool int16 = precision == Precision::int16, bf16 = precision == Precision::bf16;
    const double tolerance = bf16                           ? 4e-3
                             : int16                        ? 5e-4
                             : precision == Precision::fp32 ? 2e-6
                                                            : 1e-14;
    std::vector sets(detail::cpu::supported().begin(), detail::cpu::supported().end());
    if (int16 && runs_here(EngineKind::amx, precision))
      sets.push_back(&detail::cpu::Backend<EngineKind::amx>::instruction_set());
    for (const auto* set : sets) {
      const std::string name = detail::concat(set->name, " ", name_of(precision));
      const detail::cpu::Gemm<T> gemm{&detail::cpu::kernels_for<T>(*set, precision)};
      if (gemm.kernels->lanes == 0) continue;
      all.push_back(subject(name, tolerance, whole_space<detail::ExecutorFor<Space>>(), gemm));
      all.push_back(
          subject(name + " on one thread", tolerance, detail::ExecutorFor<Space>(), gemm));
    }
  }
  return all;
}

template <class T, class Space = Exec>
std::vector<Subject<T>> subjects() {
  constexpr std::array tolerances{4e-3, 5e-4, 2e-6, 1e-14};
  constexpr double tolerance = tolerances[static_cast<int>(detail::scalar_type<T>())];
  using detail::blas::Gemm;
  const detail::portable::Gemm<T> portable;
  const auto teams = whole_space<detail::DeviceExecutor<Space>>();
  std::vector all{subject("portable in teams", tolerance, teams, portable)};
  if constexpr (detail::runs_on_host<Space>) {
    all.push_back(subject("portable", tolerance, whole_space(), portable));
    all.push_back(subject("the vendors' shared code, over a host BLAS", tolerance, teams,
                          Gemm<T, HostBlas>{}));
  } else if constexpr (detail::blas::vendor_engine.has_value()) {
    all.push_back(subject("the vendor's", tolerance, teams, Gemm<T, detail::blas::Vendor>{}));
  }
#ifdef KMUON_WITH_KOKKOS_KERNELS
  if constexpr (std::is_floating_point_v<T>) {
    all.push_back(subject("kokkos-kernels", tolerance, whole_space(),
                          Gemm<T, detail::kokkos_kernels::Library>{}));
  }
#endif
  if constexpr (std::is_same_v<T, float>) {
    for (const Precision precision : {Precision::int16, Precision::fp32}) {
      for (const auto& one : cpu_subjects(precision)) all.push_back(one);
    }
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    for (const auto& one : cpu_subjects<T>(Precision::bf16)) all.push_back(one);
  } else if constexpr (std::is_same_v<T, double>) {
    for (const auto& one : cpu_subjects<T>(Precision::fp64)) all.push_back(one);
  }
  return all;
}

}  // namespace kmuon::test
