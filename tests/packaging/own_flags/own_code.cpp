// Uses what SOAP and NorMuon use, and so compiles the same templates. It is linked, and not called.
#include <kmuon/algebra.hpp>

void factorize(kmuon::Engine<>& engine, const Kokkos::View<float**>& a,
               const Kokkos::View<float**>& s, const Kokkos::View<float**>& values) {
  using namespace kmuon;
  engine.assign(symmetric(s), 0.9 * symmetric(s) + 0.1 * gram(general(a)));
  engine.assign(Eigenpairs(general(values), general(s)), eigenpairs(symmetric(s)));
  engine.assign(general(a), orthonormal_rows(general(a)));
  engine.assign(general(values), row_norms(general(a)));
}
