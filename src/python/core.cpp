// kmuon._core: arrays by DLPack, and settings as JSON. The package's Python files give it manners.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <mutex>

#include "../runtime/by_name.hpp"
#include "../runtime/runtime.hpp"

namespace nb = nanobind;

namespace kmuon::python {
namespace {

using detail::require;
using Array = nb::ndarray<nb::ro>;
using Form = std::tuple<std::string, bool, Index, std::vector<Index>, std::vector<int>,
                        std::vector<int>, Index>;

constexpr bool has_gpu = !detail::runs_on_host<detail::DeviceExec>;

// Kokkos takes one caller at a time. It starts at the first call, when the host program has set
// its number of threads.
class Turn {
 public:
  explicit Turn(int threads) {
    if (kokkos_ == nullptr) start(threads);
    detail::admit_this_thread();
    detail::thread_limit = threads > 0 ? threads : INT_MAX;
  }

 private:
  // Python may leave arrays and threads alive at exit, so Kokkos ends only where it must.
  static void start(int threads) {
    kokkos_ = new detail::QuietKokkos(threads);
    if (has_gpu || Kokkos::Tools::profileLibraryLoaded()) std::atexit([] { delete kokkos_; });
  }

  static inline const detail::QuietKokkos* kokkos_ = nullptr;
  static inline std::mutex mutex_;
  nb::gil_scoped_release released_;
  std::scoped_lock<std::mutex> lock_{mutex_};
};

bool is_on_gpu(const Array& array) { return array.device_type() != nb::device::cpu::value; }

std::optional<detail::DeviceExec> device_if(bool on_gpu) {
  return on_gpu ? std::optional(detail::DeviceExec{}) : std::nullopt;
}

ScalarType type_of_size(int bytes) {
  if (bytes <= 4) return bytes == 2 ? ScalarType::fp16 : ScalarType::fp32;
  return bytes == 8 ? ScalarType::fp64 : ScalarType::complex128;
}

ScalarType type_of(const Array& array) {
  using Code = nb::dlpack::dtype_code;
  const auto [code, bits, lanes] = array.dtype();
  if (Code{code} == Code::Bfloat && bits == 16) return ScalarType::bf16;
  if (Code{code} == Code::Complex && bits == 64) return ScalarType::complex64;
  require((Code{code} == Code::Float && bits >= 16 && bits <= 64) ||
              (Code{code} == Code::Complex && bits == 128),
          "the elements must be bfloat16, float16, float32, float64, complex64 or complex128");
  return type_of_size(bits / 8);
}

TensorRef<> tensor_of(const Array& array) {
  require(!is_on_gpu(array) || (has_gpu && array.device_id() == detail::device_number()),
          "a tensor is on GPU ", array.device_id(), ", which this kmuon does not use");
  TensorRef<> ref{const_cast<void*>(array.data()), type_of(array),
                  Shape(std::span(array.shape_ptr(), array.ndim()))};
  std::copy_n(array.stride_ptr(), array.ndim(), ref.strides.emplace().begin());
  return ref;
}

TensorRef<> written(const Array& array) {
  const TensorRef<> tensor = tensor_of(array);
  for (int axis = 0; axis < tensor.shape.rank() && tensor.shape.size() > 0; ++axis) {
    require(tensor.shape[axis] == 1 || array.stride(axis) != 0,
            "a tensor to be written repeats its elements along axis ", axis);
  }
  return tensor;
}

MatrixForm form_of(const Form& form) {
  const auto& [fold, transposed, split, sizes, outputs, inputs, repeats] = form;
  return {parse<Fold>(fold), transposed, split, sizes, outputs, inputs, repeats};
}

// Addresses are only compared, so these may be on any device.
using Placed = std::tuple<std::uintptr_t, int, std::vector<Index>, std::vector<Index>>;

/// Pairs each tensor that overlaps an earlier one with the first of those.
std::vector<std::tuple<int, int>> overlapping(const std::vector<Placed>& all) {
  std::vector<detail::Tensor> tensors;
  detail::OverlapIndex index;
  std::vector<std::tuple<int, int>> pairs;
  for (const auto& [address, element, extents, strides] : all) {
    const int number = static_cast<int>(tensors.size());
    detail::Tensor& tensor = tensors.emplace_back(detail::Tensor{
        std::bit_cast<void*>(address), type_of_size(element), Shape(std::span(extents))});
    std::copy_n(strides.begin(), extents.size(), tensor.strides.begin());
    const std::vector<int> near = index.candidates(tensor);
    const auto first =
        std::ranges::find_if(near, [&](int i) { return overlaps(tensor, tensors[i]); });
    if (first == near.end()) {
      index.insert(tensor, number);
    } else {
      pairs.emplace_back(number, *first);
    }
  }
  return pairs;
}

/// A built-in rule, with settings from JSON.
std::unique_ptr<detail::AnyRule> rule_from(const std::string& role, const std::string& settings) {
  std::unique_ptr<detail::AnyRule> rule;
  detail::with_role(role, [&]<class Settings>(const Settings&) {
    rule = std::make_unique<detail::ModelOf<Settings>>(detail::settings_from<Settings>(settings));
  });
  return rule;
}

/// The names and shapes of a parameter's buffers that are not shaped like it.
std::map<std::string, std::vector<Index>> matrix_state(const std::string& role,
                                                       const std::string& settings,
                                                       const std::vector<Index>& extents,
                                                       const Form& form, bool complex) {
  const ScalarType type = complex ? ScalarType::complex64 : ScalarType::fp32;
  const detail::Tensor model = detail::contiguous(nullptr, type, Shape(std::span(extents)), {});
  const detail::StateLayout layout =
      rule_from(role, settings)->layout(type, detail::cut(model, form_of(form)));
  std::map<std::string, std::vector<Index>> shapes;
  for (const auto& [name, buffer] : layout.buffers) {
    if (buffer.shape) shapes[name].assign(buffer.shape->begin(), buffer.shape->end());
  }
  return shapes;
}

// The caller keeps the weights and the state alive.
class Stepper {
 public:
  Stepper(std::string role, bool on_gpu, int threads) : role_(std::move(role)), threads_(threads) {
    const Turn turn(threads_);
    core_.emplace(device_if(on_gpu), Communicator{});
  }

