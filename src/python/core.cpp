// kmuon._core: arrays by DLPack, and settings as JSON. The package's Python files give it manners.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "stepper.hpp"

namespace kmuon::python {
namespace {

/// Tensors on one device, numbered from 0. Addresses are only compared, so it may be any device.
class Overlaps {
 public:
  /// Returns the first earlier tensor that the new one overlaps.
  std::optional<int> add(std::uintptr_t address, int element, const std::vector<Index>& extents,
                         const std::vector<Index>& strides) {
    detail::Tensor& tensor = tensors_.emplace_back(detail::Tensor{
        std::bit_cast<void*>(address), type_of_size(element), Shape(std::span(extents))});
    std::copy_n(strides.begin(), extents.size(), tensor.strides.begin());
    for (const int i : index_.candidates(tensor)) {
      if (overlaps(tensor, tensors_[i])) return i;
    }
    index_.insert(tensor, static_cast<int>(tensors_.size()) - 1);
    return std::nullopt;
  }

 private:
  std::vector<detail::Tensor> tensors_;
  detail::OverlapIndex index_;
};

/// A built-in rule, with settings from JSON.
std::unique_ptr<detail::AnyRule> rule_from(const std::string& role, const std::string& settings) {
  std::unique_ptr<detail::AnyRule> rule;
  detail::with_role(role, [&]<class Settings>(const Settings&) {
    rule = std::make_unique<detail::RuleModel<Settings>>(detail::settings_from<Settings>(settings));
  });
  return rule;
}

/// The state's type, and for each buffer its shape unless that is the weight's, and whether it
/// lives on one rank.
auto state_layout(const std::string& role, const std::string& settings, int type_number,
                  const std::vector<Index>& extents, const Form& form) {
  const auto type = static_cast<ScalarType>(type_number);
  const detail::Tensor model = detail::contiguous(nullptr, type, Shape(std::span(extents)), {});
  const detail::StateLayout layout =
      rule_from(role, settings)
          ->layout(type, role == AdamW::name ? detail::Matricized{}
                                             : detail::matricize(model, form_of(form)));
  std::map<std::string, std::tuple<std::optional<std::vector<Index>>, bool>> buffers;
  for (const auto& [name, buffer] : layout.buffers) {
    auto& [shape, has_owner] = buffers[name];
    if (buffer.shape) shape.emplace(buffer.shape->begin(), buffer.shape->end());
    has_owner = buffer.owner.has_value();
  }
  return std::tuple(static_cast<int>(layout.type), buffers);
}

void bind(nb::module_& core) {
  nb::set_leak_warnings(false);
  set_warning_handler({});  // Python warns by itself, as soon as a group is added
  const nb::exception<Error> error(core, "Error", PyExc_RuntimeError);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InvalidArgument& refusal) {
      PyErr_SetString(PyExc_ValueError, refusal.what());
    }
  });
  core.attr("version") = KMUON_VERSION;
  core.attr("backend") = detail::DeviceExec::name();

  core.def(
      "orthogonalize",
      [](const Array& input, const Array& output, const Form& form, const std::string& options,
         const Context& context, const nb::object& allocate) {
        const MemoryOptions memory{allocator_over(allocate)};
        const KokkosLock lock(context);
        require(
            input.device_type() == output.device_type() && input.device_id() == output.device_id(),
            "the output is on another device");
        return detail::json_of(
                   detail::orthogonalize_on(lock.device(), tensor_of(input), written(output),
                                            detail::settings_from<NewtonSchulz>(options),
                                            form_of(form), memory))
            .dump();
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  core.def(
      "inverse_root",
      [](const Array& input, const Array& output, int p, const std::string& options,
         const Context& context, const nb::object& allocate) {
        const Allocator allocator = allocator_over(allocate);
        const KokkosLock lock(context);
        const auto device = lock.device();
        const auto run = [&](const auto& exec) {
          const detail::Lending lending(exec, allocator);
          return inverse_root(exec, detail::ref_for(exec, tensor_of(input)),
                              detail::ref_for(exec, written(output)), p,
                              detail::settings_from<InverseRoot>(options));
        };
        std::vector<std::tuple<std::string, int, double, std::string>> reports;
        for (const auto& [status, steps, residual, precision] :
             device ? run(*device) : run(detail::HostExec{}))
          reports.emplace_back(name_of(status), steps, residual, name_of(precision));
        return reports;
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  core.def("choose",
           [](Index rows, Index cols, const std::string& options, bool on_gpu, bool complex) {
             const auto processor = on_gpu ? detail::Processor::gpu : detail::Processor::cpu;
             return detail::json_of(detail::choose(detail::settings_from<NewtonSchulz>(options),
                                                   rows, cols, processor, complex))
                 .dump();
           });
  core.def("check_settings", [](const std::string& role, const std::string& settings, bool on_gpu) {
    rule_from(role, settings)->validate(on_gpu ? detail::Processor::gpu : detail::Processor::cpu);
  });
  core.def("state_layout", state_layout);
  core.def("check_form", [](const std::vector<Index>& extents, const Form& form) {
    const Shape shape{std::span(extents)};
    detail::matricize(detail::contiguous(nullptr, {}, shape, {}), form_of(form));
    return detail::doubt_about_fold(shape, form_of(form));
  });
  core.def("before_fork", KokkosLock::before_fork);
  core.def("after_fork", KokkosLock::after_fork);
  core.def("setting_names", [] {
    std::vector<std::string_view> names = detail::setting_names<Muon>();
    std::ranges::copy(detail::setting_names<AdamW>(), std::back_inserter(names));
    return std::vector<std::string>(names.begin(), names.end());
  });
  nb::class_<Overlaps>(core, "Overlaps").def(nb::init<>()).def("add", &Overlaps::add);
  nb::class_<TensorReader>(core, "TensorReader")
      .def(nb::init<nb::object, nb::object>(), nb::arg().none(), nb::arg())
      .def("footprint", &TensorReader::footprint);

  nb::class_<Stepper>(core, "Stepper")
      .def(nb::init<Context, nb::object, nb::object, std::optional<Index>>(), nb::arg(),
           nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("make_capturable", &Stepper::make_capturable)
      .def("borrow_rate", &Stepper::borrow_rate, nb::arg(), nb::arg().none())
      .def("add_group", &Stepper::add_group)
      .def("configure", &Stepper::configure)
      .def("add", &Stepper::add)
      .def("clocks", &Stepper::clocks)
      .def("held_state", &Stepper::held_state)
      .def("set_gradients", &Stepper::set_gradients)
      .def("queue_step", &Stepper::queue_step, nb::arg().none())
      .def("report", &Stepper::report)
      .def("skipped_steps", &Stepper::skipped_steps);
}

}  // namespace
}  // namespace kmuon::python

NB_MODULE(_core, core) { kmuon::python::bind(core); }
