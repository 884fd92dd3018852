#include "support/views.hpp"

namespace kmuon::test {

using Member = Kokkos::TeamPolicy<Exec>::member_type;

// Outside the unnamed namespace, as device compilers require of a kernel's type.
struct GramPlusIdentityInTeams {
  Matrix<float, Structure::general> x;
  Matrix<float, Structure::symmetric> r;

  KOKKOS_FUNCTION void operator()(const Member& member) const {
    const TeamEngine<Member> engine(member);
    const int i = member.league_rank();
    engine.assign(r[i], gram(x[i]));
    engine.assign(r[i], r[i] + identity());
  }
};

struct MultiplyAdd {
  KOKKOS_FUNCTION float operator()(float a, float b, float c) const { return a * b + c; }
};

namespace {

TEST_SUITE_BEGIN("algebra");

static_assert(AnyEngine<Engine<>> && AnyEngine<TeamEngine<Member>>);
static_assert(std::is_trivially_copyable_v<Matrix<float, Structure::general>>);

template <class Scalar, class Space>
struct AcceptsAnything {
  using value_type = Scalar;
  using execution_space = Space;
  void assign(const auto&, const auto&);
};
static_assert(AnyEngine<VariantEngine<float>> && AnyEngine<AcceptsAnything<float, Exec>>);
static_assert(!AnyEngine<AcceptsAnything<int, Exec>> &&
              !AnyEngine<AcceptsAnything<float, Kokkos::HostSpace>>);

TEST_CASE("a map takes any layouts and types, and spreads a row or a column") {
  Engine<Exec> engine;
  const Dense a = noise(37, 70, 1), row = noise(1, 70, 2), column = filled(37, 1, 3);
  const auto result = view_of<float, Left>(a);
  const auto row_view = view_of(row);
  const auto column_view = view_of<BFloat16>(column);
  const auto all = general(result);
  engine.assign(all, axes::map(MultiplyAdd{}, all, general(column_view), general(row_view)));
  CHECK(error(dense(result), 3 * a + filled(37, 1, 1) * row) < 1e-7);
  CHECK_REFUSED(
      "the axis \"i\" has 37 elements in one tensor, but 70",
      engine.assign(all, axes::map(MultiplyAdd{}, all, all, transposed(general(row_view)))));
  CHECK_REFUSED("overlaps",
                engine.assign(all, axes::map(MultiplyAdd{}, all, all, all.row_range(2, 1))));
}

TEST_CASE("norms go into a column, which scales rows, or come back as a number") {
  Engine<Exec> engine;
  const auto x = view_of(Dense{3, 2, {3, -4, 0, 1, 5, 12}}), norms = view_of(Dense{3, 1});
  CHECK(engine.value(infinity_norm(general(x))) == 17);
  CHECK(engine.value(trace(general(x).row_range(1, 2))) == 12);
  engine.assign(general(norms), row_norms(general(x)));
  engine.assign(general(x), diagonal(general(norms)) * general(x));
  CHECK(dense(x) == Dense{3, 2, {15, -20, 0, 1, 65, 156}});
  CHECK_REFUSED("goes into 2 columns",
                engine.assign(general(view_of(Dense{3, 2})), row_norms(general(x))));
  CHECK(std::isnan(engine.value(infinity_norm(general(view_of(Dense{2, 1, {NAN, 1}}))))));
}

TEST_CASE("operators mean what they do on paper") {
  Engine<Exec, Precision::fp64> engine;
  const Dense a = noise(5, 5, 1);
  const Dense b = noise(5, 5, 2);
  const auto a_view = view_of<double>(a);
  const auto b_view = view_of<double, Left>(b);
  const auto result = view_of<double>(filled(5, 5, NAN));
  const auto x = general(a_view);
  const auto y = general(Kokkos::View<const double**, Left>(b_view));
  const auto gives = [&](const auto& expression, const Dense& expected) {
    engine.assign(general(result), expression);
    return error(dense(result), expected) < 1e-14;
  };
  CHECK(gives(identity(), eye(5)));
  CHECK(gives(-x, -1 * a));
  CHECK(gives(2 * (x - y * 3) - 4 * identity(), 2 * a - 6 * b - 4 * eye(5)));
  CHECK(gives((2 * x) * (3 * transposed(y)), 6 * a * transpose(b)));
  CHECK(gives(identity() - square(x) + transposed(x), eye(5) - a * a + transpose(a)));
  CHECK(gives(0.5 * (x + gram(y)), 0.5 * a + 0.5 * b * transpose(b)));
  CHECK(gives(0 * (x * y) + x, a));
}

TEST_CASE("traces and norms, of one matrix and of a batch") {
  Engine<Exec, Precision::fp64> engine;
  const auto batch =
      fill(Kokkos::View<double***>("batch", 2, 2, 2), {4, 2, {3, -4, 0, 12, 3e200, 4e200, 0, 0}});
  const Kokkos::View<double*> each("each", 2);
  const Kokkos::View<double**> by_row("by_row", 2, 2);

  engine.assign(each, trace(general(batch)));
  CHECK(dense(each).values == std::vector{15.0, 3e200});
  engine.assign(each, frobenius_norm(general(batch)));
  CHECK(dense(each)(0, 0) == 13);
  CHECK(dense(each)(0, 1) == doctest::Approx(5e200));
  engine.assign(by_row, row_abs_sums(general(batch)));
  CHECK(dense(by_row).values == std::vector{7.0, 12.0, 3e200 + 4e200, 0.0});
  engine.assign(each, row_norms(general(batch)[0]));
  CHECK(dense(each).values == std::vector{5.0, 12.0});
  engine.assign(Kokkos::subview(each, 1), frobenius_norm(transposed(general(batch)[0])));
  CHECK(dense(each).values == std::vector{5.0, 13.0});
}

TEST_CASE("wrong extents and aliased results are refused before anything is written") {
  Engine engine(Exec{});
  const auto wide = view_of(noise(3, 4, 1));
  const auto a = view_of(noise(3, 3, 2));
  const auto result = view_of(filled(3, 3, 7));
  const Kokkos::View<float***> two("two", 2, 3, 3);
  const Kokkos::View<float*> four("four", 4);
  const auto c = general(result);
  CHECK_REFUSED("right factor is 3 x 4; expected 4 x 3",
                engine.assign(c, general(wide) * general(wide)));
  CHECK_REFUSED("a term is 3 x 4", engine.assign(c, general(wide)));
  CHECK_REFUSED("batch of 2", engine.assign(c, general(two)));
  CHECK_REFUSED("overlaps a factor", engine.assign(c, general(a) * c));
  CHECK_REFUSED("overlaps a term", engine.assign(c, transposed(c)));
  CHECK_REFUSED("a diagonal is 4 x 1", engine.assign(c, diagonal(four) * general(a)));
  CHECK_REFUSED("a diagonal is 3 x 3", engine.assign(c, general(a) * diagonal(general(a))));
  CHECK_REFUSED("square", engine.assign(general(wide), identity()));
  CHECK_REFUSED("symmetric but 3 x 4", engine.assign(symmetric(wide), 2 * symmetric(wide)));
  CHECK_REFUSED("expected 1 x 3", engine.assign(four, row_norms(c)));
  CHECK(dense(result) == filled(3, 3, 7));
  CHECK_REFUSED("it has bf16, fp16, fp32 and fp64 only",
                Engine<Exec, Precision::int16>(Exec{}, EngineKind::portable));
}

TEST_CASE("a team engine works inside a user's kernel, at every team size") {
  const Dense x = noise(3 * Index{37}, 45, 3);
  const auto xs = fill(Kokkos::View<float***, Right>("x", 3, 37, 45), x);
  for (int size = 1; size <= std::min(4, Exec{}.concurrency()); ++size) {
    const Kokkos::View<float***, Right> rs("r", 3, 37, 37);
    Kokkos::TeamPolicy<Exec> policy(3, size);
    policy.set_scratch_size(0, Kokkos::PerTeam(TeamEngine<Member>::scratch_bytes));
    Kokkos::parallel_for("test::teams", policy,
                         GramPlusIdentityInTeams{general(xs), symmetric(rs)});
    for (Index i = 0; i < 3; ++i) {
      const Dense one = rows_of(x, 37 * i, 37);
      CHECK(error(rows_of(dense(rs), 37 * i, 37), one * transpose(one) + eye(37)) < 1e-6);
    }
  }
}

}  // namespace
}  // namespace kmuon::test
