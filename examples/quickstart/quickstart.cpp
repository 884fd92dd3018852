// Fits W so that W·X = Y: a tape computes the gradient, and Muon takes the steps.
#include <Kokkos_Random.hpp>
#include <cstdio>

#include <kmuon/kmuon.hpp>

int main(int argc, char** argv) {
  const Kokkos::ScopeGuard kokkos(argc, argv);
  const Kokkos::DefaultExecutionSpace exec;
  using View = Kokkos::View<float**>;
  const View w("w", 64, 128), dw("dw", 64, 128), x("x", 128, 96), y("y", 64, 96),
      scratch("scratch", 64, 96);
  const Kokkos::View<float> loss("loss");
  const Kokkos::Random_XorShift64_Pool<> random(1);
  Kokkos::fill_random(x, random, -1.0F, 1.0F);
  Kokkos::fill_random(y, random, -1.0F, 1.0F);

  using namespace kmuon::axes;
  const auto miss = tensor<"ob">(scratch);
  kmuon::Engine engine(exec);
  kmuon::Tape tape(engine);
  kmuon::Optimizer optimizer(exec);
  const auto hidden = optimizer.add_group(kmuon::Muon{.lr = 0.1, .weight_decay = 0});
  optimizer.add(hidden, "w", w, dw);

  while (optimizer.steps() < 500) {
    tape.assign(miss, sum<"i">(tensor<"oi">(w) * tensor<"ib">(x)) - tensor<"ob">(y));
    tape.assign(tensor<"">(loss), sum<"ob">(miss * miss) / 2);
    tape.gradient(loss, {{w, dw}});
    const kmuon::StepReport report = optimizer.step();
    optimizer.settings(hidden).lr *= 0.99;
    if (report.step % 100 == 0) std::printf("gradient norm %.3f\n", report.gradient_norm);
  }

  const kmuon::Choice choice = kmuon::orthogonalize(exec, w, w);  // Newton–Schulz on its own
  std::printf("orthogonalized with %s\n", choice.details.c_str());
}
