// What a matrix function is: work(outputs, inputs) says what it needs, and function(engine, m)
// computes it. A rule and a variant both have those two members.
#pragma once

#include <functional>
#include <tuple>

#include <kmuon/functions/placement.hpp>
#include <kmuon/functions/polar/options.hpp>
#include <kmuon/kernels/engine.hpp>

namespace kmuon {

/// Those of a matrix.
struct Extents {
  Index rows = 0;
  Index cols = 0;

  bool operator==(const Extents&) const = default;
};

/// State that each matrix has in a shape of its own. It starts as zeros.
struct MatrixState {
  std::string name{};
  Extents extents{};
  bool replicated = false;  ///< on every rank; else only on the one that computes the function

  bool operator==(const MatrixState&) const = default;
};

/// What a rule or a variant needs for each whole matrix. Here and in the function, the two parts of
/// a complex number are two neighbouring inputs. Newton–Schulz before it is complex.
struct MatrixWork {
  std::optional<NewtonSchulz> polar{};  ///< Newton–Schulz, which comes first
  bool function = true;                 ///< whether the `function` is called, if there is one
  std::vector<MatrixState> state{};
  std::vector<Extents> scratch{};  ///< which the plan allocates
  std::optional<double> flops{};   ///< the function's, for the planner; by default, one product's
  bool slices = false;             ///< the function also works on a slice of the long side
  /// It calls engine.value, and so gets one matrix at a time. engine.values does not need this.
  bool reads_values = false;
  EngineKind engine = EngineKind::automatic;  ///< the function's, unless `polar` names its own
  bool reads_weight = false;  ///< on shards, this doubles the traffic on the way to the function
  /// Clocks at which the plan calls the function, to allocate its scratch before a step. The engine
  /// then computes nothing, and each value is a NaN.
  std::vector<Index> rehearse_at{};

  bool operator==(const MatrixWork&) const = default;
};

/// The `m` of a function. Each matrix is a batch, of floats or of doubles.
template <AnyMatrix General>
struct RuleMatrices {
  General x;       ///< outputs × inputs: what the prologue, or Newton–Schulz after it, has made
  General y;       ///< scratch of the same shape
  General weight;  ///< a copy of the weight or its master, if the work `reads_weight`
  std::vector<General> state, scratch;  ///< as the MatrixWork lists them
  Index clock;                          ///< the parameter's steps, this one included
  Index outputs, inputs;                ///< of the whole matrix
  Index first_output, first_input;      ///< where a slice starts
  Placement placement;
  std::span<const Index> numbers;   ///< of each matrix in its tensor's stack
  std::optional<double> tolerance;  ///< of the options, for a variant that `takes_tolerance`

  /// A variant may tell what a matrix has come to. That goes into a Choice, and so into the sweep.
  void report(int steps, double flops) const { *told = {.steps = steps, .flops = flops}; }

  // The rest is for kmuon itself.

  detail::Taken* told;
};

namespace detail {

template <class Executor, class T>
using MatricesOn = RuleMatrices<MatrixFor<EngineOn<Executor, T>>>;

/// Refuses extents that no matrix can have.
inline void require_valid_extents(const MatrixWork& work) {
  for (const auto [rows, cols] : work.scratch) std::ignore = Shape{rows, cols};
  for (const MatrixState& own : work.state) std::ignore = Shape{own.extents.rows, own.extents.cols};
}

/// A `function`, compiled for floats and for doubles.
template <class Executor>
class AnyFunction {
 public:
  AnyFunction() {}  // GCC 12 crashes on `= default`
  /// Errors say that it belongs to `owner`.
  template <class Function>
  AnyFunction(std::string owner, const Function& function)
      : owner_(std::move(owner)), code_(function, function) {}

  template <class T>
  MatrixFor<EngineOn<Executor, T>> operator()(const EngineOn<Executor, T>& engine,
                                              const MatricesOn<Executor, T>& m) const {
    const auto call = [&] {
      const auto result = std::get<Code<T>>(code_)(engine, m);
      const Tensor returned = operand_in(result).tensor();
      require(returned == operand_in(m.x).tensor() || returned == operand_in(m.y).tensor(),
              "it returned neither x nor y");
      return result;
    };
    return concerning<Error>(call, "the function of ", owner_);
  }

 private:
  template <class T>
  using Code = std::function<MatrixFor<EngineOn<Executor, T>>(const EngineOn<Executor, T>&,
                                                              const MatricesOn<Executor, T>&)>;

  std::string owner_;
  std::tuple<Code<float>, Code<double>> code_;
};

/// Calls the member `function` of what a pointer points to.
template <class Pointer>
struct FunctionOf {
  Pointer owner;

  auto operator()(const auto& engine, const auto& m) const { return owner->function(engine, m); }
};

}  // namespace detail
}  // namespace kmuon
