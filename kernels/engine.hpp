// The engine that the host drives. A user's, a rule's, a variant's and a subset's are all this one.
#pragma once

#include <kmuon/algebra/checks.hpp>
#include <kmuon/algebra/collectives.hpp>
#include <kmuon/kernels/arena.hpp>
#include <kmuon/kernels/portable/block_cholesky.hpp>
#include <kmuon/kernels/portable/cholesky.hpp>
#include <kmuon/kernels/portable/eigensolver.hpp>
#include <kmuon/kernels/team_engine.hpp>
#include <kmuon/kernels/tensors/indices.hpp>
#include <kmuon/kernels/tensors/lower.hpp>

namespace kmuon {
namespace detail {

/// The scalar type of the matrices that a right side reads.
template <class Right>
struct ScalarOf {
  using type = void;
};
template <Algebraic Right>
struct ScalarOf<Right> {
  using type = typename ExpressionOf<Right>::value_type;
};
template <class A, Measure M>
struct ScalarOf<Reduction<A, M>> : ScalarOf<A> {};
template <class Right>
  requires requires(Right factorization) { factorization.of; }
struct ScalarOf<Right> : ScalarOf<decltype(Right::of)> {};

template <class Result, class Right>
struct MatricesOf : ScalarOf<Right> {};
template <AnyMatrix Result, Summand Right>
struct MatricesOf<Result, Right> : ScalarOf<Result> {};

/// The scalar type that an assignment of matrices of U multiplies in, on an engine for those of T.
template <class T, class U,
          class Part = std::conditional_t<std::is_same_v<Real<U>, double>, double, T>>
using ScalarIn = std::conditional_t<Complex<U>, Kokkos::complex<Real<Part>>, Part>;

/// All of an engine that does not depend on its executor or its scalar type.
struct EngineSettings {
  Arena* arena;
  BatchLayout layout{};          // of what `scratch` returns
  bool checks = true;            // extents and aliasing, before each assignment
  bool keeps_panels = false;     // of symmetric factors, which nothing else may then write to
  Collectives* ranks = nullptr;  // which all have every operand, and compute a band each
};

/// It owns nothing, and is cheap to copy. Beside matrices of T, it takes complex ones and doubles.
template <class Executor, class T>
struct EngineOn : EngineSettings {
  using execution_space = typename Executor::execution_space;
  using value_type = T;

  Executor executor;
  ChosenGemm<Executor, T> gemm;

  /// Queues result ← right. It refuses extents that disagree, and a result that would overwrite
  /// what is still to be read.
  template <class Result, class Right>
  void assign(const Result& result, const Right& right) const {
    check_assignable<Result, Right>();
    if constexpr (widens<Result, Right>) {
      in<double>(gemm.kind, Precision::fp64).assign(result, right);
    } else if constexpr (AssignableTo<Right, Result>) {
      const auto task = lower<For<Result, Right>>(result, right);
      if (checks) check(task);
      evaluate(task);
      if (checks) arena->join_blocks();
    }
  }

  /// The trace or norm of each matrix of a batch. It waits for the execution space.
  template <class A, Measure M>
  [[nodiscard]] std::vector<ValueOf<A, M>> values(const Reduction<A, M>& reduction) const {
    if constexpr (widens<void, Reduction<A, M>>) {
      return in<double>(gemm.kind, Precision::fp64).values(reduction);
    } else {
      return measured(reduction);
    }
  }

  /// That of one matrix.
  template <class A, Measure M>
  [[nodiscard]] ValueOf<A, M> value(const Reduction<A, M>& reduction) const {
    const auto all = values(reduction);
    require(all.size() == 1, "value() got a batch of ", all.size(), "; expected a single matrix");
    return all[0];
  }

  /// The value of a tensor expression without axes, as a double or a complex one.
  template <TensorValued A>
  [[nodiscard]] auto value(const A& a) const {
    using Number = decltype(exact_value_of<A>());
    const Arena::Scope scope(*arena);
    auto* const found = reinterpret_cast<Number*>(arena->take(sizeof(Number)));
    using Memory = typename execution_space::memory_space;
    assign(NamedTensor<Number, 0, Memory>{{}, {{found, scalar_type<Number>()}}}, a);
    Number number{};
    fetch(found, std::span(&number, 1));
    return number;
  }

