// Fits W so that W·X = Y, in a C++14 code that has Eigen, and neither Kokkos nor OpenMP.
#include <kmuon/kmuon.h>

#include <Eigen/Core>
#include <cstdio>
#include <cstdlib>

#if __cplusplus >= 201703L || defined(_OPENMP)
#error "kmuon::c has passed on a language standard or OpenMP"
#endif

namespace {

void check(kmuon_status status) {
  if (status == KMUON_OK) return;
  std::fprintf(stderr, "%s\n", kmuon_last_error());
  std::exit(1);
}

}  // namespace

int main() {
  const Eigen::MatrixXd x = Eigen::MatrixXd::Random(12, 64);
  const Eigen::MatrixXd y = Eigen::MatrixXd::Random(8, 12) * x;
  kmuon_optimizer* optimizer = nullptr;
  int hidden = 0;
  check(kmuon_initialize());
  check(kmuon_create(KMUON_HOST, &optimizer));
  check(kmuon_add_group(optimizer, "muon", &hidden));
  check(kmuon_set(optimizer, hidden, "weight_decay", 0));

  Eigen::MatrixXd w = Eigen::MatrixXd::Zero(8, 12), dw = w;
  kmuon_layout layout{};
  layout.rank = 2;
  layout.shape[0] = w.rows();
  layout.shape[1] = w.cols();
  layout.type = KMUON_FP64;
  layout.order = KMUON_COLUMN_MAJOR;
  check(kmuon_add(optimizer, hidden, "w", w.data(), dw.data(), &layout, nullptr));

  for (int step = 0; step < 300; ++step) {
    dw.noalias() = (w * x - y) * x.transpose();
    check(kmuon_set(optimizer, hidden, "lr", 0.1 * std::pow(0.98, step)));
    check(kmuon_step(optimizer, nullptr));
  }
  std::printf("relative error %.4f\n", (w * x - y).norm() / y.norm());
  kmuon_destroy(optimizer);
  check(kmuon_finalize());
}
