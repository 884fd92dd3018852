// The accuracy promise of `fast`: on momenta from training, and against a search for bad inputs.
#include "on_gpu.hpp"
#include "search/climb.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("functions");

constexpr bool on_cpu = detail::runs_on_host<Exec>;

Orthogonalizer with_options(const NewtonSchulz& options) {
  return [options](const Dense& input) {
    const auto view = view_of(input);
    orthogonalize(Exec{}, view, view, options);
    return dense(view);
  };
}

Orthogonalizer on_gpu(const NewtonSchulz& options) {
  return [options](const Dense& input) { return as_on_gpu({input}, options).front().result; };
}

// A tanh network that learns to copy a random one, on inputs whose variances fall like a power.
struct Student {
  static constexpr std::array<Index, 5> widths{384, 256, 320, 64, 24};

  double falling;
  Optimizer<> optimizer;
  std::vector<Kokkos::View<float**, Right>> weights, gradients;
  std::vector<Parameter> parameters;
  std::vector<Dense> teacher;

  explicit Student(double exponent) : falling(exponent) {
    const auto group = optimizer.add_group(Muon{.lr = 0.02});
    for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
      const double scale = 1 / std::sqrt(widths[i]);
      teacher.push_back(scale * noise(widths[i + 1], widths[i], 100 + i));
      weights.push_back(view_of(scale * noise(widths[i + 1], widths[i], i)));
      gradients.push_back(view_of(teacher.back()));
      parameters.push_back(optimizer.add(group, std::to_string(i), weights[i], gradients[i]));
    }
  }

  static std::vector<Dense> activations(const std::vector<Dense>& layers, const Dense& inputs) {
    std::vector all{inputs};
    for (const Dense& layer : layers) {
      Dense& outputs = all.emplace_back(blas_product(layer, all.back()));
      for (double& value : outputs.values) value = std::tanh(value);
    }
    return all;
  }

  double step() {
    const Dense white = noise(widths[0], 128, 1000 + optimizer.steps());
    const Dense inputs = tabulate(white.rows, white.cols, [&](Index i, Index j) {
      return white(i, j) * std::pow(static_cast<double>(i + 1) / 64, -falling / 2);
    });
    std::vector<Dense> layers(weights.size());
    std::ranges::transform(weights, layers.begin(), [](const auto& w) { return dense(w); });
    const std::vector<Dense> seen = activations(layers, inputs);
    Dense slope = seen.back() - activations(teacher, inputs).back();
    const double loss = norm(slope);
    for (std::size_t i = layers.size(); i-- > 0;) {
      for (std::size_t k = 0; k < slope.values.size(); ++k)
        slope.values[k] *= 1 - seen[i + 1].values[k] * seen[i + 1].values[k];
      fill(gradients[i], blas_product(slope, transpose(seen[i])));
      slope = blas_product(transpose(layers[i]), slope);
    }
    optimizer.step();
    return loss;
  }
};

TEST_CASE("on momenta from training, fast has at most a fifth of PyTorch's error") {
  int deflated = 0, in_batches = 0;
  for (const auto& training : {std::pair(0.25, 3), {0.25, 30}, {1.0, 3}, {1.0, 30}}) {
    const double falling = training.first;
    const int steps = training.second;
    Student student(falling);
    const double first_loss = student.step();
    double loss = first_loss;
    while (student.optimizer.steps() < steps) loss = student.step();
    CHECK(loss < first_loss);
    for (std::size_t i = 0; i < student.weights.size(); ++i) {
      const auto momentum = view_of(dense(student.weights[i]));
      student.optimizer.export_state(student.parameters[i], StateBuffer::momentum, momentum);
      const Dense input = dense(momentum), exact = exact_ns(input);
      INFO("layer ", i, " after ", steps, " steps, with variances like k^-", falling);
      deflated += int{orthogonalize(Exec{}, momentum, momentum).saved_steps > 0};
      const double allowed = error(pytorch_ns(input), exact) / 5;
      CHECK(error(dense(momentum), exact) <= allowed);
      CHECK(error(on_gpu({})(input), exact) <= allowed);
      if (std::min(input.rows, input.cols) < 256) continue;
      const Orthogonalized one = as_on_gpu({input}, {.deflation = Deflation::on}).front();
      in_batches += int{one.taken.saved_steps > 0};
      CHECK(error(one.result, exact) <= allowed);
    }
  }
  CHECK(deflated >= (on_cpu ? 4 : 0));  // or this would say nothing about deflation
  CHECK(in_batches >= 2);
}

