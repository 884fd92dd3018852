// Finds the contractions in a sum, at compile time. A factor joins another that has all of its
// axes, since their product is no larger. If two or more groups are left, they contract.
#pragma once

#include <array>
#include <tuple>

#include <kmuon/algebra/tensor_expression.hpp>

namespace kmuon::detail {

/// Its tensors are those of the whole expression from `First` on.
template <int First, bool Divides, class Formula>
struct FactorAt {
  using formula_type = Formula;
  static constexpr int first = First;
  static constexpr bool divides = Divides;
  static constexpr unsigned tensors = ((1U << Formula::tensors) - 1) << First;

  Formula formula;
};

template <int First, bool Divides = false, class Formula>
auto factors_of(const Formula& formula) {
  if constexpr (is_call_of<Formula, Times, Over>) {
    constexpr int second = First + decltype(formula.first)::tensors;
    constexpr bool divides = Divides != is_call_of<Formula, Over>;
    return std::tuple_cat(factors_of<First, Divides>(formula.first),
                          factors_of<second, divides>(formula.others.first));
  } else {
    return std::tuple(FactorAt<First, Divides, Formula>{formula});
  }
}

struct FactorOutline {
  unsigned tensors;  // a bit for each
  bool is_gather;
};

/// The group of the factors that have no tensor, and a name for all of the others together.
inline constexpr int numbers_group = -1, all_groups = -2;

template <std::size_t Factors, std::size_t Tensors>
struct Groups {
  std::array<FactorOutline, Factors> factors;
  std::array<AxisSet, Tensors> axes_by_tensor;
  std::array<int, Factors> of{};
  int count = 0;
  int only_factor = -1;  // that has tensors, if there is but one

  constexpr Groups(const std::array<FactorOutline, Factors>& outlines,
                   const std::array<AxisSet, Tensors>& each)
      : factors(outlines), axes_by_tensor(each) {
    int with_tensors = 0;
    for (std::size_t f = 0; f < Factors; ++f) {
      const bool is_number = factors[f].tensors == 0;
      of[f] = !is_number && joined_by(f) == f ? count++ : numbers_group;
      if (!is_number) only_factor = with_tensors++ == 0 ? static_cast<int>(f) : -1;
    }
    for (std::size_t f = 0; f < Factors; ++f) {
      std::size_t leader = f;
      while (joined_by(leader) != leader) leader = joined_by(leader);
      of[f] = of[leader];
    }
  }

  [[nodiscard]] constexpr bool has(int group, std::size_t factor) const {
    return group == all_groups ? of[factor] != numbers_group : of[factor] == group;
  }
  [[nodiscard]] constexpr unsigned tensors(int group) const {
    unsigned all = 0;
    for (std::size_t f = 0; f < Factors; ++f) all |= has(group, f) ? factors[f].tensors : 0;
    return all;
  }
  [[nodiscard]] constexpr AxisSet axes(unsigned some) const {
    AxisSet all = 0;
    for (int t = 0; some >> t != 0; ++t) all |= (some >> t & 1U) != 0 ? axes_by_tensor[t] : 0;
    return all;
  }
  /// Whether a group, or a product on the way to all, could have too many axes for a tensor.
  [[nodiscard]] constexpr bool may_not_fit() const {
    bool is_wide = count > 2 && count_of(axes(tensors(all_groups))) > max_axes;
    for (int group = 0; group < count; ++group)
      is_wide |= count_of(axes(tensors(group))) > max_axes;
    return is_wide;
  }

 private:
  // A gather stays apart from a factor with fewer axes, since the two may be a grouped product.
  [[nodiscard]] constexpr std::size_t joined_by(std::size_t f) const {
    const AxisSet own = axes(factors[f].tensors);
    for (std::size_t other = 0; other < Factors && factors[f].tensors != 0; ++other) {
      const AxisSet its = axes(factors[other].tensors);
      const bool takes = own == its ? other < f : (own & ~its) == 0 && !factors[other].is_gather;
      if (takes && factors[other].tensors != 0) return other;
    }
    return f;
  }
};

template <class Factors, class Axes>
struct Grouping;
template <class... F, AxisSet... Axes>
struct Grouping<std::tuple<F...>, AxesList<Axes...>> {
  using factors_type = std::tuple<F...>;
  static constexpr Groups<sizeof...(F), sizeof...(Axes)> groups{
      {FactorOutline{F::tensors,
                     Leaf<typename F::formula_type>&& F::formula_type::tensors == 2}...},
      {Axes...}};
};

template <int First, class Formula, class Axes>
using GroupingOf = Grouping<decltype(factors_of<First>(std::declval<Formula>())), Axes>;

/// A multiple of A ± B has one if A or B has. With other factors it is not multiplied out, which
/// would lose digits in a square.
template <int First, class Formula, class Axes>
constexpr bool has_contraction() {
  using G = GroupingOf<First, Formula, Axes>;
  constexpr int only = G::groups.only_factor;
  if constexpr (only >= 0) {
    using Only = std::tuple_element_t<only, typename G::factors_type>;
    using F = typename Only::formula_type;
    if constexpr (!Only::divides && is_call_of<F, Plus, Minus>) {
      using A = decltype(F::first);
      using B = decltype(std::declval<F>().others.first);
      return has_contraction<Only::first, A, Axes>() ||
             has_contraction<Only::first + A::tensors, B, Axes>();
    }
  }
  return G::groups.count > 1;
}

/// The formula of one group's product. It starts as the number 1.
template <class G, int Group, std::size_t Next = 0, class Product = std::nullptr_t>
auto product_of_group(const typename G::factors_type& factors, const Product& product = nullptr) {
  constexpr bool is_first = std::is_same_v<Product, std::nullptr_t>;
  constexpr bool is_past_all = Next == std::tuple_size_v<typename G::factors_type>;
  if constexpr (is_past_all && is_first) {
    return Literal<double>{1};
  } else if constexpr (is_past_all) {
    return product;
  } else if constexpr (!G::groups.has(Group, Next)) {
    return product_of_group<G, Group, Next + 1>(factors, product);
  } else {
    using Factor = std::tuple_element_t<Next, typename G::factors_type>;
    const auto& formula = std::get<Next>(factors).formula;
    if constexpr (is_first && Factor::divides) {
      return product_of_group<G, Group, Next>(factors, Literal<double>{1});
    } else if constexpr (is_first) {
      return product_of_group<G, Group, Next + 1>(factors, formula);
    } else {
      using Functor = std::conditional_t<Factor::divides, Over, Times>;
      return product_of_group<G, Group, Next + 1>(
          factors, Call<Functor, Product, typename Factor::formula_type>({}, product, formula));
    }
  }
}

}  // namespace kmuon::detail
