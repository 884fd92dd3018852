// Inverse roots of a view's matrices, with the threads, the batches and the memory taken care of.
#pragma once

#include <cfloat>

#include <kmuon/batch/tensor_function.hpp>
#include <kmuon/functions/root/root_iteration.hpp>

namespace kmuon {
namespace detail {

/// In turn, until every matrix has converged. It refuses a bad call.
std::vector<Precision> precisions_to_try(const Tensor& input, const Tensor& output, int p,
                                         const InverseRoot& options);

/// The iteration, as a rule's function.
struct RootFunction {
  int p;
  const InverseRoot& options;
  double largest;  // that the output can hold
  std::vector<RootReport>& reports;

  template <class Engine>
  [[nodiscard]] auto function(const Engine& engine, const auto& m) const {
    const std::vector<RootReport> own =
        RootIteration<const Engine>(engine, m.x, m.y, p, options, m.scratch[0]).run(largest);
    for (std::size_t i = 0; i < own.size() && !engine.rehearses(); ++i)
      reports[m.numbers[i]] = own[i];
    return m.y;
  }
};

template <class ExecSpace>
std::vector<RootReport> inverse_roots(const ExecSpace& exec, const Tensor& input,
                                      const Tensor& output, int p, const InverseRoot& options) {
  using Executor = ExecutorFor<ExecSpace>;
  const double largest = output.type == ScalarType::fp16 ? 65504
                         : is_wide(output.type)          ? DBL_MAX
                                                         : 3.38e38;
  std::vector<RootReport> reports;
  const RootFunction root{p, options, largest, reports};
  const AnyFunction<Executor> function("the inverse root", FunctionOf<const RootFunction*>{&root});
  const auto may_do_better = [](const RootReport& report) {
    return report.status == RootStatus::not_positive_definite ||
           report.status == RootStatus::not_converged || report.status == RootStatus::not_finite;
  };
  for (const Precision precision : precisions_to_try(input, output, p, options)) {
    const Index side = input.shape[input.shape.rank() - 1];
    constexpr double usual_products = 30;
    // On a CPU a batch would gain nothing, and its steps would depend on the number of threads.
    const MatrixWork work{.scratch = {InverseRoot::scratch(side)},
                          .flops = usual_products * std::pow(side, 3),
                          .reads_values = Executor::processor == Processor::cpu,
                          .engine = options.engine,
                          .rehearse_at = {1}};
    TensorFunction<ExecSpace> roots(exec, input, {.fold = Fold::stack},
                                    std::make_shared<const MatrixWork>(work),
                                    storage_type(precision), function);
    reports.assign(roots.matricized.matrices, {});
    roots.run(input, output);
    wait_for(exec);
    if (std::ranges::none_of(reports, may_do_better)) break;
  }
  return reports;
}

#define KMUON_INVERSE_ROOTS(Space, prefix)                                           \
  prefix template std::vector<RootReport> inverse_roots(const Space&, const Tensor&, \
                                                        const Tensor&, int, const InverseRoot&);
KMUON_FOR_DEFAULT_SPACES(KMUON_INVERSE_ROOTS, extern)

}  // namespace detail

/// A^(−1/p) of a real symmetric positive definite matrix, or of each of a stack, for p = 1, 2 or 4.
/// It returns when the output is written. That may have any type and layout, but must not overlap
/// the input. A matrix that fails gets NaNs.
template <class ExecSpace, detail::AnyView Input, detail::AnyView Output>
  requires(!AnyEngine<ExecSpace>)
[[nodiscard]] std::vector<RootReport> inverse_root(const ExecSpace& exec, const Input& input,
                                                   const Output& output, int p,
                                                   const InverseRoot& options = {}) {
  return detail::inverse_roots(exec, detail::readable<ExecSpace>(input),
                               detail::writable<ExecSpace>(output), p, options);
}

}  // namespace kmuon
