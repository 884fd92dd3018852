// Tensors in random layouts, and plain fp64 loops over named axes to hold them against.
#pragma once

#include <complex>
#include <random>

#include "views.hpp"

#define NAMED(letters, sample) axes::tensor<letters>(sample.template view<sizeof(letters) - 1>())

namespace kmuon::test {

using Number = std::complex<double>;
/// An extent, or an index, for each lower-case letter.
struct ByLetter {
  std::array<Index, 26> numbers{};

  ByLetter(std::initializer_list<std::pair<char, Index>> some = {}) {
    for (const auto& [letter, number] : some) (*this)[letter] = number;
  }
  Index& operator[](char letter) { return numbers.at(letter - 'a'); }
  [[nodiscard]] Index at(char letter) const { return numbers[letter - 'a']; }
};

/// Calls visit(at) for every combination of indices on `letters`. Other letters keep theirs.
inline void for_indices(std::string_view letters, const ByLetter& extents, ByLetter at,
                        const std::function<void(const ByLetter&)>& visit) {
  if (letters.empty()) return visit(at);
  for (Index& i = at[letters[0]] = 0; i < extents.at(letters[0]); ++i)
    for_indices(letters.substr(1), extents, at, visit);
}

template <class T, int Rank>
struct DataType : DataType<T*, Rank - 1> {};
template <class T>
struct DataType<T, 0> {
  using type = T;
};

/// Seeded values in a random order of axes, at times with gaps, which hold NaNs.
template <class T>
class Scattered {
 public:
  Scattered(std::mt19937& random, std::string letters, const ByLetter& extents)
      : letters_(std::move(letters)), extents_(extents) {
    std::string order = letters_;
    std::ranges::shuffle(order, random);
    Index span = random() % 6 == 0 ? 2 : 1;
    for (const char letter : order) {
      strides_[letter] = span;
      span = span * std::max<Index>(1, extents.at(letter)) + Index{random() % 5 == 0};
    }
    memory_ = Kokkos::View<T*>("test::tensor", span);
    host_ = Kokkos::create_mirror(memory_);
    std::fill_n(host_.data(), span, T(NAN));
    std::normal_distribution<float> normal;
    for_indices(letters_, extents_, {}, [&](const ByLetter& at) {
      host_(offset(at)) = T(normal(random));
      if constexpr (detail::Complex<T>) host_(offset(at)).imag() = normal(random);
    });
    Kokkos::deep_copy(memory_, host_);
  }

  template <int Rank>
  [[nodiscard]] auto view() const {
    Kokkos::LayoutStride layout;
    for (int a = 0; a < Rank; ++a) {
      layout.dimension[a] = extents_.at(letters_.at(a));
      layout.stride[a] = strides_.at(letters_.at(a));
    }
    using Unmanaged = Kokkos::MemoryTraits<Kokkos::Unmanaged>;
    if constexpr (Rank == 0) {
      return Kokkos::View<T, Unmanaged>(memory_.data());
    } else {
      return Kokkos::View<typename DataType<T, Rank>::type, Kokkos::LayoutStride, Unmanaged>(
          memory_.data(), layout);
    }
  }

  /// The value that it started with.
  Number operator()(const ByLetter& at) const { return number(host_(offset(at))); }

  /// ‖now − expected‖ over ‖expected‖ + 1, and NaN if it has written to a gap.
  [[nodiscard]] double error(const std::function<Number(const ByLetter&)>& expected) const {
    Kokkos::fence();
    const auto now = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace{}, memory_);
    double missed = 0, size = 0;
    Index left = std::count_if(now.data(), now.data() + now.size(),
                               [](T x) { return !std::isnan(number(x).real()); });
    for_indices(letters_, extents_, {}, [&](const ByLetter& at) {
      const Number wanted = expected(at), found = number(now(offset(at)));
      --left;
      missed += wanted == found ? 0 : std::norm(found - wanted);
      size += std::isfinite(wanted.real()) ? std::norm(wanted) : 0;
    });
    return left == 0 ? std::sqrt(missed) / (std::sqrt(size) + 1) : NAN;
  }