  void configure(int group, const std::string& settings) {
    while (std::ssize(groups_) <= group) groups_.push_back(core_->add_group(role_));
    const auto set = [&]<class Settings>(Group<Settings> handle) {
      core_->visit([&](auto& optimizer, const auto&) {
        optimizer.settings(handle) = detail::settings_from<Settings>(settings);
      });
    };
    std::visit(set, groups_.at(group));
  }

  void add(int group, const std::string& name, const Array& weight, const Form& form,
           const std::map<std::string, Array>& state, Index clock) {
    core_->visit([&]<class Exec>(Optimizer<Exec>& optimizer, const Exec& exec) {
      std::vector<typename Optimizer<Exec>::LentBuffer> lent;
      lent.reserve(state.size());
      for (const auto& [key, buffer] : state)
        lent.emplace_back(key, detail::ref_for(exec, written(buffer)));
      parameters_.push_back(optimizer.add(detail::handle_of(groups_.at(group)), name,
                                          detail::ref_for(exec, written(weight)), form_of(form)));
      optimizer.borrow_state(parameters_.back(), lent, clock);
    });
  }

  /// Returns why the step was skipped, if it was, and the gradients' norm.
  std::tuple<std::string, double> step(const std::vector<std::optional<Array>>& gradients) {
    const Turn turn(threads_);
    require(gradients.size() == parameters_.size(), "expected a gradient for each parameter");
    return core_->visit([&](auto& optimizer, const auto& exec) {
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        gradients[i] ? optimizer.set_gradient(parameters_[i],
                                              detail::ref_for(exec, tensor_of(*gradients[i])))
                     : optimizer.clear_gradient(parameters_[i]);
      }
      const StepReport report = optimizer.step();
      detail::wait_for(exec);
      return std::tuple(report.reason, report.gradient_norm);
    });
  }

 private:
  std::string role_;
  int threads_;
  std::optional<detail::AnyOptimizer> core_;
  std::vector<detail::BuiltInGroup> groups_;
  std::vector<Parameter> parameters_;
};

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

  core.def("orthogonalize", [](const Array& input, const Array& output, const Form& form,
                               const std::string& options, int threads) {
    const Turn turn(threads);
    require(input.device_type() == output.device_type(), "the output is on another device");
    return detail::json_of(detail::orthogonalize_on(
                               device_if(is_on_gpu(input)), tensor_of(input), written(output),
                               detail::settings_from<NewtonSchulz>(options), form_of(form)))
        .dump();
  });
  core.def("inverse_root", [](const Array& input, const Array& output, int p,
                              const std::string& options, int threads) {
    const Turn turn(threads);
    const auto run = [&](const auto& exec) {
      return inverse_root(exec, detail::ref_for(exec, tensor_of(input)),
                          detail::ref_for(exec, written(output)), p,
                          detail::settings_from<InverseRoot>(options));
    };
    std::vector<std::tuple<std::string, int, double, std::string>> reports;
    for (const auto& [status, steps, residual, precision] :
         is_on_gpu(input) ? run(detail::DeviceExec{}) : run(detail::HostExec{}))
      reports.emplace_back(name_of(status), steps, residual, name_of(precision));
    return reports;
  });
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
  core.def("matrix_state", matrix_state);
  core.def("check_form", [](const std::vector<Index>& extents, const Form& form) {
    const Shape shape{std::span(extents)};
    detail::cut(detail::contiguous(nullptr, {}, shape, {}), form_of(form));
    return detail::doubt_about_fold(shape, form_of(form));
  });
  core.def("overlapping", overlapping);
  core.def("setting_names", [] {
    std::vector<std::string_view> names = detail::setting_names<Muon>();
    std::ranges::copy(detail::setting_names<AdamW>(), std::back_inserter(names));
    return std::vector<std::string>(names.begin(), names.end());
  });
  nb::class_<Stepper>(core, "Stepper")
      .def(nb::init<std::string, bool, int>())
      .def("configure", &Stepper::configure)
      .def("add", &Stepper::add)
      .def("step", &Stepper::step);
}

}  // namespace
}  // namespace kmuon::python

NB_MODULE(_core, core) { kmuon::python::bind(core); }
