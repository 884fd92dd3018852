#pragma once

#include <ostream>
#include <string>
#include <vector>

struct Curve {
  std::string label;
  std::string colour;
  std::vector<double> positions, errors;
  bool chosen = false;
};

/// An SVG of errors on a logarithmic scale. Chosen curves are bold, and labelled if they have one.
void plot(std::ostream& svg, const std::vector<Curve>& curves, const char* title, const char* axis);
