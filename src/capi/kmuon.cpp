#include <kmuon/kmuon.h>

#include <cstring>
#include <utility>
#include <variant>

#include <kmuon/kernels/hardware.hpp>

#include "../runtime/by_name.hpp"
#include "../runtime/runtime.hpp"
#include "layout.hpp"

struct kmuon_optimizer {
  kmuon::detail::AnyOptimizer core;
  kmuon::Place place;
  bool has_stream;
  std::vector<kmuon::detail::BuiltInGroup> groups{};
  std::vector<std::pair<kmuon::Parameter, kmuon_layout>> parameters{};
};

namespace kmuon::capi {
namespace {

using detail::require;

thread_local std::string last_error;
detail::QuietKokkos* own_kokkos = nullptr;  // not a static object, which would end it too late
bool kokkos_ended = false;
int live_optimizers = 0;

// Out of line, because g++ 16 miscompiles a handler that reaches a thread_local itself.
[[gnu::noinline]] kmuon_status failed(kmuon_status status, const char* message) {
  last_error = message;
  return status;
}

template <class Action>
kmuon_status guarded(const Action& action) noexcept {
  try {
    if (own_kokkos != nullptr) detail::admit_this_thread();
    std::optional<detail::KeepCurrentDevice> kept;  // but the start of Kokkos chooses one
    if (Kokkos::is_initialized()) kept.emplace();
    action();
    return KMUON_OK;
  } catch (const InvalidArgument& error) {
    return failed(KMUON_INVALID_ARGUMENT, error.what());
  } catch (const BadFile& error) {
    return failed(KMUON_BAD_FILE, error.what());
  } catch (const CommunicationError& error) {
    return failed(KMUON_COMMUNICATION_ERROR, error.what());
  } catch (const std::exception& error) {
    return failed(KMUON_ERROR, error.what());
  } catch (...) {
    return failed(KMUON_ERROR, "an exception of an unknown type");
  }
}

template <class T>
T* given(const char* name, T* pointer) {
  require(pointer != nullptr, "the argument ", detail::Quoted{name}, " is NULL");
  return pointer;
}

// Calls action(optimizer, execution space).
template <class Action>
kmuon_status with(kmuon_optimizer* optimizer, const Action& action) {
  return guarded([&] { given("optimizer", optimizer)->core.visit(action); });
}

// The work is `on_stream` if that is the caller's, who can then wait for it.
void finish_step(auto& core, const auto& exec, bool on_stream, kmuon_report* report) {
  if (report != nullptr) {
    const StepReport done = core.report();
    *report = {done.step, done.gradient_norm, int{done.skipped}};
  }
  if (!on_stream) detail::wait_for(exec);
}

std::optional<detail::DeviceExec> device_for(int memory, void* stream = nullptr) {
  require(Kokkos::is_initialized(), "Kokkos is not running; call kmuon_initialize first");
  if (!pick("memory", memory, {false, true})) return std::nullopt;
  if (stream == nullptr) return detail::DeviceExec{};
  const auto instance = detail::instance_on(stream);
  require(instance.has_value(), "kmuon was built without a GPU, so the stream must be NULL");
  return instance;
}

template <class T>
const T& numbered(const char* what, int index, const std::vector<T>& all) {
  require(index >= 0 && index < std::ssize(all), "the ", what, " is ", index,
          "; the optimizer has ", all.size(), ", numbered from 0");
  return all[index];
}

Communicator from_fortran([[maybe_unused]] int communicator) {
#ifdef KMUON_WITH_MPI
  require(detail::mpi_is_running(), "MPI is not running; call MPI_Init first");
  MPI_Comm comm = MPI_Comm_f2c(communicator);
  require(comm != MPI_Comm{}, communicator, " is not the handle of a communicator");
  return Communicator(comm);
#else
  throw InvalidArgument("kmuon was built without MPI");
#endif
}

kmuon_status create(int memory, void* stream, const int* communicator,
                    kmuon_optimizer** optimizer) {
  return guarded([&] {
    *given("optimizer", optimizer) = nullptr;
    const auto device = device_for(memory, stream);
    const Communicator comm =
        communicator == nullptr ? Communicator{} : from_fortran(*communicator);
    *optimizer = new kmuon_optimizer{{device, comm}, comm.place(), stream != nullptr};
    ++live_optimizers;
  });
}

constexpr kmuon_form no_form{};

// Those that KMUON_OPTIMIZER stands for.
struct OptimizerSettings {
  std::optional<double> clip;
  bool capturable;
  Distribution distribution;

