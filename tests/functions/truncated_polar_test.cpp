// The polar factor over the singular values above rcond·σmax, against an SVD.
#include "on_gpu.hpp"
#include "support/ranks.hpp"

namespace kmuon::test {
namespace {

struct Graded {
  Dense matrix, polar;
  int rank = 0;

  Graded(Index rows, Index cols, double rcond, const std::function<double(Index)>& sigma,
         unsigned seed = 1) {
    const Svd basis(noise(rows, cols, seed));
    matrix = basis.with(sigma);
    polar = basis.with([&](Index k) { return sigma(k) > rcond * sigma(0) ? 1 : 0; });
    rank = static_cast<int>(std::lround(std::pow(norm(polar), 2)));
  }
};

/// So many singular values are spread from 1 to 0.01, and the others are 0.
Graded of_rank(Index rows, Index cols, int rank, unsigned seed = 1) {
  const auto sigma = [=](Index k) { return k < rank ? std::pow(0.01, 1.0 * k / rank) : 0; };
  return {rows, cols, 1e-4, sigma, seed};
}

TEST_SUITE_BEGIN("functions");

TEST_CASE("rcond leaves a float matrix's rounding noise at 0, and reports the rank") {
  for (const auto& [rows, cols] : std::vector<Extents>{{30, 70}, {70, 30}, {130, 130}}) {
    for (const int rank : {1, 7, 30}) {
      const Graded graded = of_rank(rows, cols, rank);
      for (const Precision precision : {Precision::fast, Precision::fp32}) {
        const auto x = view_of<float, Left>(1e10 * graded.matrix);
        const double tolerance = precision == Precision::fp32 ? 1e-4 : 1e-6;
        const NewtonSchulz options{.precision = precision, .tolerance = tolerance, .rcond = 1e-4};
        CHECK(orthogonalize(Exec{}, x, x, options).ranks == std::vector{rank});
        CHECK(error(dense(x), graded.polar) < 100 * tolerance);
      }
    }
  }
}

TEST_CASE("the polar factor of an outer product is that of its unit vectors") {
  const Dense v{3, 1, {1, 2, 3}};
  const auto x = view_of(v * transpose(v));
  CHECK(orthogonalize(Exec{}, x, x, {.tolerance = 1e-6, .rcond = 1e-4}).ranks == std::vector{1});
  CHECK(error(dense(x), 1.0 / 14 * (v * transpose(v))) < 1e-6);
}

TEST_CASE("a singular value at the threshold is dropped, and one 0.2% above it is kept") {
  for (const double rcond : {0.5, 1e-2, 1e-5, 1e-9}) {
    for (const int largest : {1, 35}) {  // many of them make σmax hardest to bound
      const Graded graded(40, 55, rcond, [=](Index k) {
        return k < largest ? 1 : rcond * std::array{1.002, 1.0, 0.999}[k % 3];
      });
      const NewtonSchulz options{.rcond = rcond};
      const auto x = view_of<double>(graded.matrix);
      const Orthogonalized on_gpu = as_on_gpu({graded.matrix}, options).front();
      INFO(rcond, " ", largest);
      CHECK(orthogonalize(Exec{}, x, x, options).ranks == std::vector{graded.rank});
      CHECK(on_gpu.taken.ranks == std::vector{graded.rank});
      for (const Dense& found : {dense(x), on_gpu.result})
        CHECK(error(found, graded.polar) < 1e-6 + 1e-12 / rcond);
    }
  }
}

TEST_CASE("each block of each matrix has its rank: zeros have 0, and a NaN has none") {
  const std::vector blocks{of_rank(6, 9, 2).matrix, Dense{6, 9}, filled(6, 9, NAN),
                           of_rank(6, 9, 6).matrix};
  const auto x = fill(Kokkos::View<double***, Right>("x", 2, 12, 9),
                      tabulate(24, 9, [&](Index i, Index j) { return blocks[i / 6](i % 6, j); }));
  const Choice taken =
      orthogonalize(Exec{}, x, x, {.rcond = 1e-4}, {.fold = Fold::stack, .split = 2});
  CHECK(taken.ranks == std::vector{2, 0, -1, 6});
  CHECK(rows_of(dense(x), 6, 6) == Dense{6, 9});
  CHECK(std::isnan(dense(x)(12, 0)));
  CHECK(error(rows_of(dense(x), 18, 6), of_rank(6, 9, 6).polar) < 1e-6);
}

TEST_CASE("rcond is relative at any scale") {
  for (const double scale : {1e-30, 1e-18, 1e30}) {
    const auto x = view_of(filled(4, 4, scale));
    CHECK(orthogonalize(Exec{}, x, x, {.tolerance = 1e-3, .rcond = 1e-2}).ranks[0] == 1);
    CHECK(error(dense(x), filled(4, 4, 0.25)) < 1e-3);
  }
}

TEST_CASE("a complex matrix has its complex rank") {
  const Graded real = of_rank(8, 11, 3);
  const auto turned = [](const Dense& a) {  // each row by an angle of its own
    return Array({8, 11}, ScalarType::complex128).set(tabulate(8, 22, [&](Index i, Index j) {
                                                        return a(i, j / 2) * (j % 2 == 0
                                                                                  ? std::cos(i)
                                                                                  : std::sin(i));
                                                      }).values);
  };
  const Array z = turned(real.matrix);
  CHECK(orthogonalize(Exec{}, z.ref, z.ref, {.rcond = 1e-4}).ranks == std::vector{3});
  CHECK(error(z, turned(real.polar)) < 1e-6);
}

TEST_CASE("rcond refuses what it cannot keep") {
  const auto x = view_of(eye(3));
  const auto with = [&](const NewtonSchulz& options) { orthogonalize(Exec{}, x, x, options); };
  for (const double rcond : {0.0, -1.0, 1.0, 1e-15, double{NAN}})
    CHECK_REFUSED("rcond is", with({.rcond = rcond}));
  CHECK_REFUSED("in fp32", with({.precision = Precision::fp32, .rcond = 1e-8}));
  CHECK_REFUSED("with rcond, expected", with({.precision = Precision::bf16, .rcond = 0.1}));
  CHECK_REFUSED("steps is 5; an rcond", with({.steps = 5, .rcond = 1e-4}));
  CHECK_REFUSED("steps of its own", with({.algorithm = Algorithm::gram, .rcond = 0.1}));
}

TEST_SUITE_BEGIN("ranks");

TEST_CASE("every rank learns the rank of a sharded matrix, under each strategy") {
  const Communicator comm = world();
  const Graded graded = of_rank(20, 90, 11);
  const Partition partition = Partition::cols({20, 90});
  const auto shard_of = [&](const Dense& a) {
    return Array({20, 90}, ScalarType::fp64).set(a.values).shard(partition, comm.place());
  };
  for (const Strategy strategy : {Strategy::owner, Strategy::gram}) {
    const Array x = shard_of(graded.matrix);
    const Choice taken = orthogonalize(Exec{}, comm, partition, x.ref, x.ref, {.rcond = 1e-4}, {},
                                       {.strategy = strategy});
    CHECK(taken.ranks == std::vector{11});
    CHECK(error(x, shard_of(graded.polar)) < 1e-6);
  }
}

}  // namespace
}  // namespace kmuon::test
