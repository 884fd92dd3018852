// The functors are compiled with a user's flags. This program has -ffast-math.
#include <cstdio>

#include <kmuon/algebra/functions.hpp>

template <class R>
double worst_error() {
  using namespace kmuon::axes;
  double worst = 0;
  for (int i = 1; i < 1000; ++i) {
    const R x = static_cast<R>(i) / 100;
    for (const double error :
         {Exp{}(-x) / std::exp(-double{x}) - 1, Log{}(x)-std::log(double{x}),
          Tanh{}(x)-std::tanh(double{x}), Sin{}(x)-std::sin(double{x}),
          Cos{}(x)-std::cos(double{x}), Softplus{}(-x) - std::log1p(std::exp(-double{x}))})
      worst = std::fmax(worst, std::fabs(error));
  }
  return worst;
}

int main() {
  const double narrow = worst_error<float>(), wide = worst_error<double>();
  std::printf("errors of %g and %g\n", narrow, wide);
  return narrow < 2e-6 && wide < 1e-14 ? 0 : 1;
}
