#include "cases.hpp"

#include <CLI/CLI.hpp>
#include <bit>
#include <iostream>
#include <regex>

#include "../product.hpp"
#include "native.hpp"

#include <kmuon/kernels/hardware.hpp>

namespace kmuon::bench {
namespace {

using Names = std::vector<std::string>;

constexpr detail::Processor sweep_processor = detail::processor_of<Kokkos::DefaultExecutionSpace>;
constexpr Index most_elements = Index{1} << 30;  // LAPACK counts in int

std::vector<SweepEntry> all_variants(const std::vector<SweepEntry>& own) {
  std::vector<SweepEntry> all;
  for (const std::string_view name : Schedule::names())
    all.push_back({std::string(name), {.schedule = Schedule::named(name)}});
  all.push_back({"aol-scaled", {.scaling = Scaling::aol}});
  all.push_back({"jordan-standard", {.algorithm = Algorithm::standard}});
  all.push_back({"jordan-one-run", {.runs = {5}}});
  all.push_back({"jordan-undeflated", {.deflation = Deflation::off}});
  all.push_back({"jordan-deflated", {.deflation = Deflation::on}});
  all.push_back({"polar-express-8", {.schedule = Schedule::named("polar-express"), .steps = 8}});
  const Variant qdwh(Qdwh{});
  all.push_back({"qdwh", {.variant = qdwh}});
  for (const std::string tolerance : {"1e-2", "1e-4", "1e-10"}) {
    all.push_back({"polar-express-" + tolerance, {.tolerance = std::stod(tolerance)}});
    all.push_back({"qdwh-" + tolerance, {.tolerance = std::stod(tolerance), .variant = qdwh}});
  }
  for (const SweepEntry& entry : own) {
    detail::require(std::regex_match(entry.name, std::regex(R"([\w.+-]+)")) &&
                        std::ranges::count(all, entry.name, &SweepEntry::name) == 0,
                    "a variant is named ", detail::Quoted{entry.name},
                    "; expected a new name of letters, digits and _.+-");
    all.push_back(entry);
  }
  return all;
}

void require_room(const Input& input, Index batch) {
  detail::require(input.rows * input.cols <= most_elements / batch, batch, " matrices of ",
                  input.rows, "x", input.cols, " are more than 2^30 elements");
}

struct SweepFlags {
  Names variants, precisions, engines, files;
  Names spectra{"inverse"};
  Names shapes{"32x96", "128x128", "512x512", "256x1024", "768x3072"};
  std::vector<Index> batches;
  std::vector<int> roots{4, 2, 1};
  bool consecutive = false;

  [[nodiscard]] std::vector<Input> inputs() const {
    if (consecutive) return consecutive_inputs(files);
    std::vector<Input> all;
    for (const std::string& file : files) {
      for (Input& input : inputs_in(file, std::filesystem::path(file).stem())) {
        detail::require(std::ranges::count(all, input.name, &Input::name) == 0,
                        "two matrices are named ", input.name, "; rename a file");
        all.push_back(std::move(input));
      }
    }
    for (const std::string& shape : files.empty() ? shapes : Names{}) {
      std::smatch sides;
      detail::require(
          std::regex_match(shape, sides, std::regex(R"(([1-9]\d{0,8})x([1-9]\d{0,8}))")),
          "a shape is ", detail::Quoted{shape}, "; expected one like 768x3072");
      for (const std::string& spectrum : spectra)
        all.push_back(synthetic_input(spectrum, std::stol(sides[1]), std::stol(sides[2])));
    }
    return all;
  }

  [[nodiscard]] std::vector<EngineKind> engines_in(Precision precision, bool varied) const {
    std::vector<EngineKind> found = engines_for(precision);
    std::erase_if(found, [&](EngineKind engine) {
      if (!engines.empty()) return !lists(engines, name_of(engine));
      return !varied && engine != detail::choose_engine({}, precision, sweep_processor);
    });
    return found;
  }

  [[nodiscard]] std::vector<Index> batches_of(Index elements, bool varied) const {
    if (!batches.empty()) return batches;
    const auto many = static_cast<Index>(std::bit_floor<std::uint64_t>((1 << 21) / elements));
    return varied && many > 1 ? std::vector<Index>{1, many} : std::vector<Index>{1};
  }

  static bool lists(const Names& names, std::string_view name) {
    return std::ranges::count(names, name) > 0;
  }

