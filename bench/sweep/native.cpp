// It shares nothing with kmuon but the thin call of each library.
#include "native.hpp"

#include <kmuon/kernels/gpu/vendor.hpp>

#include "host_blas.hpp"

namespace kmuon::bench {
namespace {

namespace blas = detail::blas;
constexpr bool has_vendor = std::is_same_v<Exec, blas::VendorSpace>;
using NativeLibrary = std::conditional_t<has_vendor, blas::Vendor, HostBlas>;
using Teams = Kokkos::TeamPolicy<Exec>;

// A BLAS reads each row-major matrix as its transpose.
template <class T>
blas::Argument argument(const Stack<T>& a, bool flips) {
  return {a.data(),
          detail::scalar_type<T>(),
          flips,
          a.extent_int(2),
          Index{a.extent_int(1)} * a.extent_int(2),
          nullptr};
}

/// C = A·B, where either factor may be transposed.
template <class T>
blas::Call product_call(const Stack<T>& c, const Stack<T>& a, const Stack<T>& b,
                        bool flips_a = false, bool flips_b = false) {
  return {c.extent_int(2),
          c.extent_int(1),
          a.extent_int(flips_a ? 1 : 2),
          c.extent_int(0),
          1,
          0,
          argument(b, flips_b),
          argument(a, flips_a),
          argument(c, false)};
}

template <class T>
void multiply(const Stack<T>& c, const Stack<T>& a, const Stack<T>& b) {
  NativeLibrary::gemm(Exec{}, product_call(c, a, b));
}

/// At least the lower triangle of X·Xᵀ, or of Xᵀ·X for a tall X.
template <class T>
void gram_of(const Stack<T>& r, const Stack<T>& x) {
  const bool tall = x.extent(1) > x.extent(2);
  const blas::Call call = product_call(r, x, x, tall, !tall);
  if (!NativeLibrary::syrk(Exec{}, call)) NativeLibrary::gemm(Exec{}, call);
}

/// H = aI + bR + cH from the lower triangles, into both.
template <class T, class Real = std::conditional_t<sizeof(T) == 8, double, float>>
void combine(const Stack<T>& h, const Stack<T>& r, Coefficients step) {
  const int n = h.extent_int(1);
  const Real a = step.a, b = step.b, c = step.c;
  Kokkos::parallel_for(
      "kmuon::bench::combine", Teams(h.extent_int(0) * n, Kokkos::AUTO),
      KOKKOS_LAMBDA(const Teams::member_type& team) {
        const int m = team.league_rank() / n, i = team.league_rank() % n;
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, i + 1), [&](int j) {
          const Real sum =
              a * Real(i == j) + b * Real(r(m, i, j)) + (c == 0 ? 0 : c * Real(h(m, i, j)));
          h(m, i, j) = h(m, j, i) = T(sum);
        });
      });
}

template <class Given>
void add_squares(const Kokkos::View<Given*>& squares, const Stack<Given>& x) {
  const int rows = x.extent_int(1);
  Kokkos::deep_copy(Exec{}, squares, 0);
  Kokkos::parallel_for(
      "kmuon::bench::squares", Teams(x.extent_int(0) * rows, Kokkos::AUTO),
      KOKKOS_LAMBDA(const Teams::member_type& team) {
        const int m = team.league_rank() / rows, i = team.league_rank() % rows;
        Given sum = 0;
        Kokkos::parallel_reduce(
            Kokkos::TeamThreadRange(team, x.extent_int(2)),
            [&](int j, Given& own) { own += x(m, i, j) * x(m, i, j); }, sum);
        Kokkos::single(Kokkos::PerTeam(team), [&] { Kokkos::atomic_add(&squares(m), sum); });
      });
}

