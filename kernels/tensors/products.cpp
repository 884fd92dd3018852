// Multiplies the factors of a sum two at a time, in the order that their extents make cheapest.
#include <numeric>

#include <kmuon/kernels/tensors/builtins.hpp>
#include <kmuon/kernels/tensors/steps.hpp>

namespace kmuon::detail {
namespace {

/// The multiplications of a matrix product that take as long as one element of a map.
constexpr double cost_of_element = 16;
/// Up to here every order is tried. With more factors, the cheapest pair goes first.
constexpr std::size_t most_factors_to_search = 5;

bool is_contraction(AxisRoles roles) {
  return roles.rows != 0 && roles.cols != 0 && roles.depth != 0;
}

/// A list in which two items have given way to their product.
template <class Item>
struct Shortened {
  Shortened(std::span<const Item> all, std::size_t a, std::size_t b) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (i != a && i != b) items[size++] = all[i];
    }
  }
  [[nodiscard]] std::span<const Item> others() const { return {items, size}; }
  std::span<const Item> with(const Item& product) {
    items[size] = product;
    return {items, size + 1};
  }

  Item items[max_factors] = {};
  std::size_t size = 0;
};

std::array<AxisSet, max_factors> axes_of_each(std::span<const TensorFactor> factors) {
  std::array<AxisSet, max_factors> each{};
  std::ranges::transform(factors, each.begin(), &TensorFactor::axes);
  return each;
}

bool has_indices(const TensorSum& sum) {
  const auto gathers = [](const TensorFactor& factor) {
    return std::ranges::any_of(factor.tensors, &Labeled::indexes);
  };
  return sum.index != nullptr || std::ranges::any_of(sum.factors, gathers);
}

}  // namespace

AxisSet axes_of(std::span<const TensorFactor> factors) {
  AxisSet all = 0;
  for (const TensorFactor& factor : factors) all |= factor.axes();
  return all;
}

AxisRoles SumSteps::roles_of(AxisSet a, AxisSet b, AxisSet kept) {
  return {a & b & kept, a & ~b & kept, b & ~a & kept, a & b & ~kept};
}

SumSteps::Pair SumSteps::cheapest_pair(std::span<const AxisSet> factors, AxisSet kept) const {
  const auto cost_of = [&](std::size_t a, std::size_t b, bool with_the_rest) {
    Shortened rest(factors, a, b);
    const AxisSet needed = std::accumulate(rest.items, rest.items + rest.size, kept, std::bit_or());
    const AxisRoles roles = roles_of(factors[a], factors[b], needed);
    const AxisSet product = roles.batch | roles.rows | roles.cols;
    if (count_of(product) > max_axes) return HUGE_VAL;
    const double own =
        extents_.size(product | roles.depth) * (is_contraction(roles) ? 1 : cost_of_element) +
        extents_.size(product) * cost_of_element;
    return with_the_rest && rest.size > 0 ? own + cheapest_pair(rest.with(product), kept).cost
                                          : own;
  };
  const bool searches = factors.size() <= most_factors_to_search;
  Pair best{0, 1, HUGE_VAL};
  for (std::size_t b = 1; b < factors.size(); ++b) {
    for (std::size_t a = 0; a < b; ++a) {
      if (const double cost = cost_of(a, b, searches); cost < best.cost) best = {a, b, cost};
    }
  }
  if (!searches) best.cost = cost_of(best.a, best.b, true);
  return best;
}

// The columns and then the rows of a product lie together, so that a GEMM can write it.
Labeled SumSteps::scratch_for(Factors factors, AxisSet kept, ScalarType type) {
  if (factors.empty()) return scratch(type, {});
  require_few_axes(axes_of(factors) & kept);
  const TensorFactor &a = factors.front(), &b = factors.back();
  const AxisRoles roles = roles_of(a.axes(), b.axes(), kept);
  return scratch(type, axes_by_stride(b.tensors, roles.cols)
                           .then(axes_by_stride(a.tensors, roles.rows))
                           .then(axes_by_stride(a.tensors, roles.batch)));
}

Labeled SumSteps::tensor_of(const TensorFactor& factor, AxisSet kept, ScalarType type) {
  const bool will_do = factor.is_plain() && factor.type() == type && (factor.axes() & ~kept) == 0;
  Labeled tensor = will_do ? factor.tensors[0] : scratch_for({&factor, 1}, kept, type);
  if (!will_do) {
    const TensorFactor unconjugated{factor.tensors, factor.kernel};
    multiply({&unconjugated, 1}, kept, 1.0, {tensor});
  }
  tensor.conjugated = factor.conjugated && is_complex(type);
  return tensor;
}

