// How a variant is compiled and called. It is made before anyone knows where it will run, so it is
// compiled for Kokkos's two default execution spaces.
#pragma once

#include <kmuon/functions/function.hpp>
#include <kmuon/functions/spelled.hpp>

namespace kmuon {

/// What a variant gets on the default execution space. It has the members of an Engine.
template <class T>
using VariantEngine = detail::EngineOn<detail::ExecutorFor<Kokkos::DefaultExecutionSpace>, T>;

/// The matrices of the step X ← H·X.
template <class T, class MemorySpace = Kokkos::DefaultExecutionSpace::memory_space>
struct VariantStep {
  template <class Scalar>
  using Symmetric = Matrix<Scalar, Structure::symmetric, Kokkos::LayoutStride, MemorySpace>;

  int number;            ///< from 0
  Symmetric<const T> r;  ///< X·Xᵀ
  Symmetric<T> h;        ///< for the result, a polynomial in `r`
  Symmetric<T> t, u;     ///< scratch
};

namespace detail {

template <class Executor>
struct VariantOn {
  template <class T>
  using Step = VariantStep<T, typename Executor::execution_space::memory_space>;
  template <class T>
  using FormH = std::function<void(const EngineOn<Executor, T>&, const Step<T>&)>;

  std::tuple<FormH<BFloat16>, FormH<Float16>, FormH<float>, FormH<double>> steps{};
  AnyFunction<Executor> function{};

  template <class T, class... Squares>
  void form_h(const EngineOn<Executor, T>& engine, int number, const Squares&... squares) const {
    using Square = typename Step<T>::template Symmetric<T>;
    const Arena::Scope scope(*engine.arena);
    std::get<FormH<T>>(steps)(engine, {number, Square(operand_in(squares))...});
  }
};

using DefaultHostExecutor = HostExecutor<Kokkos::DefaultHostExecutionSpace>;

struct VariantCode {
  VariantOn<ExecutorFor<Kokkos::DefaultExecutionSpace>> by_default;
  VariantOn<DefaultHostExecutor> on_host;
  std::function<MatrixWork(Index outputs, Index inputs)> work{};  // of a function
};

/// It counts each step's products, and refuses a step that leaves H unset or reads what is.
VariantParts rehearsed(std::string name, int steps, VariantCode code);

/// Returns action(code, engine), with the variant's code for that engine.
template <class Executor, class T, class Action>
auto with_code(const Variant& variant, EngineOn<Executor, T> engine, const Action& action) {
  const VariantCode& code = *parts_of(variant).code;
  engine.checks = true;
  if constexpr (std::is_same_v<Executor, ExecutorFor<Kokkos::DefaultExecutionSpace>>) {
    return action(code.by_default, engine);
  } else if constexpr (std::is_same_v<Executor, DefaultHostExecutor>) {
    return action(code.on_host, engine);
  } else {  // such as Serial beside OpenMP, for which the calling thread can stand in
    const auto [kind, precision] = engine.gemm;
    const bool is_ours = !traits_of(kind, DefaultHostExecutor::processor).has_own_threads;
    return action(
        code.on_host,
        EngineOn<DefaultHostExecutor, T>{
            engine, DefaultHostExecutor(), {is_ours ? kind : EngineKind::portable, precision}});
  }
}

}  // namespace detail

template <class FormH>
Variant::Variant(std::string name, int steps, const FormH& form_h)
    : Variant(detail::rehearsed(
          std::move(name), steps,
          {{{form_h, form_h, form_h, form_h}}, {{form_h, form_h, form_h, form_h}}})) {}

template <detail::HasFields Function>
Variant::Variant(const Function& function) : parts_{Function::name} {
  const auto own = std::make_shared<const Function>(function);
  const std::string owner = detail::concat("the variant ", detail::Quoted{Function::name});
  const detail::FunctionOf<std::shared_ptr<const Function>> call{own};
  parts_.code = std::make_shared<const detail::VariantCode>(detail::VariantCode{
      {{}, {owner, call}}, {{}, {owner, call}}, [own](Index outputs, Index inputs) -> MatrixWork {
        return own->work(outputs, inputs);
      }});
  if constexpr (requires { Function::takes_tolerance; })
    parts_.takes_tolerance = Function::takes_tolerance;
  parts_.settings = " with " + detail::spelled(function);
}

}  // namespace kmuon
