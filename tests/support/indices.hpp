#pragma once

#include "named.hpp"

namespace kmuon::test {

/// A column-major table of seeded indices below `extent`, some of which are padding.
template <class Integer>
class RandomIndices {
 public:
  using View = Kokkos::View<Integer**, Kokkos::LayoutLeft>;

  RandomIndices(std::mt19937& random, Index rows, Index cols, Index extent)
      : view("test::indices", rows, cols), on_host_(Kokkos::create_mirror(view)) {
    std::generate_n(on_host_.data(), on_host_.size(), [&] {
      return static_cast<Integer>(
          extent == 0 || random() % 8 == 0 ? -1 : static_cast<Index>(random() % extent));
    });
    Kokkos::deep_copy(view, on_host_);
  }

  Index operator()(Index i, Index j) const { return on_host_(i, j); }

  View view;

 private:
  decltype(Kokkos::create_mirror(view)) on_host_;
};

}  // namespace kmuon::test