  /// A batch like the function's matrices, until that returns. On an Engine of your own, it lasts
  /// as long as the engine. It holds nothing at first.
  [[nodiscard]] MatrixFor<EngineOn> scratch(Index rows, Index cols) const {
    require(rows >= 0 && cols >= 0, "scratch is ", rows, " x ", cols, "; expected sides from 0 on");
    return as_matrices<MatrixFor<EngineOn>>(arena->take(layout, scalar_type<T>(), rows, cols));
  }
  /// The same for a norm of each row, which is a float even where the matrices have 16 bits.
  [[nodiscard]] auto column(Index rows) const { return in_full_precision().scratch(rows, 1); }

  // The rest is for kmuon itself.

  template <class AnyMatrices>
  [[nodiscard]] AnyMatrices as_matrices(const BatchBuffer& buffer) const {
    using Scalar = typename AnyMatrices::value_type;
    return layout.interleaves ? AnyMatrices(buffer.interleaved<Scalar>(layout.count))
                              : buffer.as<AnyMatrices>(layout.count);
  }

  template <class U>
  [[nodiscard]] EngineOn<Executor, U> in(EngineKind kind, Precision precision) const {
    return {*this, executor, {kind, precision}};
  }
  /// The same back end in fp32, or in fp64 if it is in that.
  [[nodiscard]] EngineOn<Executor, Real<T>> in_full_precision() const {
    return in<Real<T>>(gemm.kind, sizeof(Real<T>) == 8 ? Precision::fp64 : Precision::fp32);
  }
  [[nodiscard]] EngineOn for_batch(Index count) const {
    EngineOn other = *this;
    other.layout = {count, layout.row_multiple};
    return other;
  }
  /// For the short side, whose matrices every rank of a subset has whole.
  [[nodiscard]] EngineOn among(Collectives* sharers) const {
    EngineOn other = *this;
    other.ranks = sharers;
    return other;
  }

  [[nodiscard]] TensorDevice tensor_device() const {
    return Compiler<Executor>::device(executor, arena, gemm.kind);
  }

  [[nodiscard]] bool rehearses() const { return arena->rehearsal != nullptr; }

  template <class Task>
  void for_each(Index count, const Task& task) const {
    if (!rehearses()) executor.for_each(count, task);
  }

  /// What a task has written.
  template <class Number>
  void fetch(const Number* numbers, std::span<Number> copies) const {
    if (!rehearses()) return executor.fetch(numbers, copies);
    arena->rehearsal->reads_values = true;
    std::ranges::fill(copies, converted<Number>(arena->rehearsal->value));
  }

  template <class Scalar>
  __attribute__((noinline)) void evaluate(const Assignment<Scalar>& assignment) const {
    const auto& [result, sum] = assignment;
    if (result.is_empty()) return;
    const ChosenGemm<Executor, Scalar> own{gemm.kind, gemm.precision};
    const Index bytes =
        sum.has_product() ? own.scratch_bytes(shape_of(assignment), executor.workers()) : 0;
    // Panels serve again only for whole symmetric matrices of one side, in one precision.
    const Index key = result.rows << 8 | static_cast<Index>(gemm.precision);
    GemmScratch& memory =
        arena->borrow_for_product(bytes, keeps_panels && result.symmetric ? key : 0);
    if (rehearses()) {
      arena->rehearsal->read(sum);
      arena->rehearsal->write(result.data);
    } else if (ranks == nullptr || !evaluate_by_bands(executor, own, assignment, *ranks, memory)) {
      own.evaluate(executor, assignment, memory);
    }
  }

 private:
  template <class Result, class Right>
  using For = EngineOn<Executor, ScalarIn<T, typename MatricesOf<Result, Right>::type>>;
  template <class Result, class Right>
  static constexpr bool widens =
      !std::is_same_v<Real<typename For<Result, Right>::value_type>, Real<T>>;

  template <class A, Measure M>
  [[nodiscard]] std::vector<ValueOf<A, M>> measured(const Reduction<A, M>& reduction) const {
    using Value = typename Reduction<A, M>::value_type;
    auto measurement = lower_to_number<For<void, Reduction<A, M>>>(reduction);
    const Index batch = measurement.values.batch = measurement.of.result.batch;
    measurement.values.batch_stride = Complex<Value> ? 2 : 1;
    if (checks) check(measurement);
    const Arena::Scope scope(*arena);
    std::byte* const found = arena->take(batch * Index{sizeof(Value)});
    measurement.values.data = reinterpret_cast<Real<T>*>(found);
    evaluate(measurement);
    std::vector<Value> numbers(batch);
    fetch(reinterpret_cast<const Value*>(found), std::span(numbers));
    return {numbers.begin(), numbers.end()};
  }

