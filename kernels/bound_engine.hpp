#pragma once

#include <kmuon/algebra/engine_concept.hpp>
#include <kmuon/kernels/gemm.hpp>
#include <kmuon/kernels/portable/eigensolver.hpp>
#include <kmuon/kernels/portable/map.hpp>
#include <kmuon/kernels/portable/measure.hpp>
#include <kmuon/kernels/portable/sort.hpp>

namespace kmuon::detail {

/// An executor, a GEMM and its scratch. It is trivially copyable, checks nothing and never throws.
template <class Executor, class Gemm>
struct BoundEngine {
  using value_type = typename Gemm::value_type;
  using execution_space = typename Executor::execution_space;

  Executor executor;
  Gemm gemm{};
  mutable GemmScratch scratch{};

  KMUON_ANY_EXECUTOR_TEMPLATE(class Result, AssignableTo<Result> Right)
  void assign(const Result& result, const Right& right) const {
    evaluate(lower<BoundEngine>(result, right));
  }

  template <class A, Measure M>
  [[nodiscard]] ValueOf<A, M> value(const Reduction<A, M>& reduction) const {
    return fetch<typename Reduction<A, M>::value_type>(lower_to_number<BoundEngine>(reduction));
  }

  // Out of line, or a kernel that holds a whole iteration would hold a product for each of its
  // lines.
  KMUON_ANY_EXECUTOR __attribute__((noinline)) void evaluate(
      const Assignment<value_type>& assignment) const {
    const auto& result = assignment.result;
    if (result.batch * result.rows * result.cols > 0) gemm.evaluate(executor, assignment, scratch);
  }

  KMUON_ANY_EXECUTOR void evaluate(const Measurement<value_type>& measurement) const {
    executor.for_each(measurement.values.batch * measurement.values.rows,
                      TakeMeasure<value_type>{measurement});
  }

  KMUON_ANY_EXECUTOR void evaluate(const Orthonormalization<value_type>& task) const {
    orthonormalize(*this, task);
    scratch = {scratch.data};
  }

  KMUON_ANY_EXECUTOR void evaluate(const RowSort<value_type>& task) const {
    executor.for_each(task.rows.batch * task.rows.rows, PlaceRow<value_type>{task});
    scratch = {scratch.data};
  }

  void evaluate(const Diagonalization<value_type>& task) const {
    static_assert(DrivenByHost<Executor>,
                  "kmuon: a TeamEngine has too little scratch for eigenpairs().");
    diagonalize(*this, task);
    scratch = {scratch.data};
  }

  KMUON_ANY_EXECUTOR_TEMPLATE(class Out, class Right)
  void evaluate(const TensorAssignment<Out, Right>& assignment) const {
    static_assert(!has_reduction<Right>,
                  "kmuon: a sum, max or min over named axes needs an Engine, which has scratch.");
    map_tensors(executor, assignment.outer_kernel(), assignment.outer());
    scratch = {scratch.data};
  }

  /// On a GPU, the number passes through the start of the scratch.
  template <class Value = Real<value_type>>
  [[nodiscard]] Value fetch(Measurement<value_type> measurement) const {
    Value on_host = 0;
    Value* const number =
        Executor::processor == Processor::cpu ? &on_host : reinterpret_cast<Value*>(scratch.data);
    measurement.values.data = reinterpret_cast<Real<value_type>*>(number);
    evaluate(measurement);
    return executor.fetch(number);
  }
};

}  // namespace kmuon::detail
