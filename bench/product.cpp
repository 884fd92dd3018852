#include "product.hpp"

#include "workloads.hpp"

namespace kmuon::bench {
namespace {

template <Precision P>
std::function<void()> product_in(EngineKind kind, Index side, bool is_gram) {
  using T = Storage<P>;
  return [engine = std::make_shared<Engine<Exec, P>>(Exec{}, kind), a = noise<T>(1, side, side),
          b = noise<T>(1, side, side, 1), c = Stack<T>("kmuon::bench::result", 1, side, side),
          is_gram] {
    if (is_gram) {
      engine->assign(symmetric(c), gram(general(a)));
    } else {
      engine->assign(general(c), general(a) * general(b));
    }
  };
}

}  // namespace

std::function<void()> product(EngineKind kind, Precision precision, Index side, bool is_gram) {
  if (precision == Precision::int16) return product_in<Precision::int16>(kind, side, is_gram);
  if (precision == Precision::bf16) return product_in<Precision::bf16>(kind, side, is_gram);
  if (precision == Precision::fp16) return product_in<Precision::fp16>(kind, side, is_gram);
  if (precision == Precision::fp32) return product_in<Precision::fp32>(kind, side, is_gram);
  return product_in<Precision::fp64>(kind, side, is_gram);
}

std::vector<EngineKind> engines_for(Precision precision) {
  std::vector<EngineKind> engines;
  for (const std::string_view name : spellings(EngineKind{}).names) {
    const auto kind = parse<EngineKind>(name);
    if (kind == EngineKind::amx && precision != Precision::int16) continue;  // then it is `x86`
    if (name != "auto" && obstacle(kind, precision, detail::processor_of<Exec>).empty())
      engines.push_back(kind);
  }
  return engines;
}

}  // namespace kmuon::bench
