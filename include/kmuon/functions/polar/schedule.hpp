#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

namespace kmuon {

/// One Newton–Schulz step maps each singular value x to ax + bx³ + cx⁵.
struct Coefficients {
  double a = 1;
  double b = 0;
  double c = 0;

  bool operator==(const Coefficients&) const = default;
};

/// Of an iteration, and of a schedule's entries.
inline constexpr int max_steps = 99;

namespace detail {
inline constexpr Coefficients quintic_step{1.875, -1.25, 0.375};
}

/// The coefficients of each step. Past its end a schedule repeats its last entry. A call refuses
/// one that takes a value in [0, 1] above 4 or below −0.1, as a lost sign does.
class Schedule {
 public:
  /// Leaves the choice open: `jordan`, but `polar-express` with a tolerance and `aol` with AOL
  /// scaling.
  Schedule();
  Schedule(std::initializer_list<Coefficients> entries) : Schedule(std::vector(entries)) {}
  explicit Schedule(std::vector<Coefficients> entries);

  /// With its own safety factor, unless one is given.
  static Schedule named(std::string_view name, std::optional<double> safety = {});
  static std::vector<std::string_view> names();
  /// Each step brings [lower, 1] as close to 1 as it can. `lower` is in [1e-15, 1).
  static Schedule generate(int steps, double lower);

  /// Each step first divides by `factor`, in [1, 2], so that rounding cannot push a singular value
  /// out of its range. Closing `quintic` steps do not, or the limit would not be 1.
  [[nodiscard]] Schedule with_safety(double factor) const;

  [[nodiscard]] Coefficients operator[](int step) const;
  /// For a list of one's own: the number of entries, or five if there is only one.
  [[nodiscard]] int default_steps() const { return default_steps_; }
  [[nodiscard]] const std::vector<Coefficients>& entries() const { return entries_; }
  [[nodiscard]] bool is_open() const { return open_; }

  bool operator==(const Schedule&) const = default;

 private:
  Schedule(std::vector<Coefficients> entries, int default_steps);

  std::vector<Coefficients> entries_;
  int default_steps_ = 5;
  bool open_ = false;
};

namespace detail {

/// Refuses steps that take some singular value in [0, 1] far from it, as a lost sign does.
void require_bounded(const Schedule& schedule, int steps);

}  // namespace detail
}  // namespace kmuon