  void add_cases(const std::shared_ptr<const Input>& input, SweepEntry variant, bool varied,
                 std::vector<Case>& cases) const {
    NewtonSchulz& options = variant.options;
    const auto add = [&](EngineKind engine, bool is_native = false) {
      options.engine = engine;
      detail::validate(options, sweep_processor);
      for (const Index batch : batches_of(input->rows * input->cols, varied)) {
        require_room(*input, batch);
        cases.push_back({input, variant, batch, is_native});
      }
    };
    options.precision = Precision::fast;
    options.engine = EngineKind::automatic;
    const Choice fast = detail::choose(options, input->rows, input->cols, sweep_processor);
    const bool converges = detail::tolerance_of(options) || detail::is_function(options);
    const bool is_plain = !converges && !options.variant && options.scaling == Scaling::frobenius;
    for (const std::string& name : precisions) {
      const Precision precision = options.precision = parse<Precision>(name);
      if (precision == Precision::fast) {
        // But for the report's headline, it is left out where another case is the very same.
        const bool repeats =
            !varied && !fast.may_deflate && lists(precisions, name_of(fast.precision));
        if (!repeats && (engines.empty() || lists(engines, name_of(fast.engine))))
          add(EngineKind::automatic);
        continue;
      }
      // A narrower one could not reach the tolerance, and a function has none.
      if (converges && precision != fast.precision &&
          precision < std::max(fast.precision, Precision::fp32))
        continue;
      for (const EngineKind engine : engines_in(precision, varied)) add(engine);
      if (is_plain && has_native(precision) &&
          (engines.empty() ? varied : lists(engines, "native")))
        add(EngineKind::automatic, true);
    }
  }

  void add_roots(const std::shared_ptr<const Input>& input, int p, bool varied,
                 std::vector<RootCase>& cases) const {
    const Index side = std::min(input->rows, input->cols);
    for (const Precision precision : {Precision::fp32, Precision::fp64}) {
      if (!lists(precisions, name_of(precision))) continue;
      const double tolerance = precision == Precision::fp32 ? 1e-3 : 1e-8;
      for (const EngineKind engine : engines_in(precision, varied)) {
        for (const Index batch : batches_of(side * side, varied)) {
          require_room(*input, batch);
          cases.push_back({input, p, {tolerance, 0, precision, engine}, batch});
        }
      }
    }
  }
};

}  // namespace

std::optional<SweepCall> read_call(int argc, char** argv, const std::vector<SweepEntry>& own) {
  const std::vector<SweepEntry> known = all_variants(own);
  SweepFlags flags;
  for (const SweepEntry& entry : known) flags.variants.push_back(entry.name);
  for (const auto name : spellings(Precision{}).names) flags.precisions.emplace_back(name);
  const auto kinds = spellings(EngineKind{}).names;
  Names engines(kinds.begin() + 1, kinds.end());
  engines.emplace_back("native");
  SweepCall call{detail::processor_name(), {}, {}, {}};

  CLI::App app(
      "Times Newton-Schulz and measures its accuracy, over the product of these lists.\n"
      "Unless engines or batches are listed, they vary only for jordan, and for\n"
      "the first variant and root.");
  app.footer(
      "Google Benchmark's flags apply too, such as --benchmark_filter=REGEX,\n"
      "--benchmark_out=FILE.json or FILE.csv, --benchmark_min_time and --benchmark_list_tests.");
  const auto list = [&](const char* name, auto& values, const char* meaning) {
    return app.add_option(name, values, meaning)->delimiter(',');
  };
  const auto* const variants =
      list("--variants", flags.variants, "All, unless only roots are listed")
          ->check(CLI::IsMember(flags.variants));
  const auto* const roots =
      list("--roots", flags.roots, "The p of inverse roots; all, unless only variants are listed")
          ->check(CLI::IsMember(flags.roots));
  list("--precisions", flags.precisions, "All by default")->check(CLI::IsMember(flags.precisions));
  list("--engines", flags.engines, "Those that cannot run a precision are passed over")
      ->check(CLI::IsMember(engines));
  list("--batches", flags.batches, "By default 1, and as many as make 2^21 elements")
      ->check(CLI::Range(Index{1}, most_elements));
  auto* const shapes = list("--shapes", flags.shapes, "ROWSxCOLS")->capture_default_str();
  auto* const spectra = list("--spectra", flags.spectra, "By default inverse: like 1/k")
                            ->check(CLI::IsMember(spectrum_names()));
  auto* const matrices =
      app.add_option("--matrices", flags.files, "safetensors files of your own matrices")
          ->excludes(shapes, spectra);
  app.add_flag("--consecutive", flags.consecutive,
               "Those files are a run's momenta, in the order of its steps")
      ->needs(matrices);
  app.add_option("--machine", call.machine, "Its name in reports")->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return std::nullopt;
  }

  if (*variants && !*roots) flags.roots.clear();
  if (*roots && !*variants) flags.variants.clear();
  for (const std::string& name : flags.variants)
    call.variants.push_back(*std::ranges::find(known, name, &SweepEntry::name));
  for (const Input& input : flags.inputs()) {
    const auto shared = std::make_shared<const Input>(input);
    for (const SweepEntry& variant : call.variants) {
      const bool varied = &variant == call.variants.data() || variant.name == "jordan";
      flags.add_cases(shared, variant, varied, call.cases);
    }
    for (const int p : flags.roots) flags.add_roots(shared, p, p == flags.roots[0], call.roots);
  }
  detail::require(!call.cases.empty() || !call.roots.empty(),
                  "none of these engines runs any of these variants in these precisions here");
  return call;
}

}  // namespace kmuon::bench