  void restore() const { Kokkos::deep_copy(memory_, host_); }

 private:
  static Number number(const T& x) {
    const auto z = detail::converted<Kokkos::complex<double>>(x);
    return {z.real(), z.imag()};
  }
  [[nodiscard]] Index offset(const ByLetter& at) const {
    Index sum = 0;
    for (const char letter : letters_) sum += at.at(letter) * strides_.at(letter);
    return sum;
  }

  std::string letters_;
  ByLetter extents_, strides_;
  Kokkos::View<T*> memory_;
  decltype(Kokkos::create_mirror(memory_)) host_;
};

/// The sum of term(at) over some letters.
inline Number sum_over(std::string_view letters, const ByLetter& extents, const ByLetter& at,
                       const std::function<Number(const ByLetter&)>& term) {
  Number sum = 0;
  for_indices(letters, extents, at, [&](const ByLetter& inner) { sum += term(inner); });
  return sum;
}

/// Extents with 0 and 1 among them, and some past a vector or a tile, whose product is at most
/// `most`.
inline ByLetter random_extents(std::mt19937& random, std::string_view letters, Index most) {
  constexpr std::array<Index, 16> choices{0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 9, 16, 17, 24, 35, 70};
  for (;;) {
    ByLetter extents;
    Index product = 1;
    for (const char letter : letters)
      product *= std::max<Index>(1, extents[letter] = choices[random() % choices.size()]);
    if (product <= most) return extents;
  }
}

inline std::string described(std::string_view letters, const ByLetter& extents) {
  std::string text;
  for (const char letter : letters) text += detail::concat(" ", letter, "=", extents.at(letter));
  return text;
}

/// Calls test(engine) with each back end that has this precision. On a CPU, that includes a GPU's
/// kernels, in teams of threads.
template <Precision P, class Test>
void on_every_engine(const Test& test) {
  using T = Storage<P>;
  const Exec exec;
  const auto test_on = [&](const auto& executor, EngineKind kind) {
    auto arena = detail::Arena::in<Exec>();
    test(detail::make_engine<T>(executor, kind, P, arena));
    Kokkos::fence();
  };
  for (int kind = 1; kind < std::ssize(spellings(EngineKind{}).names); ++kind) {
    if (!runs_here(EngineKind(kind), P)) continue;
    INFO("the engine is ", name_of(EngineKind(kind)));
    test_on(detail::ExecutorFor<Exec>(exec), EngineKind(kind));
  }
  if constexpr (detail::runs_on_host<Exec> && P == Precision::fp32) {
    INFO("the engine is portable, in teams");
    test_on(detail::DeviceExecutor<Exec>(exec), EngineKind::portable);
  }
}

using At = const ByLetter&;
using Complex64 = Kokkos::complex<float>;

/// Calls trial(random, extents) on random extents, and then on the given ones.
inline void for_extents(std::string_view letters, std::initializer_list<ByLetter> given,
                        const std::function<void(std::mt19937&, At)>& trial) {
  std::mt19937 random(letters.size());
  std::vector<ByLetter> all;
  all.reserve(24 + given.size());
  for (int i = 0; i < 24; ++i) all.push_back(random_extents(random, letters, 40000));
  all.insert(all.end(), given);
  for (At extents : all) {
    INFO(described(letters, extents));
    trial(random, extents);
  }
}

/// Runs assign(engine) on each engine, from the same start.
template <Precision P = Precision::fp32, class T, class Assign>
void check_engines(const Scattered<T>& result, double tolerance, const Assign& assign,
                   const std::function<Number(At)>& expected) {
  std::vector<Number> known;  // the loops run once
  on_every_engine<P>([&](const auto& engine) {
    result.restore();
    assign(engine);
    std::size_t next = 0;
    const double missed = result.error([&](At at) {
      if (next == known.size()) known.push_back(expected(at));
      return known[next++];
    });
    CHECK(missed <= tolerance);
  });
}

}  // namespace kmuon::test