TEST_CASE("ones with a doubled row and a raised diagonal do not overshoot") {
  for (const double raised : {6.0, 5.0, 8.0}) {
    const Dense input = tabulate(256, 380, [&](Index i, Index j) {
      return (i == 0 ? 2 : 1) + (i == j && i < 218 ? raised : 0);
    });
    const Dense result = with_options({})(input);
    CHECK(score(input, result).share() <= 1);
    if (raised == 6) CHECK(std::abs(Svd(result).sigma[0] - 1.193) < 0.05);
  }
}

TEST_CASE("a deflated run that fails the probe gives way to the plain runs") {
  NEEDS("the x86 engine", runs_here(EngineKind::x86, Precision::int16))
  const Dense input = hidden_ties();
  const auto view = view_of(input);
  CHECK(orthogonalize(Exec{}, view, view).runs == std::vector{3, 2});
  CHECK(dense(view) == with_options({.precision = Precision::int16})(input));
  CHECK(score(input, dense(view)).share() <= 1);
  CHECK(score(input, with_options({.runs = {5}})(input)).error >
        2 * score(input, dense(view)).error);
}

TEST_CASE("what the search once found stays mended") {
  const std::vector<Structured> findings{
      {270,
       360,
       {{Term::constant, -0.33809724973723404, 1, 0, 0.0033, 1, 0.32415, 1, 0},
        {Term::constant, -0.41094515350432453, 1, 0, 0, 0.25715, 0, 1, 0},
        {Term::diagonal, -0.33760058631837248, 1, 0, 0, 0.44919, 0.971, 1, 0},
        {Term::diagonal, -0.96088866592262656, 1, 0.7418, 0.005, 0.12764, 0.688, 1, 0}}},
      {277,
       372,
       {{Term::constant, -0.21589823297330357, -1, 0.0928, 0, 0.47165, 1, 1, 0},
        {Term::constant, -0.3410841196530312, -1, 0, 0, 1, 1, 1, 0},
        {Term::constant, -0.18854581986768615, 1, 0, 0, 1, 0.09114, 1, 0},
        {Term::diagonal, -0.52513529431009287, 1, 0.0057, 0.0029, 0.55203, 0.54458, 1, 0},
        {Term::diagonal, -3.8665513940178773, 1, 0, 0.0115, 1, 0.93992, 1, 0}}},
      {259,
       665,
       {{Term::constant, -0.34707588600562855, -1, 0.3545730954277258, 0, 1, 1, 2, 16},
        {Term::constant, -0.30285496152085811, 1, 0.069707343605767497, 0.28380358892470819, 1, 1,
         1, 68},
        {Term::diagonal, -0.55101243436658565, 1, 0.0078830034784762026, 0.0005681470284978115,
         0.44533751942768574, 1, 1, 7},
        {Term::few_values, -1.4914310907345723, 1, 0.18451209784952696, 0.28307445799888797, 1,
         0.10801583508341163, 64, 90},
        {Term::diagonal, -2.8876047761231067, 1, 0.20872694939829162, 0.015191410136998712,
         0.075840560863921644, 0.93670587473243272, 9, 350}}},
      {276,
       802,
       {{Term::constant, 0, 1, 0.57134911584093573, 0.016385606070196755, 1, 0.023071092428622379,
         1, 158},
        {Term::cluster, -0.53315848048053416, 1, 0, 0.85293591632628485, 0.30450608891889797,
         0.62266516145884565, 36, 683},
        {Term::few_values, -3.803160352675707, 1, 0.019931062548936777, 0.088072449890342352, 1,
         0.071353036580386636, 103, 145}}}};
  for (const Structured& finding : findings) {
    INFO(finding);
    const Dense input = finding.matrix();
    CHECK(score(input, with_options({})(input)).share() <= 1);
  }
}

