// The engines that users hold.
#pragma once

#include <kmuon/algebra/checks.hpp>
#include <kmuon/kernels/tensors.hpp>

namespace kmuon {
namespace detail {

/// Checks extents and aliasing before each assignment. Beside matrices of T, it takes complex ones.
/// Only if its scratch `Grows` does it take reductions of named tensors, and use that for the norm
/// of a product.
template <class Executor, class T, bool Grows>
class CheckedEngine {
 public:
  using execution_space = typename Executor::execution_space;
  using value_type = T;

  CheckedEngine(const Executor& executor, const ChosenGemm<Executor, T>& gemm, Reserve reserve)
      : executor_(executor), gemm_(gemm), reserve_(std::move(reserve)) {}

  template <class Result, AssignableTo<Result> Right>
  void assign(const Result& result, const Right& right) const {
    auto task = lower<Bound<typename ScalarIn<Result, Right>::type>>(result, right);
    check(task);
    evaluate(task);
  }

  template <class A, Measure M>
  [[nodiscard]] std::vector<ValueOf<A, M>> values(const Reduction<A, M>& reduction) const {
    using Scalar = typename Reduction<A, M>::Scalar;
    using Value = typename Reduction<A, M>::value_type;
    auto measurement = lower_to_number<Bound<Scalar>>(reduction);
    const Index batch = measurement.values.batch = measurement.of.result.batch;
    measurement.values.batch_stride = Complex<Value> ? 2 : 1;
    check(measurement);
    std::byte* const scratch = form_product(measurement, batch * Index{sizeof(Value)});
    measurement.values.data = reinterpret_cast<Real<Scalar>*>(scratch);
    bound<Scalar>(scratch).evaluate(measurement);
    std::vector<Value> numbers(batch);
    executor_.fetch(reinterpret_cast<const Value*>(scratch), std::span(numbers));
    return {numbers.begin(), numbers.end()};
  }

  template <class A, Measure M>
  [[nodiscard]] ValueOf<A, M> value(const Reduction<A, M>& reduction) const {
    const auto all = values(reduction);
    require(all.size() == 1, "value() got a batch of ", all.size(), "; expected a single matrix");
    return all[0];
  }

 private:
  template <class Result, class Right>
  struct ScalarIn {
    using type = T;
  };
  template <AnyMatrix Result, Summand Right>
  struct ScalarIn<Result, Right> {
    using type = typename Result::value_type;
  };
  template <class Result, class A, Measure M>
  struct ScalarIn<Result, Reduction<A, M>> {
    using type = typename Reduction<A, M>::Scalar;
  };

  template <class Scalar>
  using Bound =
      ChosenEngine<Executor, std::conditional_t<Complex<Scalar>, Kokkos::complex<Real<T>>, T>>;

  template <class Scalar>
  [[nodiscard]] Bound<Scalar> bound(std::byte* scratch) const {
    return {executor_, {gemm_.kind, gemm_.precision}, {scratch}};
  }

  template <class Scalar>
  [[nodiscard]] Index scratch_bytes(const Assignment<Scalar>& assignment) const {
    const auto& [result, sum] = assignment;
    return bound<Scalar>(nullptr).gemm.scratch_bytes(
        {result.batch, result.rows, result.cols, sum.product.left.cols, true}, executor_.workers());
  }

  template <class Scalar>
  void evaluate(const Assignment<Scalar>& assignment) const {
    bound<Scalar>(assignment.sum.has_product() ? reserve_(scratch_bytes(assignment)) : nullptr)
        .evaluate(assignment);
  }

  void evaluate(const Orthonormalization<T>& task) const { factoring(task.rows).evaluate(task); }
  void evaluate(const RowSort<T>& task) const { bound<T>(nullptr).evaluate(task); }
  void evaluate(const Diagonalization<T>& task) const { factoring(task.vectors).evaluate(task); }

  [[nodiscard]] auto factoring(const Operand<T>& a) const {
    auto engine = in_full_precision(bound<T>(nullptr));
    engine.scratch.data =
        reserve_(factorization_bytes(engine.gemm, a.batch, a.rows, a.cols, executor_.workers()));
    return engine;
  }

  template <class Scalar>
  void evaluate(Measurement<Scalar>& measurement) const {
    bound<Scalar>(form_product(measurement, 0)).evaluate(measurement);
  }

  template <class Out, class Right>
  void evaluate(const TensorAssignment<Out, Right>& assignment) const {
    if (assignment.result.size() == 0) return;
    if constexpr (!has_reduction<Right> || !Grows) {
      bound<T>(nullptr).evaluate(assignment);
    } else if constexpr (Right::reduction_type::is_contraction) {
      contract(executor_, gemm_, assignment, reserve_);
    } else {
      reduce(executor_, assignment, reserve_);
    }
  }