  static void fields(auto& self, const auto& visit) {
    visit("clip", self.clip);
    visit("capturable", self.capturable);
    visit("strategy", self.distribution.strategy);
    visit("bucket_bytes", self.distribution.bucket_bytes);
    visit("bf16_wire", self.distribution.bf16_wire);
  }
};

// Calls action on a copy of some settings, and keeps the copy if it is valid.
template <class Action>
void with_settings(kmuon_optimizer* optimizer, int group, const Action& action) {
  given("optimizer", optimizer)->core.visit([&]<class Exec>(auto& core, const Exec&) {
    if (group == KMUON_OPTIMIZER) {
      OptimizerSettings copy{core.clip(), core.capturable(), core.distribution()};
      action(copy);
      detail::validate(copy.distribution);
      core.clip(copy.clip);
      if (copy.capturable != core.capturable()) core.capturable(copy.capturable);
      core.distribution() = copy.distribution;
      return;
    }
    const auto change = [&]<class Settings>(Group<Settings> handle) {
      Settings copy = core.settings(handle);
      action(copy);
      detail::RuleModel<Settings>(copy).validate(detail::processor_of<Exec>);
      core.settings(handle) = copy;
    };
    std::visit(change, numbered("group", group, optimizer->groups));
  });
}

void set(kmuon_optimizer* optimizer, int group, const char* name, const detail::json& value) {
  with_settings(optimizer, group,
                [&](auto& settings) { detail::set_by_name(settings, given("name", name), value); });
}

}  // namespace

extern "C" {

const char* kmuon_last_error() { return last_error.c_str(); }

kmuon_status kmuon_initialize() {
  return guarded([] {
    require(!kokkos_ended, "Kokkos cannot start again after kmuon_finalize");
    if (Kokkos::is_initialized()) return;
    own_kokkos = new detail::QuietKokkos;
    detail::admit_this_thread();
  });
}

kmuon_status kmuon_finalize() {
  return guarded([] {
    require(live_optimizers == 0, live_optimizers, " optimizers are left; destroy them first");
    kokkos_ended = kokkos_ended || own_kokkos != nullptr;
    delete std::exchange(own_kokkos, nullptr);
  });
}

kmuon_status kmuon_create(int memory, kmuon_optimizer** optimizer) {
  return create(memory, nullptr, nullptr, optimizer);
}

kmuon_status kmuon_create_on_ranks(int memory, int communicator, kmuon_optimizer** optimizer) {
  return create(memory, nullptr, &communicator, optimizer);
}

kmuon_status kmuon_create_on_stream(void* stream, const int* communicator,
                                    kmuon_optimizer** optimizer) {
  return create(KMUON_DEVICE, stream, communicator, optimizer);
}

void kmuon_destroy(kmuon_optimizer* optimizer) {
  live_optimizers -= int{optimizer != nullptr};
  guarded([=] { delete optimizer; });
}

kmuon_status kmuon_add_group(kmuon_optimizer* optimizer, const char* role, int* group) {
  return guarded([&] {
    auto& groups = given("optimizer", optimizer)->groups;
    given("group", group);
    groups.push_back(optimizer->core.add_group(given("role", role)));
    *group = static_cast<int>(groups.size()) - 1;
  });
}

kmuon_status kmuon_set(kmuon_optimizer* optimizer, int group, const char* name, double value) {
  return guarded([&] {
    require(std::isfinite(value), given("name", name), " is ", value, "; expected a finite number");
    const bool is_count = value >= 0 && value < 0x1p62 && value == std::floor(value);
    set(optimizer, group, name,
        is_count ? detail::json(std::uint64_t(value)) : detail::json(value));
  });
}

kmuon_status kmuon_set_text(kmuon_optimizer* optimizer, int group, const char* name,
                            const char* value) {
  return guarded([&] {
    const std::string_view text = given("value", value);
    const bool is_json = text == "null" || text.starts_with('[');
    set(optimizer, group, name, is_json ? detail::parse_setting(text) : detail::json(text));
  });
}

kmuon_status kmuon_get(kmuon_optimizer* optimizer, int group, const char* name, double* value) {
  const auto read = [&](const auto& field) {
    const detail::json found = detail::setting_json(field);
    *given("value", value) =
        found.is_boolean() ? double(found == true) : detail::Field{&found, name}.as<double>();
  };
  return guarded([&] {
    with_settings(optimizer, group, [&](auto& settings) {
      detail::with_setting(settings, given("name", name), read);
    });
  });
}

kmuon_status kmuon_add(kmuon_optimizer* optimizer, int group, const char* name, void* weight,
                       const void* gradient, const kmuon_layout* layout, int* parameter) {
  return kmuon_add_with_form(optimizer, group, name, weight, gradient, layout, &no_form, parameter);
}

kmuon_status kmuon_add_with_form(kmuon_optimizer* optimizer, int group, const char* name,
                                 void* weight, const void* gradient, const kmuon_layout* layout,
                                 const kmuon_form* form, int* parameter) {
  return with(optimizer, [&](auto& core, const auto& exec) {
    const AnyGroup own_group = detail::handle_of(numbered("group", group, optimizer->groups));
    const auto read_layout = [&] {
      return std::tuple(detail::ref_for(exec, array_at(weight, *layout, optimizer->place)),
                        form_of(*layout, *given("form", form)));
    };
    given("layout", layout);
    const auto [weights, whole_form] =
        detail::concerning(read_layout, "parameter ", detail::Quoted{given("name", name)});
    auto gradients = weights;
    gradients.data = const_cast<void*>(gradient);
    const Partition partition = partition_of(*layout);
    optimizer->parameters.emplace_back(
        gradient == nullptr ? core.add(own_group, name, weights, partition, whole_form)
                            : core.add(own_group, name, weights, gradients, partition, whole_form),
        *layout);
    if (parameter != nullptr) *parameter = static_cast<int>(optimizer->parameters.size()) - 1;
  });
}

kmuon_status kmuon_set_gradient(kmuon_optimizer* optimizer, int parameter, const void* gradient) {
  return with(optimizer, [&](auto& core, const auto& exec) {
    const auto& [own, layout] = numbered("parameter", parameter, optimizer->parameters);
    if (gradient == nullptr) return core.clear_gradient(own);
    core.set_gradient(own, detail::ref_for(exec, array_at(gradient, layout, optimizer->place)));
  });
}

kmuon_status kmuon_step(kmuon_optimizer* optimizer, kmuon_report* report) {
  return with(optimizer, [&](auto& core, const auto& exec) {
    core.queue_step();
    finish_step(core, exec, optimizer->has_stream, report);
  });
}

kmuon_status kmuon_queue_step(kmuon_optimizer* optimizer) {
  return with(optimizer, [](auto& core, const auto&) { core.queue_step(); });
}

kmuon_status kmuon_last_report(kmuon_optimizer* optimizer, kmuon_report* report) {
  return with(optimizer, [&](auto& core, const auto& exec) {
    finish_step(core, exec, optimizer->has_stream, given("report", report));
  });
}

kmuon_status kmuon_step_local(kmuon_optimizer* optimizer, double weight, kmuon_report* report) {
  return with(optimizer, [&](auto& core, const auto& exec) {
    core.step(LocalGradients{weight});
    finish_step(core, exec, optimizer->has_stream, report);
  });
}

kmuon_status kmuon_save(kmuon_optimizer* optimizer, const char* folder) {
  return with(optimizer, [&](auto& core, const auto&) { core.save(given("folder", folder)); });
}

kmuon_status kmuon_load(kmuon_optimizer* optimizer, const char* folder) {
  return with(optimizer, [&](auto& core, const auto&) { core.load(given("folder", folder)); });
}

kmuon_status kmuon_load_weights(kmuon_optimizer* optimizer, const char* folder) {
  return with(optimizer, [&](auto& core, const auto&) {
    core.load(given("folder", folder), {.weights_only = true});
  });
}

kmuon_status kmuon_steps(kmuon_optimizer* optimizer, int64_t* steps) {
  return with(optimizer, [&](auto& core, const auto&) { *given("steps", steps) = core.steps(); });
}

kmuon_status kmuon_set_steps(kmuon_optimizer* optimizer, int64_t steps) {
  return with(optimizer, [&](auto& core, const auto&) {
    Counters counters = core.counters();
    counters.steps = steps;
    core.set_counters(counters);
  });
}

kmuon_status kmuon_clock(kmuon_optimizer* optimizer, int parameter, int64_t* clock) {
  return with(optimizer, [&](auto& core, const auto&) {
    *given("clock", clock) =
        core.steps(numbered("parameter", parameter, optimizer->parameters).first);
  });
}

kmuon_status kmuon_state(kmuon_optimizer* optimizer, int parameter, const char* buffer, void** data,
                         kmuon_layout* layout) {
  return with(optimizer, [&](auto& core, const auto&) {
    // Matrix state is numbered, as in "left_basis.0". Any other name must be a known one.
    const bool is_numbered = std::strchr(given("buffer", buffer), '.') != nullptr;
    const auto view = core.state(numbered("parameter", parameter, optimizer->parameters).first,
                                 is_numbered ? StateName(buffer) : parse<StateBuffer>(buffer));
    *given("data", data) = view ? view->data : nullptr;
    if (layout != nullptr) *layout = view ? layout_of(*view) : kmuon_layout{};
  });
}

kmuon_status kmuon_reset_state(kmuon_optimizer* optimizer, int parameter, int64_t clock) {
  return with(optimizer, [&](auto& core, const auto& exec) {
    core.reset_state(numbered("parameter", parameter, optimizer->parameters).first, clock);
    detail::wait_for(exec);
  });
}

kmuon_status kmuon_orthogonalize(int memory, const void* input, void* output,
                                 const kmuon_layout* layout, const char* options) {
  return kmuon_orthogonalize_with_form(memory, nullptr, input, output, layout, &no_form, options);
}

kmuon_status kmuon_orthogonalize_on_stream(void* stream, const void* input, void* output,
                                           const kmuon_layout* layout, const char* options) {
  return kmuon_orthogonalize_with_form(KMUON_DEVICE, stream, input, output, layout, &no_form,
                                       options);
}

kmuon_status kmuon_orthogonalize_with_form(int memory, void* stream, const void* input,
                                           void* output, const kmuon_layout* layout,
                                           const kmuon_form* form, const char* options) {
  return guarded([&] {
    require(given("layout", layout)->partition == KMUON_REPLICATED,
            "the layout has a partition, which only an optimizer takes");
    require(stream == nullptr || memory == KMUON_DEVICE, "a stream is for KMUON_DEVICE");
    detail::orthogonalize_on(
        device_for(memory, stream), array_at(input, *layout, {}), array_at(output, *layout, {}),
        detail::settings_from<NewtonSchulz>(options == nullptr ? "{}" : options),
        form_of(*layout, *given("form", form)));
  });
}

}  // extern "C"

}  // namespace kmuon::capi