TEST_CASE("`you` does not overshoot in fp16 on two clusters and a diagonal") {
  const Structured finding{
      34,
      93,
      {{Term::cluster, 0.13533482727209437, -1, 0.12545052552362759, 0.0083018195608743246,
        0.51404898216356976, 0.10574306574506133, 6, 413},
       {Term::cluster, -3.7166307686629514, 1, 0.25299998998380163, 0, 1, 0.13345346396304883, 316,
        594},
       {Term::diagonal, -3.1751674426344474, -1, 0.041817234042734561, 0.21831750250037901, 1, 1, 7,
        158}}};
  const NewtonSchulz options{.schedule = Schedule::named("you")};
  const Dense input = finding.matrix();
  CHECK(score(input, on_gpu(options)(input), {polynomials_of(options.schedule), true}).share() <
        0.5);
}

TEST_CASE("fp16 carries what rounding a nearly constant matrix loses") {
  const Dense input = tabulate(40, 100, [](Index i, Index j) {
    return static_cast<float>(1.37 + (i == j ? 5e-4 : 0) + (i < 9 && j < 30 ? 4e-4 : 0));
  });
  const Dense exact = exact_ns(input);
  for (const Algorithm algorithm : {Algorithm::standard, Algorithm::gram}) {
    const NewtonSchulz options{.precision = Precision::fp16, .algorithm = algorithm};
    CHECK(error(on_gpu(options)(input), exact) < 0.03);
    CHECK(error(with_options(options)(transpose(input)), transpose(exact)) < 0.03);
  }
  const NewtonSchulz deflating{.precision = Precision::fp16, .deflation = Deflation::on};
  CHECK(error(on_gpu(deflating)(input), exact) < 0.03);
  CHECK(error(with_options(deflating)(input), exact) < 0.03);
}

TEST_CASE("a GPU gives up deflating where the rounding of R has moved a weak pair") {
  const Dense input = moved_weak_pair();
  CHECK(score(input, deflated_on_gpu(input).result, {.is_fp16 = true}).share() < 0.5);
}

TEST_CASE("steep schedules are right on rows and columns that repeat") {
  const Dense gaussian = noise(400, 600, 1);
  for (const auto& test : {std::pair("cans", 2), {"deepseek", 30}}) {
    const Schedule schedule = Schedule::named(test.first);
    for (const bool of_rows : {true, false}) {
      const Dense input = tabulate(400, 600, [&](Index i, Index j) {
        return of_rows ? gaussian(i % test.second, j) : gaussian(i, j % test.second);
      });
      INFO(test.first);
      CHECK(error(with_options({.schedule = schedule})(input),
                  ExactNs(input, polynomials_of(schedule)).result) < 0.05);
    }
  }
}

TEST_CASE("dependent rows in a GPU's block of vectors do not tilt its pairs") {
  const Structured finding{
      96,
      162,
      {{Term::cluster, -0.00012002, 1, 0.0910515, 0.252098, 0.0181902, 1, 1, 840},
       {Term::diagonal, -2.7250589, 1, 0.0734241, 0.26275, 0.685803, 0.271873, 4, 629}}};
  const Svd svd(noise(128, 256, 7));
  for (const Dense& input :
       {finding.matrix(), svd.with([](Index k) { return std::pow(k + 1, -1.3); }),
        svd.with([](Index k) { return std::pow(0.1, k); })}) {
    const Orthogonalized one = deflated_on_gpu(input, Precision::fp32);
    CHECK(one.taken.saved_steps == 3);
    CHECK(error(one.result, exact_ns(input)) < 0.002);
  }
}