  template <class Scalar>
  void evaluate(Measurement<Scalar> measurement) const {
    const Arena::Scope scope(*arena);
    Assignment<Scalar>& of = measurement.of;
    if (of.sum.has_product() && measurement.measure != Measure::trace) {
      // A norm needs all of a product, for which a plain loop is too slow.
      const auto whole = for_batch(of.result.batch).template in<Scalar>(gemm.kind, gemm.precision);
      const Operand<Scalar> formed = operand_in(whole.scratch(of.result.rows, of.result.cols));
      evaluate(Assignment<Scalar>{formed, of.sum});
      of.sum = {{}, {{1, formed.as_const()}}, 1};
    }
    if (rehearses()) arena->rehearsal->read(of.sum);
    measure(*this, measurement);
  }

  void evaluate(const RowSort<T>& task) const { sort_rows(factoring(task.rows), task); }
  void evaluate(const Orthonormalization<T>& task) const {
    orthonormalize(factoring(task.rows), task);
  }
  void evaluate(const Diagonalization<T>& task) const {
    diagonalize(factoring(task.vectors), task);
  }
  void evaluate(const CholeskySolution<T>& task) const {
    BlockCholesky(factoring(task.result)).run(task);
  }
  void evaluate(const CholeskyInversion<T>& task) const {
    factoring(task.inverse).for_each(task.inverse.batch, InvertCholesky<T>{task});
  }

  template <class Out, class Right>
  void evaluate(const TensorAssignment<Out, Right>& assignment) const {
    if (assignment.result.size() == 0) return;
    overwrite(assignment.result.data);
    if constexpr (has_reduction<Right>) {
      TensorDevice device = tensor_device();
      if constexpr (ReductionTypes<T, TensorAssignment<Out, Right>>::has_steps)
        device.builtins = builtin_kernels<Executor>();
      with_task<Compiler<Executor>, T>(assignment, gemm.precision,
                                       [&](const TensorTarget& target, const TensorSum& sum) {
                                         evaluate_sum(device, target, sum);
                                       });
    } else if (!rehearses()) {
      check_gathers(tensor_device(), {assignment.right.tensors, Right::formula_type::tensors});
      map_tensors(executor, assignment.outer_kernel(), assignment.outer());
    }
  }

  /// For a write that no GEMM sees, and that so ends its pack cache.
  void overwrite(const void* result) const {
    arena->borrow(0);
    if (rehearses()) arena->rehearsal->write(result);
  }

  [[nodiscard]] auto factoring(const Operand<T>& result) const {
    overwrite(result.data);
    auto engine = in_full_precision().for_batch(result.batch).among(nullptr);
    engine.checks = engine.keeps_panels = false;
    return engine;
  }
};

/// For a batch of one, and with every check.
template <class T, class Executor>
EngineOn<Executor, T> make_engine(const Executor& executor, EngineKind kind, Precision precision,
                                  Arena& arena) {
  const BatchLayout layout{1, traits_of(kind, Executor::processor).row_multiple};
  return {{&arena, layout}, executor, {kind, precision}};
}

/// What an Engine owns. It stays where it is when the Engine moves.
template <class ExecSpace>
struct EngineMemory {
  ExecSpace exec;
  Arena arena = Arena::in<ExecSpace>();
};

}  // namespace detail

/// Evaluates assignments with all threads of an execution space, in that space's order. Its
/// matrices hold Storage<P>, complex numbers or doubles. It keeps its scratch memory, so an
/// assignment allocates nothing the second time.
template <class ExecSpace = Kokkos::DefaultExecutionSpace, Precision P = Precision::fp32>
class Engine : public detail::EngineOn<detail::ExecutorFor<ExecSpace>, Storage<P>> {
  static_assert(P != Precision::fast,
                "kmuon: `fast` depends on a matrix's shape, so only a plan can resolve it.");

 public:
  /// It refuses a `kind` that cannot run here in P.
  explicit Engine(const ExecSpace& exec = {}, EngineKind kind = EngineKind::automatic)
      : Engine(std::unique_ptr<Memory>(new Memory{exec}),
               detail::choose_engine(kind, P, detail::processor_of<ExecSpace>)) {}

  [[nodiscard]] EngineKind kind() const { return this->gemm.kind; }

 private:
  using Executor = detail::ExecutorFor<ExecSpace>;
  using Memory = detail::EngineMemory<ExecSpace>;

  Engine(std::unique_ptr<Memory> memory, EngineKind kind)
      : detail::EngineOn<Executor, Storage<P>>(
            detail::make_engine<Storage<P>>(Executor(memory->exec), kind, P, memory->arena)),
        memory_(std::move(memory)) {}

  std::unique_ptr<Memory> memory_;
};

}  // namespace kmuon
