// The engine inside one team of a kernel. It has no arena, and cannot ask the host.
#pragma once

#include <kmuon/kernels/portable/gemm.hpp>
#include <kmuon/kernels/portable/householder.hpp>
#include <kmuon/kernels/portable/map.hpp>
#include <kmuon/kernels/portable/measure.hpp>
#include <kmuon/kernels/portable/sort.hpp>

namespace kmuon {
namespace detail {

template <class AnyTeam, class T>
struct EngineInTeam {
  using value_type = T;
  using execution_space = typename AnyTeam::execution_space;
  /// The team's scratch, in which every task of an assignment fits.
  using Shared = typename portable::TileProduct<T>::Shared;

  TeamExecutor<AnyTeam> executor;

  KMUON_ANY_EXECUTOR_TEMPLATE(class Result, class Right)
  void assign(const Result& result, const Right& right) const {
    check_assignable<Result, Right>();
    if constexpr (AssignableTo<Right, Result>) evaluate(lower<EngineInTeam>(result, right));
  }

  // The rest is for kmuon itself.

  template <class A>
  [[nodiscard]] KOKKOS_FUNCTION auto value(const A&) const {
    static_assert(never<A>, "kmuon: a TeamEngine has no value(); assign the number to a view.");
    return 0.0;
  }
  template <class A>
  [[nodiscard]] KOKKOS_FUNCTION auto values(const A& a) const {
    return value(a);
  }
  template <class Extent>
  [[nodiscard]] KOKKOS_FUNCTION auto scratch(Extent, Index) const {
    static_assert(never<Extent>, "kmuon: a TeamEngine has no scratch(); pass the kernel a view.");
    return MatrixFor<EngineInTeam>();
  }

 private:
  // Out of line, or a kernel that holds a whole iteration would hold a product for each of its
  // lines.
  KMUON_ANY_EXECUTOR __attribute__((noinline)) void evaluate(const Assignment<T>& task) const {
    GemmScratch none;
    if (!task.result.is_empty()) portable::Gemm<T>{}.evaluate(executor, task, none);
  }

  KMUON_ANY_EXECUTOR void evaluate(const Measurement<T>& task) const { measure(executor, task); }
  KMUON_ANY_EXECUTOR void evaluate(const RowSort<T>& task) const { sort_rows(executor, task); }
  KMUON_ANY_EXECUTOR void evaluate(const Orthonormalization<T>& task) const {
    orthonormalize_in_teams(executor, task);
  }

  template <class U>
  KOKKOS_FUNCTION auto evaluate(const Diagonalization<U>&) const {
    static_assert(never<U>, "kmuon: a TeamEngine has too little scratch for eigenpairs().");
  }

  template <class U>
  KOKKOS_FUNCTION auto evaluate(const CholeskySolution<U>&) const {
    static_assert(never<U>,
                  "kmuon: a TeamEngine cannot report a failure of cholesky() or solve().");
  }

  KMUON_ANY_EXECUTOR_TEMPLATE(class Out, class Right)
  void evaluate(const TensorAssignment<Out, Right>& task) const {
    static_assert(!has_reduction<Right>,
                  "kmuon: a TeamEngine has no scratch for a sum, max or min over named axes.");
    if constexpr (!has_reduction<Right>) map_tensors(executor, task.outer_kernel(), task.outer());
  }
};

}  // namespace detail

/// The portable engine inside one team of your TeamPolicy. All threads of the team make the same
/// calls. It checks nothing at run time. It has no other memory and cannot ask the host, so it
/// lacks value, scratch, eigenpairs, cholesky, solve, polar, and reductions over named axes.
template <class Member, class Scalar = float>
class TeamEngine : public detail::EngineInTeam<detail::Team<Member>, Scalar> {
  using Base = detail::EngineInTeam<detail::Team<Member>, Scalar>;

 public:
  /// The level-0 scratch per team that the policy must provide.
  static constexpr std::size_t scratch_bytes =
      sizeof(typename Base::Shared) + detail::scratch_alignment;
  static_assert(scratch_bytes < detail::most_team_scratch);

  KOKKOS_FUNCTION explicit TeamEngine(const Member& member)
      : Base{{{member, sizeof(typename Base::Shared)}}} {}
};

}  // namespace kmuon
