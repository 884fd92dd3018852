// The matrices that the sweep orthogonalizes, and their SVDs, in fp64 on the host.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <kmuon/core/shape.hpp>

namespace kmuon::bench {

struct HostMatrix {
  Index rows = 0;
  Index cols = 0;
  std::vector<double> values = std::vector<double>(rows * cols);  // by rows
};

/// The largest first; all NaN for a matrix that is not finite.
std::vector<double> singular_values(HostMatrix a);
/// U·Vᵀ, without the directions of a null space.
HostMatrix polar_factor(const HostMatrix& a);
/// U·Σ^power·Uᵀ, on the short side
HostMatrix symmetric_power(const HostMatrix& a, double power);
/// ‖a − b‖ / ‖b‖
double distance(const HostMatrix& a, const HostMatrix& b);

struct Input {
  std::string name;
  Index rows;
  Index cols;
  std::vector<std::function<HostMatrix()>> steps;  // one, or a run's consecutive momenta
};

std::vector<std::string> spectrum_names();
/// The same on every machine, up to rounding.
Input synthetic_input(const std::string& spectrum, Index rows, Index cols);
/// Each floating tensor of two or more axes, as [first axis, all others], named TITLE:NAME.
std::vector<Input> inputs_in(const std::string& path, const std::string& title);
/// The same, where the files are one step after another of the same tensors.
std::vector<Input> consecutive_inputs(const std::vector<std::string>& paths);

}  // namespace kmuon::bench
