#include "plot.hpp"

#include <algorithm>
#include <cmath>

void plot(std::ostream& svg, const std::vector<Curve>& curves, const char* title,
          const char* axis) {
  constexpr double left = 70, right = 690, top = 40, bottom = 380;
  double lowest = 0.1, last = 0;
  for (const Curve& curve : curves) {
    for (const double error : curve.errors) lowest = std::min(lowest, error);
    last = std::max(last, curve.positions.back());
  }
  const double digit_value = std::pow(10, std::floor(std::log10(last / 4)));
  const double tick = std::ceil(last / 4 / digit_value) * digit_value;
  const int decades = static_cast<int>(std::ceil(-std::log10(lowest)));
  const auto x = [&](double position) { return left + (right - left) * position / (4 * tick); };
  const auto y = [&](double error) {
    return top - (bottom - top) * std::log10(std::min(1.0, error)) / decades;
  };
  const auto text = [&](double across, double down, const char* anchor, const auto& words,
                        const std::string& colour = "black") {
    svg << "<text x='" << across << "' y='" << down << "' text-anchor='" << anchor << "' fill='"
        << colour << "'>" << words << "</text>\n";
  };

  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='430' "
         "font-family='sans-serif' "
         "font-size='13'>\n<rect width='720' height='430' fill='white'/>\n";
  text(left, 22, "start", title);
  for (int decade = 0; decade <= decades; ++decade) {
    for (const double digit : {1, 2, 5}) {
      const double error = digit * std::pow(10, -decade);
      if (error > 1) continue;
      svg << "<path d='M" << left << ' ' << y(error) << 'H' << right << "' stroke='#ddd'/>\n";
      text(left - 8, y(error) + 4, "end", error);
    }
  }
  for (int quarter = 0; quarter <= 4; ++quarter)
    text(x(quarter * tick), bottom + 18, "middle", quarter * tick);
  text(x(2 * tick), bottom + 38, "middle", axis);

  double legend = top;
  for (const Curve& curve : curves) {
    svg << "<polyline fill='none' stroke='" << curve.colour
        << (curve.chosen ? "' stroke-width='2.5" : "' opacity='0.25") << "' points='";
    for (std::size_t i = 0; i < curve.errors.size(); ++i)
      svg << x(curve.positions[i]) << ',' << y(curve.errors[i]) << ' ';
    svg << "'/>\n";
    if (curve.chosen && !curve.label.empty())
      text(right - 8, legend += 20, "end", curve.label, curve.colour);
  }
  svg << "</svg>\n";
}
