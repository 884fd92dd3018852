#include <kmuon/kmuon.h>

#include "support/folder.hpp"
#include "support/views.hpp"

namespace kmuon::test {
namespace {

TEST_SUITE_BEGIN("capi");

#define CHECK_STATUS(status, part, call)                             \
  do {                                                               \
    CHECK((call) == status);                                         \
    const std::string message = kmuon_last_error();                  \
    CHECK_MESSAGE(message.find(part) != std::string::npos, message); \
  } while (false)

struct FromC {
  kmuon_optimizer* optimizer = nullptr;
  int group = -1;

  FromC() {
    REQUIRE(kmuon_create(KMUON_HOST, &optimizer) == KMUON_OK);
    REQUIRE(kmuon_add_group(optimizer, "muon", &group) == KMUON_OK);
  }
  FromC(const FromC&) = delete;
  FromC& operator=(const FromC&) = delete;
  ~FromC() { kmuon_destroy(optimizer); }
};

/// What C calls an execution space's stream.
struct Stream {
  template <class Space>
  explicit Stream([[maybe_unused]] const Space& exec) {
    if constexpr (requires { exec.cuda_stream(); }) handle_ = exec.cuda_stream();
    if constexpr (requires { exec.hip_stream(); }) handle_ = exec.hip_stream();
    if constexpr (requires { exec.sycl_queue(); }) handle_ = &exec.sycl_queue();
  }
  [[nodiscard]] void* handle() const { return handle_; }