  /// A norm needs all of a product, for which a plain loop is too slow. So this assigns the
  /// expression to the scratch, and has that matrix measured. It returns the scratch, whose first
  /// bytes are free.
  template <class Scalar>
  std::byte* form_product(Measurement<Scalar>& measurement, Index free_bytes) const {
    Assignment<Scalar> forming = measurement.of;
    if (!Grows || !forming.sum.has_product() || measurement.measure == Measure::trace)
      return reserve_(free_bytes);
    const auto [data, batch, rows, cols, b, i, j, symmetric, conjugated] = forming.result;
    const Index used = greater(scratch_bytes(forming), round_up(free_bytes, cache_line));
    std::byte* const scratch = reserve_(used + batch * rows * cols * Index{sizeof(Scalar)});
    forming.result = {
        reinterpret_cast<Scalar*>(scratch + used), batch, rows, cols, rows * cols, cols, 1};
    bound<Scalar>(scratch).evaluate(forming);
    measurement.of.sum = {{}, {{1, forming.result.as_const()}}, 1};
    return scratch;
  }

  Executor executor_;
  ChosenGemm<Executor, T> gemm_;
  Reserve reserve_;
};

}  // namespace detail

/// Evaluates assignments with all threads of an execution space, in that space's order.
/// It checks extents and aliasing, and owns scratch memory that grows to its largest assignment.
template <class ExecSpace = Kokkos::DefaultExecutionSpace, Precision P = Precision::fp32>
class Engine {
  static_assert(P != Precision::fast,
                "kmuon: `fast` depends on a matrix's shape, so only a plan can resolve it.");

 public:
  using execution_space = ExecSpace;
  using value_type = Storage<P>;

  explicit Engine(const ExecSpace& exec = {}, EngineKind kind = EngineKind::automatic)
      : exec_(exec), kind_(detail::choose_engine(kind, P, detail::processor_of<ExecSpace>)) {}

  template <class Result, detail::AssignableTo<Result> Right>
  void assign(const Result& result, const Right& right) {
    checked().assign(result, right);
  }

  /// The trace or norm of one matrix. It waits for the execution space.
  template <class A, detail::Measure M>
  [[nodiscard]] detail::ValueOf<A, M> value(const Reduction<A, M>& reduction) {
    return checked().value(reduction);
  }

  /// Those of each matrix of a batch, for one wait.
  template <class A, detail::Measure M>
  [[nodiscard]] std::vector<detail::ValueOf<A, M>> values(const Reduction<A, M>& reduction) {
    return checked().values(reduction);
  }

  /// The value of a tensor expression without axes, as a double or a complex one.
  template <detail::TensorValued A>
  [[nodiscard]] auto value(const A& a) {
    using Number = decltype(detail::exact_value_of<A>());
    using Memory = typename ExecSpace::memory_space;
    if (number_.size() == 0) number_ = {"kmuon::engine::number", detail::cache_line};
    auto* const number = reinterpret_cast<Number*>(number_.data());
    assign(detail::NamedTensor<Number, 0, Memory>{{}, {{number, detail::scalar_type<Number>()}}},
           a);
    return detail::ExecutorFor<ExecSpace>(exec_).fetch(number);
  }

  [[nodiscard]] EngineKind kind() const { return kind_; }

 private:
  auto checked() {
    using Executor = detail::ExecutorFor<ExecSpace>;
    const auto reserve = [this](Index bytes) {
      if (bytes > scratch_.size()) scratch_ = {"kmuon::engine::scratch", bytes};
      return scratch_.data();
    };
    return detail::CheckedEngine<Executor, value_type, true>(Executor(exec_), {kind_, P}, reserve);
  }

  ExecSpace exec_;
  EngineKind kind_;
  detail::Buffer<ExecSpace> scratch_, number_;
};

/// The portable engine inside one team of a user's TeamPolicy. All threads of the team make the
/// same calls. It checks nothing at run time.
template <class Member, class Scalar = float>
class TeamEngine {
 public:
  using execution_space = typename Member::execution_space;
  using value_type = Scalar;

  /// The level-0 scratch per team that the policy must provide.
  static constexpr std::size_t scratch_bytes =
      sizeof(detail::portable::TeamScratch<Scalar>) + detail::scratch_alignment;

  KOKKOS_FUNCTION explicit TeamEngine(const Member& member)
      : engine_{{{member, scratch_bytes - detail::scratch_alignment}}} {}

  template <class Result, detail::AssignableTo<Result> Right>
  KOKKOS_FUNCTION void assign(const Result& result, const Right& right) const {
    engine_.assign(result, right);
  }

 private:
  detail::portable::InTeam<detail::Team<Member>, Scalar> engine_;
};

}  // namespace kmuon