void SumSteps::multiply(Factors factors, AxisSet kept, Coefficient coefficient,
                        const TensorTarget& target) {
  if (factors.empty()) return fill(coefficient, target);
  if (factors.size() == 2) return multiply_two(factors[0], factors[1], kept, coefficient, target);
  const TensorFactor& factor = factors[0];
  if (factor.is_formula()) return reduce(factor, kept, coefficient, target);
  if ((factor.axes() & ~kept) == 0) return store(factor, coefficient, target);
  const Labeled terms = tensor_of(factor, all_axes, arithmetic_type(factor.type()));
  with_load({{&terms, 1}, {}, terms.conjugated}, 1.0, {terms},
            [&](const ErasedKernel& copy, const Operands&) {
              reduce({{&terms, 1}, copy}, kept, coefficient, target);
            });
}

void SumSteps::multiply_two(const TensorFactor& a, const TensorFactor& b, AxisSet kept,
                            Coefficient coefficient, const TensorTarget& target) {
  if (multiply_by_groups(a, b, kept, coefficient, target) ||
      multiply_by_groups(b, a, kept, coefficient, target))
    return;
  const AxisRoles roles = roles_of(a.axes(), b.axes(), kept);
  const bool contracts = is_contraction(roles) && sum_.contract != nullptr;
  const ScalarType type = contracts ? sum_.type : arithmetic_type(sum_.type);
  const std::array both{tensor_of(a, kept | b.axes(), type), tensor_of(b, kept | a.axes(), type)};
  if (contracts) return contract(both[0], both[1], roles, coefficient, target);
  with_scalar(type, [&]<class T>(T) {
    const typename Builtin<T>::Multiply kernel{{{},
                                                {in_field<Arithmetic<T>>(coefficient)},
                                                {{}, {both[0].conjugated}, {both[1].conjugated}}}};
    reduce({both, {builtins(type).multiply, &kernel}}, kept, 1.0, target);
  });
}

void SumSteps::multiply_all(Factors factors, AxisSet kept, const TensorTarget& target) {
  if (factors.size() <= 2) {
    return sum_.index != nullptr ? scatter(factors, kept, target)
                                 : multiply(factors, kept, sum_.coefficient, target);
  }
  const auto each = axes_of_each(factors);
  const auto [a, b, cost] = cheapest_pair({each.data(), factors.size()}, kept);
  Shortened rest(factors, a, b);
  const std::array pair{factors[a], factors[b]};
  const AxisSet needed = kept | axes_of(rest.others());
  const Labeled product = scratch_for(pair, needed, sum_.type);
  {
    const Arena::Scope scope(*device_.arena);
    multiply(pair, needed, 1.0, {product});
  }
  multiply_all(rest.with(as_factor(product)), kept, target);
}

void SumSteps::run(const TensorTarget& target) {
  const AxisSet kept = ~sum_.summed | (sum_.index == nullptr ? 0 : sum_.index->names());
  if (sum_.whole.is_formula()) {
    const auto each = axes_of_each(sum_.factors);
    const auto is_too_wide = [](AxisSet axes) { return count_of(axes) > max_axes; };
    if (std::ranges::any_of(each, is_too_wide) ||
        cheapest_pair({each.data(), sum_.factors.size()}, kept).cost == HUGE_VAL)
      return multiply_all({&sum_.whole, 1}, kept, target);
  }
  multiply_all(sum_.factors, kept, target);
}

Labeled value_of_sum(const TensorTarget& target, const TensorSum& sum) {
  const Labeled& result = target.result;
  AxisSet axes = sum.index == nullptr ? 0 : set_of(scattered_axis(result, *sum.index));
  for (const TensorSum* each = &sum; each != nullptr; each = each->next)
    axes |= axes_of(each->factors) & ~each->summed;
  return AxisExtents({&result, 1}).packed(sum.type, result.by_stride(axes));
}

void evaluate_sum(const TensorDevice& device, const TensorTarget& target, const TensorSum& sum) {
  if (target.result.size() == 0) return;
  const bool rehearses = device.arena->rehearsal != nullptr;
  if (!rehearses) check_gathers(device, target.epilogue.tensors);
  for (const TensorSum* each = &sum; each != nullptr; each = each->next) {
    if (!has_indices(*each)) continue;
    if (rehearses) return;  // the steps depend on the indices, which a rehearsal does not read
    for (const TensorFactor& factor : each->factors) check_gathers(device, factor.tensors);
  }
  SumSteps steps(device, sum);
  if (sum.next == nullptr) return steps.run(target);
  const Labeled total = steps.with_memory(value_of_sum(target, sum));
  for (const TensorSum* each = &sum; each != nullptr; each = each->next)
    SumSteps(device, *each).run({.result = total, .adds = each != &sum});
  steps.store(as_factor(total), 1.0, target);
}

}  // namespace kmuon::detail