 private:
  void* handle_ = nullptr;
};

TEST_CASE("a column-major array gets the step of the matrix that it holds") {
  const FromC c;
  ReferenceMuon reference{noise(30, 10, 0), 0.5, 0.1, 0.95, false, std::sqrt(3.0)};
  Dense w = transpose(reference.weight);
  const Dense dw = transpose(noise(30, 10, 1));
  const kmuon_layout layout{2, {30, 10}, KMUON_FP64, KMUON_COLUMN_MAJOR};
  int parameter = -1;
  CHECK(kmuon_set(c.optimizer, c.group, "lr", 0.5) == KMUON_OK);
  CHECK(kmuon_set(c.optimizer, c.group, "nesterov", 0) == KMUON_OK);
  CHECK(kmuon_set_text(c.optimizer, c.group, "precision", "fp64") == KMUON_OK);
  CHECK(kmuon_set_text(c.optimizer, c.group, "runs", "[3, 2]") == KMUON_OK);
  CHECK(kmuon_set(c.optimizer, KMUON_OPTIMIZER, "clip", 1e6) == KMUON_OK);
  CHECK(kmuon_add(c.optimizer, c.group, "w", w.values.data(), nullptr, &layout, &parameter) ==
        KMUON_OK);
  CHECK(kmuon_step(c.optimizer, nullptr) == KMUON_OK);
  CHECK(kmuon_set_gradient(c.optimizer, parameter, dw.values.data()) == KMUON_OK);
  kmuon_report report{};
  CHECK(kmuon_step_local(c.optimizer, -1, &report) != KMUON_OK);
  CHECK(kmuon_step_local(c.optimizer, 8, &report) == KMUON_OK);
  reference.step(transpose(dw));
  CHECK(error(transpose(w), reference.weight) < 1e-12);
  CHECK(report.gradient_norm == doctest::Approx(norm(dw)));

  const Dense before = w;
  CHECK(kmuon_orthogonalize(KMUON_HOST, w.values.data(), w.values.data(), &layout,
                            R"({"steps": 3})") == KMUON_OK);
  CHECK(error(w, exact_ns(before, jordan(3))) < 1e-5);
}

TEST_CASE("a step can be queued, and asked for its report later") {
  const FromC c;
  Dense w{2, 2}, dw = filled(2, 2, 1);
  const kmuon_layout layout{2, {2, 2}, KMUON_FP64};
  CHECK(kmuon_add(c.optimizer, c.group, "w", w.values.data(), dw.values.data(), &layout, nullptr) ==
        KMUON_OK);
  CHECK(kmuon_set(c.optimizer, KMUON_OPTIMIZER, "capturable", 1) == KMUON_OK);
  CHECK(kmuon_queue_step(c.optimizer) == KMUON_OK);
  dw(0, 0) = NAN;
  CHECK(kmuon_queue_step(c.optimizer) == KMUON_OK);
  kmuon_report report{};
  CHECK(kmuon_last_report(c.optimizer, &report) == KMUON_OK);
  CHECK((report.step == 1 && report.skipped == 1));
  CHECK_STATUS(KMUON_INVALID_ARGUMENT, "NULL", kmuon_last_report(c.optimizer, nullptr));
  CHECK(kmuon_set(c.optimizer, c.group, "tolerance", 0.1) == KMUON_OK);
  CHECK_STATUS(KMUON_INVALID_ARGUMENT, "tolerance", kmuon_queue_step(c.optimizer));
}

TEST_CASE("a code's own restart goes through the state") {
  const FromC first, second;
  Dense w = noise(10, 30, 0), restarted = w;
  const Dense dw = noise(10, 30, 1);
  const kmuon_layout layout{2, {30, 10}, KMUON_FP64, KMUON_COLUMN_MAJOR};
  CHECK(kmuon_add(first.optimizer, 0, "w", w.values.data(), dw.values.data(), &layout, nullptr) ==
        KMUON_OK);
  CHECK(kmuon_add(second.optimizer, 0, "w", restarted.values.data(), dw.values.data(), &layout,
                  nullptr) == KMUON_OK);
  void *from = &w, *to = nullptr;
  CHECK(kmuon_state(first.optimizer, 0, "momentum", &from, nullptr) == KMUON_OK);
  CHECK(from == nullptr);
  CHECK_STATUS(KMUON_INVALID_ARGUMENT, "unknown buffer",
               kmuon_state(first.optimizer, 0, "m", &from, nullptr));

  CHECK(kmuon_step(first.optimizer, nullptr) == KMUON_OK);
  kmuon_layout found{};
  int64_t clock = 0;
  REQUIRE(kmuon_state(first.optimizer, 0, "momentum", &from, &found) == KMUON_OK);
  CHECK(std::tuple(found.rank, found.shape[0], found.type, found.order) ==
        std::tuple(2, 30, KMUON_FP64, KMUON_COLUMN_MAJOR));
  CHECK(static_cast<double*>(from)[17] == doctest::Approx(0.05 * dw.values[17]));
  CHECK(kmuon_clock(first.optimizer, 0, &clock) == KMUON_OK);
  CHECK(kmuon_reset_state(second.optimizer, 0, clock) == KMUON_OK);
  CHECK(kmuon_set_steps(second.optimizer, clock) == KMUON_OK);
  REQUIRE(kmuon_state(second.optimizer, 0, "momentum", &to, nullptr) == KMUON_OK);
  std::copy_n(static_cast<double*>(from), 300, static_cast<double*>(to));
  std::ranges::copy(w.values, restarted.values.begin());

  kmuon_report report{};
  for (const FromC* c : {&first, &second}) CHECK(kmuon_step(c->optimizer, &report) == KMUON_OK);
  CHECK(report.step == 2);
  CHECK(restarted == w);
}

TEST_CASE("a group with the role soap steps along the signs in the first gradient's bases") {
  const FromC c;
  Dense w{6, 6}, dw = noise(6, 6, 1);
  const Svd first(dw);
  const kmuon_layout layout{2, {6, 6}, KMUON_FP64, KMUON_ROW_MAJOR};
  int group = -1;
  REQUIRE(kmuon_add_group(c.optimizer, "soap", &group) == KMUON_OK);
  CHECK(kmuon_set(c.optimizer, group, "lr", 1) == KMUON_OK);
  CHECK(kmuon_set(c.optimizer, group, "max_precond_dim", 6) == KMUON_OK);
  CHECK(kmuon_add(c.optimizer, group, "w", w.values.data(), dw.values.data(), &layout, nullptr) ==
        KMUON_OK);
  CHECK(kmuon_step(c.optimizer, nullptr) == KMUON_OK);
  const Dense turned = noise(6, 6, 2);
  std::ranges::copy((first.u * turned * first.vt).values, dw.values.begin());
  CHECK(kmuon_step(c.optimizer, nullptr) == KMUON_OK);
  const Dense signs = tabulate(6, 6, [&](Index i, Index j) { return turned(i, j) > 0 ? -1 : 1; });
  CHECK(error(w, first.u * signs * first.vt) < 1e-5);
  void* basis = nullptr;
  REQUIRE(kmuon_state(c.optimizer, 0, "right_basis.0", &basis, nullptr) == KMUON_OK);
  CHECK(std::abs(*static_cast<double*>(basis)) == doctest::Approx(std::abs(first.vt(0, 0))));
}

TEST_CASE("Hyperball trains in fp64, and KL-SOAP takes over its weights in fp32") {
  const FromC first, second;
  const Folder folder;
  const Dense start = noise(6, 9, 0), dw = noise(6, 9, 1);
  Dense w = start;
  kmuon_layout layout{2, {6, 9}, KMUON_FP64};
  CHECK(kmuon_set(first.optimizer, 0, "hyperball", 1) == KMUON_OK);
  CHECK(kmuon_set(first.optimizer, 0, "lr", 0.5) == KMUON_OK);
  CHECK(kmuon_add(first.optimizer, 0, "w", w.values.data(), dw.values.data(), &layout, nullptr) ==
        KMUON_OK);
  CHECK(kmuon_step(first.optimizer, nullptr) == KMUON_OK);
  CHECK((error(w, start) > 0.3 && norm(w) == doctest::Approx(norm(start))));
  CHECK(kmuon_save(first.optimizer, folder.path.c_str()) == KMUON_OK);

  std::vector<float> narrow(54), gradient(54, 1);
  int group = -1;
  layout.type = KMUON_FP32;
  REQUIRE(kmuon_add_group(second.optimizer, "soap", &group) == KMUON_OK);
  CHECK(kmuon_set(second.optimizer, group, "kl", 1) == KMUON_OK);
  CHECK(kmuon_add(second.optimizer, group, "w", narrow.data(), gradient.data(), &layout, nullptr) ==
        KMUON_OK);
  CHECK(kmuon_load_weights(second.optimizer, folder.path.c_str()) == KMUON_OK);
  CHECK(narrow == std::vector<float>(w.values.begin(), w.values.end()));
  CHECK(kmuon_step(second.optimizer, nullptr) == KMUON_OK);
  void* eigenvalues = nullptr;
  REQUIRE(kmuon_state(second.optimizer, 0, "left_eigenvalues.0", &eigenvalues, nullptr) ==
          KMUON_OK);
  CHECK(*static_cast<float*>(eigenvalues) == doctest::Approx(1));  // the root mean square
}

TEST_CASE("work goes onto the stream that is given") {
  const Exec exec = detail::new_instance(Exec{});
  const Stream stream(exec);
  const Dense g = noise(10, 30, 1);
  const auto w = view_of<double>(Dense{10, 30}), dw = view_of<double>(g);
  const kmuon_layout layout{2, {10, 30}, KMUON_FP64};
  kmuon_optimizer* optimizer = nullptr;
  int group = 0;
  REQUIRE(kmuon_create_on_stream(stream.handle(), nullptr, &optimizer) == KMUON_OK);
  CHECK(kmuon_add_group(optimizer, "muon", &group) == KMUON_OK);
  CHECK(kmuon_add(optimizer, group, "w", w.data(), dw.data(), &layout, nullptr) == KMUON_OK);
  CHECK(kmuon_step(optimizer, nullptr) == KMUON_OK);
  // It follows the step without a wait, which only the order of one stream allows.
  CHECK(kmuon_orthogonalize_on_stream(stream.handle(), w.data(), w.data(), &layout,
                                      R"({"steps": 0})") == KMUON_OK);
  kmuon_destroy(optimizer);
  CHECK(error(dense(w), -1 / norm(exact_ns(g)) * exact_ns(g)) < 1e-4);
  if (stream.handle() == nullptr)
    CHECK_STATUS(KMUON_INVALID_ARGUMENT, "the stream must be NULL",
                 kmuon_create_on_stream(&group, nullptr, &optimizer));
}

TEST_CASE("every mistake is a status and a message, and changes nothing") {
  const FromC c;
  constexpr kmuon_status invalid = KMUON_INVALID_ARGUMENT;
  float w[4] = {};
  const auto add = [&](kmuon_layout layout) {
    return kmuon_add(c.optimizer, c.group, "w", w, nullptr, &layout, nullptr);
  };
  CHECK_STATUS(invalid, "\"optimizer\" is NULL", kmuon_step(nullptr, nullptr));
  CHECK_STATUS(invalid, "the group is 7", kmuon_set(c.optimizer, 7, "lr", 1));
  CHECK_STATUS(invalid, "the parameter is 0", kmuon_set_gradient(c.optimizer, 0, w));
  CHECK_STATUS(invalid, "expected one of lr, weight_decay",
               kmuon_set(c.optimizer, c.group, "rate", 1));
  CHECK_STATUS(invalid, "lr is -1", kmuon_set(c.optimizer, c.group, "lr", -1));
  CHECK_STATUS(invalid, "lr is nan", kmuon_set(c.optimizer, c.group, "lr", NAN));
  CHECK_STATUS(invalid, "a whole number", kmuon_set(c.optimizer, c.group, "steps", 2.5));
  CHECK_STATUS(invalid, "is not JSON", kmuon_set_text(c.optimizer, c.group, "runs", "[3,"));
  CHECK_STATUS(invalid, "\"w\": the rank is 9", add({9}));
  CHECK_STATUS(invalid, "the type is 6", add({2, {2, 2}, 6}));
  CHECK_STATUS(invalid, "is not a matrix", add({1, {4}}));
  CHECK_STATUS(invalid, "destroy them first", kmuon_finalize());
  CHECK_STATUS(KMUON_BAD_FILE, "no/such", kmuon_load(c.optimizer, "no/such"));
  CHECK_STATUS(KMUON_BAD_FILE, "no/such", kmuon_load_weights(c.optimizer, "no/such"));
  kmuon_optimizer* other = nullptr;
  CHECK_STATUS(invalid, "MPI", kmuon_create_on_ranks(KMUON_HOST, 0, &other));
  double lr = 0;
  CHECK(kmuon_get(c.optimizer, c.group, "lr", &lr) == KMUON_OK);
  CHECK(lr == 1e-3);
}

}  // namespace
}  // namespace kmuon::test
