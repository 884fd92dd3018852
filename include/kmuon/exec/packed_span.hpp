// How a team of a GPU walks through contiguous elements of a type that it learns at run time.
#pragma once

#include <kmuon/core/addressing.hpp>
#include <kmuon/exec/pack.hpp>

namespace kmuon::detail {

/// One thread's two words of Real, from a span that holds those or a type of half their size. The
/// type costs a branch for all of them, and every span's load is issued before any is converted.
template <class Real, class Byte>
struct PackedSpan {
  static constexpr int size = 2 * Pack<Real>::size;

  KOKKOS_FUNCTION static bool suits(const Strided<Byte>& span) {
    const Index bytes = size_of(span.type);
    return span.stride == 1 && starts_word(span.data) &&
           (bytes == sizeof(Real) || 2 * bytes == sizeof(Real));
  }

  KOKKOS_FUNCTION PackedSpan(const Strided<Byte>& span, Index pack)
      : type_(span.type),
        address_(reinterpret_cast<Address>(span.data) + (is_full() ? 2 * pack : pack)),
        words_{address_[0], {}} {
    if (is_full()) words_[1] = address_[1];
  }

  KOKKOS_FUNCTION void convert() {
    with_type([&]<class T>(T) {
      for (int i = 0; i < size; ++i)
        values[i] = Pack<T>::of(words_[i / Pack<T>::size]).at[i % Pack<T>::size];
    });
  }

  KOKKOS_FUNCTION void write_back() const {
    if constexpr (!std::is_const_v<Byte>) {
      with_type([&]<class T>(T) {
        for (int word = 0; word < size / Pack<T>::size; ++word) {
          Pack<T> pack;
          for (int i = 0; i < Pack<T>::size; ++i) pack.at[i] = T(values[word * Pack<T>::size + i]);
          address_[word] = pack.word();
        }
      });
    }
  }

  Real values[size];

 private:
  using Address = std::conditional_t<std::is_const_v<Byte>, const Word*, Word*>;

  [[nodiscard]] KOKKOS_FUNCTION bool is_full() const { return type_ == scalar_type<Real>(); }

  template <class Body>
  KOKKOS_FUNCTION void with_type(const Body& body) const {
    if (is_full()) return body(Real{});
    if constexpr (std::is_same_v<Real, double>) {
      body(float{});
    } else {
      type_ == ScalarType::bf16 ? body(BFloat16{}) : body(Float16{});
    }
  }

  ScalarType type_;
  Address address_;
  Word words_[2];
};

template <int Size, class Op, class... Packs>
KOKKOS_INLINE_FUNCTION void apply_to_packs(const Op& op, Packs... packs) {
  (packs.convert(), ...);
  for (int i = 0; i < Size; ++i) op(packs.values[i]...);
  (packs.write_back(), ...);
}

/// Calls op(Real&...) on the elements of whole packs, if the spans allow. Returns on how many.
template <class Real, class Team, class Op, class... Bytes>
KOKKOS_INLINE_FUNCTION Index map_packs(const Team& team, Index count, const Op& op,
                                       Strided<Bytes>... spans) {
  constexpr int size = PackedSpan<Real, std::byte>::size;
  if (!(PackedSpan<Real, Bytes>::suits(spans) && ...)) return 0;
  team.for_each(count / size, [=](Index pack) {
    apply_to_packs<size>(op, PackedSpan<Real, Bytes>(spans, pack)...);
  });
  return count / size * size;
}

}  // namespace kmuon::detail