TEST_CASE("the search finds what one unchecked run does in fp32") {
  const auto one_run =
      with_options({.precision = Precision::fp32, .runs = {5}, .engine = EngineKind::portable});
  const Finding worst = climb(one_run, {24, 48}, 1, 400);
  INFO(worst);
  CHECK(worst.score.share() >
        10 * climb(with_options({.engine = EngineKind::portable}), {24, 48}, 1, 400).score.share());
}

struct Territory {
  std::string name;
  Orthogonalizer orthogonalizer;
  Sides sides;
  int climbs;  // of the long search
  int trials;
  Promise promise{};
};

// Each of the ways that `fast` takes with `jordan`. Small sides allow more trials of the same way.
std::vector<Territory> ways_of_jordan() {
  const Promise fp16{.is_fp16 = true};
  const NewtonSchulz runs{.algorithm = Algorithm::gram}, deflating{.deflation = Deflation::on};
  const NewtonSchulz wide{.precision = Precision::fp32, .deflation = Deflation::on};
  std::vector<Territory> all{{"fp32", with_options({}), {1, on_cpu ? 48 : 32}, 6, 2000},
                             {"a GPU's single steps", on_gpu({}), {33, 64}, 5, 800, fp16},
                             {"a GPU's single steps", on_gpu({}), {65, 383}, 2, 200, fp16},
                             {"a GPU's runs", on_gpu(runs), {33, 64}, 5, 800, fp16},
                             {"a GPU's runs", on_gpu({}), {384, 1024}, 1, 100, fp16},
                             {"a GPU's deflation", on_gpu(deflating), {64, 96}, 5, 600, fp16},
                             {"a GPU's deflation", on_gpu(deflating), {384, 1024}, 1, 100, fp16},
                             {"a GPU's deflation in fp32", on_gpu(wide), {64, 96}, 2, 600}};
  if (!on_cpu) return all;
  all.push_back({"two runs in int16", with_options({}), {49, 255}, 4, 800});
  all.push_back({"deflation in int16", with_options({}), {256, 320}, 2, 500});
  all.push_back({"deflation in int16", with_options({}), {384, 1024}, 1, 100});
  all.push_back({"deflation in fp32", with_options(wide), {256, 320}, 1, 200});
  all.push_back({"deflation in fp32", with_options(wide), {384, 1024}, 1, 50});
  return all;
}

std::vector<Territory> territories() {
  std::vector<Territory> all = ways_of_jordan();
  for (const std::string_view name : Schedule::names()) {
    if (name == "jordan") continue;
    const NewtonSchulz options{.schedule = Schedule::named(name)};
    const Polynomials steps = polynomials_of(options.schedule);
    all.push_back({std::string(name), with_options(options), {16, 160}, 3, 400, {steps, !on_cpu}});
    all.push_back(
        {std::string(name) + " on a GPU", on_gpu(options), {33, 64}, 3, 400, {steps, true}});
  }
  return all;
}

TEST_CASE("a short search for bad inputs finds none") {
  for (const Territory& territory : territories()) {
    if (territory.sides.least >= 384) continue;
    const Finding worst = climb(territory.orthogonalizer, territory.sides, 1, territory.trials / 32,
                                territory.promise);
    INFO(territory.name, ": ", worst);
    CHECK(worst.score.share() <= 1);
  }
}

// `./dev search` runs this.
TEST_CASE("a long search for bad inputs" * doctest::test_suite("search") * doctest::skip()) {
  const unsigned seed = doctest::getContextOptions()->rand_seed;
  for (const Territory& territory : territories()) {
    const std::string name = detail::concat(territory.name, " from ", territory.sides.least);
    SUBCASE(name.c_str()) {
      Finding worst{};
      for (int i = 0; i < territory.climbs; ++i) {
        const Finding found = climb(territory.orthogonalizer, territory.sides, 1000 * seed + i,
                                    territory.trials, territory.promise);
        if (found.score.share() >= worst.score.share()) worst = found;
      }
      MESSAGE(name, ", seed ", seed, ": ", worst);
      CHECK(worst.score.share() <= 1);
    }
  }
}

}  // namespace
}  // namespace kmuon::test
