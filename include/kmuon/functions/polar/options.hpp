// What a user may ask of Newton–Schulz, and what that comes to for one matrix.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <kmuon/functions/polar/schedule.hpp>
#include <kmuon/functions/polar/variant.hpp>
#include <kmuon/kernels/catalog.hpp>

namespace kmuon {

/// `automatic` is `gram`, but `standard` where l ≤ 1.125s, as Gram saves nothing there.
enum class Algorithm : std::uint8_t { automatic, standard, gram };

constexpr detail::Spellings<3> spellings(Algorithm) {
  return {"algorithm", {"auto", "standard", "gram"}};
}

/// What brings the singular values to at most 1 before the first step.
enum class Scaling : std::uint8_t {
  frobenius,  ///< one factor for the matrix
  /// Row i of the short side times (Σⱼ|Rᵢⱼ|)^−½. It saves a step, but the limit is not the polar
  /// factor.
  aol,
};

constexpr detail::Spellings<2> spellings(Scaling) { return {"scaling", {"frobenius", "aol"}}; }

/// Whether a matrix's largest singular values are treated apart, which saves steps on the others.
enum class Deflation : std::uint8_t {
  /// Under `fast` with five `jordan` steps on real matrices, from a short side of 256 on a CPU, and
  /// of 2048 on a GPU. Naming `runs` or the standard algorithm turns it off. A GPU also does
  /// without it in a Plan, in orthogonalize on one rank, and where ranks share a matrix. Nor does
  /// it deflate a shape of which a rank has too few: under 8 of 2048 × 7168, or 47 of 2048 × 2048.
  /// A capturable step never does.
  automatic,
  off,
  /// With any schedule, precision and engine, from a short side of 32 on. It is refused with a
  /// tolerance, a variant, AOL scaling or complex matrices. `runs` serve the matrices that it does
  /// not suit.
  on,
};

constexpr detail::Spellings<3> spellings(Deflation) { return {"deflation", {"auto", "off", "on"}}; }

/// The options of the iteration.
struct NewtonSchulz {
  Schedule schedule{};
  std::optional<int> steps{};  ///< 0 to 99; by default, the schedule's own count
  double eps = 1e-7;           ///< the input is divided by max(its Frobenius norm, eps); may be 0
  Precision precision = Precision::fast;
  Algorithm algorithm = Algorithm::automatic;
  std::vector<int> runs{};  ///< steps per Gram matrix, adding up to `steps`; empty for the default
  EngineKind engine = EngineKind::automatic;
  /// Each matrix stops once ‖XXᵀ − I‖ / √s is below it. The defaults become `polar-express`, the
  /// standard algorithm and 99 steps. `fast` becomes fp32 below 0.005, and fp64 below 1e-5.
  std::optional<double> tolerance{};
  Scaling scaling = Scaling::frobenius;
  std::optional<Variant> variant{};  ///< in place of a schedule
  Deflation deflation = Deflation::automatic;
  /// Singular values up to rcond·σmax become 0, and the others 1. It is below 1, and at least 1e-6
  /// in fp32 or 1e-14 in fp64. The tolerance is then 1e-6 by default, and `fast` is also fp64 where
  /// tolerance·rcond is below 1e-6. `eps` has no effect. Too few steps are refused, and so are a
  /// schedule, a variant, runs, the Gram algorithm, AOL scaling and deflation.
  std::optional<double> rcond{};

  bool operator==(const NewtonSchulz&) const = default;

  static void fields(auto& self, const auto& visit) {
    visit("schedule", self.schedule);
    visit("steps", self.steps);
    visit("eps", self.eps);
    visit("precision", self.precision);
    visit("algorithm", self.algorithm);
    visit("runs", self.runs);
    visit("engine", self.engine);
    visit("tolerance", self.tolerance);
    visit("scaling", self.scaling);
    visit("variant", self.variant);
    visit("deflation", self.deflation);
    visit("rcond", self.rcond);
  }
};

/// Options with nothing left open. They depend on the shape and the hardware alone. What was
/// *taken* also tells what a call came to. A deflated one keeps its `steps`, as one run.
struct Choice {
  EngineKind engine = EngineKind::portable;
  Precision precision = Precision::fp32;
  Algorithm algorithm = Algorithm::standard;
  int steps = 0;
  std::vector<int> runs{};
  std::string details{};     ///< the engine's instruction set or library
  int step_products = 0;     ///< those that form the steps' own polynomials, such as R²
  bool may_deflate = false;  ///< if a matrix's values allow it
  int deflated_pairs = 0;    ///< of what was taken: singular values that were treated apart
  int saved_steps = 0;       ///< of what was taken: those of `steps` that deflation did without
  /// Of what was taken with `rcond`: one for each block of each matrix; −1 if it did not converge.
  std::vector<int> ranks{};
  double reported_flops = 0;  ///< of what was taken: for one matrix, if a variant's function tells
};

namespace detail {

/// What the iteration came to. Of several matrices, the most that one took.
struct Taken {
  int steps = 0;
  int runs = 0;
  int pairs = 0;
  int rank = -1;     // of one matrix, under rcond
  double flops = 0;  // if a variant's function tells

  void include(Taken other) {
    *this = {greater(steps, other.steps), greater(runs, other.runs), greater(pairs, other.pairs),
             -1, greater(flops, other.flops)};
  }
};

/// The options, but a GPU deflates only if they say `on`.
inline NewtonSchulz unasked_deflation_off(NewtonSchulz options, Processor processor) {
  if (traits_of(processor).queues_work && options.deflation == Deflation::automatic)
    options.deflation = Deflation::off;
  return options;
}

/// Whether a variant's function stands in for all of the iteration.
inline bool is_function(const NewtonSchulz& options) {
  return options.variant && parts_of(*options.variant).is_function();
}

inline std::optional<double> tolerance_of(const NewtonSchulz& options) {
  return options.rcond ? options.tolerance.value_or(1e-6) : options.tolerance;
}

/// Whether the host looks at each matrix's values, which then iterates alone and unpadded.
inline bool reads_values(const NewtonSchulz& options) {
  return tolerance_of(options) || (options.variant && parts_of(*options.variant).reads_values);
}

const Schedule& schedule_of(const NewtonSchulz& options);
/// The longest runs that stay accurate.
std::vector<int> default_runs(const NewtonSchulz& options, int steps, Precision precision);
/// Whether some runs stay accurate in int16 or fp16, so that `fast` may take it.
bool keeps_promise(const NewtonSchulz& options, int steps, Precision narrow);

void validate(const NewtonSchulz& options, Processor processor);
Choice choose(const NewtonSchulz& options, Index rows, Index columns, Processor processor,
              bool complex = false);
/// What is left of a choice after a tolerance has stopped it, or deflation has shortened it.
Choice as_taken(Taken taken, Choice choice, const NewtonSchulz& options);
/// What it comes to on momenta from real training.
Choice as_likely(const Choice& choice);
/// The useful arithmetic for one matrix: a symmetric product counts one triangle.
double flops(const Choice& choice, Index rows, Index columns);

}  // namespace detail
}  // namespace kmuon
