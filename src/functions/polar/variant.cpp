#include <kmuon/functions/polar/variant_code.hpp>

namespace kmuon::detail {

VariantParts rehearsed(std::string name, int steps, VariantCode code) {
  VariantParts parts{std::move(name), std::make_shared<const VariantCode>(std::move(code))};
  const Quoted quoted{parts.name};
  require(steps >= 1 && steps <= max_steps, "variant ", quoted, " has ", steps,
          " steps; expected 1 to ", max_steps);
  const auto rehearse = [&](int step) {
    Rehearsal rehearsal{.value = 1};
    Arena arena(rehearsal);
    const auto engine =
        make_engine<double>(DefaultHostExecutor(), EngineKind::portable, Precision::fp64, arena);
    const auto r = engine.scratch(1, 1), h = engine.scratch(1, 1), t = engine.scratch(1, 1),
               u = engine.scratch(1, 1);
    rehearsal.unset = {operand_in(h).data, operand_in(t).data, operand_in(u).data};
    parts.code->on_host.form_h(engine, step, r, h, t, u);
    require(std::ranges::count(rehearsal.unset, operand_in(h).data) == 0, "it never assigns to h");
    parts.reads_values = parts.reads_values || rehearsal.reads_values;
    parts.products.push_back(rehearsal.products);
  };
  for (int step = 0; step < steps; ++step)
    concerning([&] { rehearse(step); }, "step ", step, " of variant ", quoted);
  return parts;
}

const VariantParts& parts_of(const Variant& variant) { return variant.parts_; }

}  // namespace kmuon::detail