/// Each matrix over the root of its `squares`, if there are any.
template <class To, class From, class Given>
void convert(const Stack<To>& to, const Stack<From>& from, const Kokkos::View<Given*>& squares) {
  const int rows = to.extent_int(1);
  Kokkos::parallel_for(
      "kmuon::bench::convert", Teams(to.extent_int(0) * rows, Kokkos::AUTO),
      KOKKOS_LAMBDA(const Teams::member_type& team) {
        const int m = team.league_rank() / rows, i = team.league_rank() % rows;
        const Given factor =
            squares.size() == 0 ? 1 : 1 / std::fmax(std::sqrt(squares(m)), Given(1e-7));
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, to.extent_int(2)),
                             [&](int j) { to(m, i, j) = To(factor * Given(from(m, i, j))); });
      });
}

template <class T, class Given>
struct NativeIteration {
  Runs runs;
  Matrices shape;
  Index side = std::min(shape.rows, shape.cols);
  Kokkos::View<Given*> squares{"kmuon::bench::squares", static_cast<std::size_t>(shape.count)};
  Stack<T> x = stack(shape.rows, shape.cols), y = stack(shape.rows, shape.cols);
  Stack<T> r = stack(side, side), h = stack(side, side), q = stack(side, side),
           t = stack(side, side);

  [[nodiscard]] Stack<T> stack(Index rows, Index cols) const {
    return Stack<T>("kmuon::bench::native", shape.count, rows, cols);
  }

  void operator()(const Stack<Given>& input, const Stack<Given>& output) {
    add_squares(squares, input);
    convert(x, input, squares);
    for (const std::vector<Coefficients>& run : runs) {
      gram_of(r, x);
      combine(r, r, {0, 1, 0});
      for (const Coefficients& step : run) {
        if (step.c != 0) gram_of(h, r);
        combine(h, r, step);
        if (&step != &run.back()) {
          multiply(t, r, h);
          multiply(r, h, t);
        }
        if (&step != &run.front()) multiply(t, q, h);
        std::swap(q, &step == &run.front() ? h : t);
      }
      shape.rows > shape.cols ? multiply(y, x, q) : multiply(y, q, x);
      std::swap(x, y);
    }
    convert(output, x, Kokkos::View<Given*>());
  }
};

/// Returns action(a number of the type that the precision stores).
template <class Action>
auto with_stored(Precision precision, const Action& action) {
  if constexpr (NativeLibrary::writes_16_bits) {
    if (precision == Precision::bf16) return action(BFloat16{});
    if (precision == Precision::fp16) return action(Float16{});
  }
  return precision == Precision::fp64 ? action(double{}) : action(float{});
}

}  // namespace

bool has_native(Precision precision) {
  const bool is_narrow = precision == Precision::bf16 || precision == Precision::fp16;
  return is_narrow ? NativeLibrary::writes_16_bits
                   : precision == Precision::fp32 || precision == Precision::fp64;
}

template <class Given>
std::function<void(const Stack<Given>&, const Stack<Given>&)> native_iteration(Precision precision,
                                                                               const Runs& runs,
                                                                               Matrices shape) {
  using Work = std::function<void(const Stack<Given>&, const Stack<Given>&)>;
  if constexpr (sizeof(Given) == 8) {
    return NativeIteration<double, double>{runs, shape};
  } else {
    return with_stored(precision, [&]<class T>(T) {
      return Work(
          NativeIteration<std::conditional_t<sizeof(T) == 8, float, T>, float>{runs, shape});
    });
  }
}
template std::function<void(const Stack<float>&, const Stack<float>&)> native_iteration(Precision,
                                                                                        const Runs&,
                                                                                        Matrices);
template std::function<void(const Stack<double>&, const Stack<double>&)> native_iteration(
    Precision, const Runs&, Matrices);

std::function<void()> native_product(Precision precision, Index side) {
  return with_stored(precision, [&]<class T>(T) -> std::function<void()> {
    return [a = noise<T>(1, side, side), b = noise<T>(1, side, side, 1),
            c = Stack<T>("kmuon::bench::result", 1, side, side)] { multiply(c, a, b); };
  });
}

std::string native_library() {
  return detail::concat(has_vendor ? detail::concat(blas::vendor_library, ' ') : "",
                        NativeLibrary::version());
}

}  // namespace kmuon::bench
