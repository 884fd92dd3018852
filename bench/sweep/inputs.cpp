#include "inputs.hpp"

#include <algorithm>
#include <map>
#include <numbers>
#include <random>

#include <kmuon/io/safetensors.hpp>

extern "C" {
void dgesdd_(const char* job, const int* m, const int* n, double* a, const int* lda, double* s,
             double* u, const int* ldu, double* vt, const int* ldvt, double* work, const int* lwork,
             int* iwork, int* info, std::size_t job_length);
void dgemm_(const char* transa, const char* transb, const int* m, const int* n, const int* k,
            const double* alpha, const double* a, const int* lda, const double* b, const int* ldb,
            const double* beta, double* c, const int* ldc, std::size_t transa_length,
            std::size_t transb_length);
}

namespace kmuon::bench {
namespace {

// LAPACK sees each matrix transposed, so its U is our Vᵀ.
struct Svd {
  int m, n, k = std::min(m, n);
  std::vector<double> sigma = std::vector<double>(k);
  HostMatrix u{n, k}, vt{k, m};

  Svd(HostMatrix a, const char* job) : m(static_cast<int>(a.cols)), n(static_cast<int>(a.rows)) {
    std::vector<double> work(1);
    std::vector<int> integers(8 * sigma.size());
    for (const bool asking : {true, false}) {
      const int size = asking ? -1 : static_cast<int>(work[0]);
      work.resize(std::max(size, 1));
      int info = 0;
      dgesdd_(job, &m, &n, a.values.data(), &m, sigma.data(), vt.values.data(), &m, u.values.data(),
              &k, work.data(), &size, integers.data(), &info, 1);
      detail::require<Error>(info == 0, "LAPACK's SVD failed with the code ", info);
    }
  }

  /// U·diag(value(i))·Vᵀ
  [[nodiscard]] HostMatrix with(const std::function<double(Index)>& value) const {
    HostMatrix scaled = u;
    for (Index i = 0; i < std::ssize(u.values); ++i) scaled.values[i] *= value(i % k);
    HostMatrix result{n, m};
    const double one = 1, zero = 0;
    dgemm_("N", "N", &m, &n, &k, &one, vt.values.data(), &m, scaled.values.data(), &k, &zero,
           result.values.data(), &m, 1, 1);
    return result;
  }
};

// Not std::normal_distribution, which differs between standard libraries.
HostMatrix gaussian(Index rows, Index cols) {
  std::mt19937 random;
  const auto uniform = [&] { return (static_cast<double>(random()) + 0.5) * 0x1p-32; };
  HostMatrix a{rows, cols};
  for (double& value : a.values) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    value = radius * std::cos(2 * std::numbers::pi * uniform());
  }
  return a;
}

// Singular value k of n, from 1 on.
const std::map<std::string, double (*)(double k, double n)> spectra{
    {"gaussian", nullptr},
    {"inverse", [](double k, double) { return 1 / k; }},
    {"inverse-square", [](double k, double) { return 1 / (k * k); }},
    {"geometric", [](double k, double n) { return std::pow(1e-6, k / n); }}};

HostMatrix read_matrix(const detail::SafetensorsReader& reader,
                       const detail::StoredTensor& stored) {
  std::vector<std::byte> bytes(stored.bytes());
  reader.read(stored, bytes);
  HostMatrix a{stored.shape[0], stored.shape.size() / stored.shape[0]};
  for (Index i = 0; i < std::ssize(a.values); ++i) {
    a.values[i] = detail::load_scalar<float>(bytes.data(), stored.dtype->scalar, i);
    reader.file().expect(std::isfinite(a.values[i]), "tensor ", detail::Quoted{stored.name},
                         " is not finite in fp32 at element ", i);
  }
  return a;
}

}  // namespace

std::vector<double> singular_values(HostMatrix a) {
  if (!std::ranges::all_of(a.values, [](double x) { return std::isfinite(x); }))
    return std::vector<double>(std::min(a.rows, a.cols), NAN);
  return Svd(std::move(a), "N").sigma;
}

HostMatrix polar_factor(const HostMatrix& a) {
  const Svd svd(a, "S");
  return svd.with([&](Index i) { return svd.sigma[i] > 1e-12 * svd.sigma[0] ? 1 : 0; });
}

HostMatrix symmetric_power(const HostMatrix& a, double power) {
  Svd svd(a, "S");
  const bool is_wide = a.rows <= a.cols;
  const HostMatrix square = is_wide ? svd.u : svd.vt;
  HostMatrix& other = is_wide ? svd.vt : svd.u;
  other = {svd.k, svd.k};
  for (Index i = 0; i < std::ssize(other.values); ++i)
    other.values[i] = square.values[i % svd.k * svd.k + i / svd.k];
  svd.m = svd.n = svd.k;
  return svd.with([&](Index i) { return std::pow(svd.sigma[i], power); });
}

double distance(const HostMatrix& a, const HostMatrix& b) {
  double apart = 0, size = 0;
  for (std::size_t i = 0; i < b.values.size(); ++i) {
    apart += (a.values[i] - b.values[i]) * (a.values[i] - b.values[i]);
    size += b.values[i] * b.values[i];
  }
  return apart == 0 ? 0 : std::sqrt(apart / size);
}

std::vector<std::string> spectrum_names() {
  std::vector<std::string> names(spectra.size());
  std::ranges::transform(spectra, names.begin(), [](const auto& entry) { return entry.first; });
  return names;
}

Input synthetic_input(const std::string& spectrum, Index rows, Index cols) {
  return {spectrum, rows, cols, {[rows, cols, value = spectra.at(spectrum)] {
            if (value == nullptr) return gaussian(rows, cols);
            const Svd svd(gaussian(rows, cols), "S");
            return svd.with([&](Index i) { return value(static_cast<double>(i + 1), svd.k); });
          }}};
}

std::vector<Input> inputs_in(const std::string& path, const std::string& title) {
  const auto reader = std::make_shared<const detail::SafetensorsReader>(path);
  std::vector<Input> inputs;
  for (const detail::StoredTensor& stored : reader->header().tensors) {
    if (stored.dtype->kind != detail::Dtype::floating || stored.shape.rank() < 2 ||
        stored.shape.size() == 0)
      continue;
    const HostMatrix checked = read_matrix(*reader, stored);  // now, and not minutes into the sweep
    const std::string name = title + ":" + stored.name;
    const std::string quoted = detail::concat(detail::Quoted{name});
    inputs.push_back(
        {quoted.substr(1, quoted.size() - 2), checked.rows, checked.cols, {[reader, &stored] {
           return read_matrix(*reader, stored);
         }}});
  }
  reader->file().expect(!inputs.empty(), "it has no floating tensor of two or more axes");
  return inputs;
}

std::vector<Input> consecutive_inputs(const std::vector<std::string>& paths) {
  detail::require(paths.size() >= 2, "--consecutive needs at least two files of --matrices");
  const std::string title = detail::concat(std::filesystem::path(paths[0]).stem().string(), " and ",
                                           paths.size() - 1, " more");
  std::vector<Input> all = inputs_in(paths[0], title);
  for (const std::string& path : std::span(paths).subspan(1)) {
    const std::vector<Input> later = inputs_in(path, title);
    for (Input& input : all) {
      const auto same = std::ranges::find(later, input.name, &Input::name);
      detail::require(same != later.end() && same->rows == input.rows && same->cols == input.cols,
                      detail::Quoted{path}, " lacks the first file's matrix \"",
                      input.name.substr(title.size() + 1), "\" of ", input.rows, "x", input.cols);
      input.steps.push_back(same->steps[0]);
    }
    detail::require(later.size() == all.size(), detail::Quoted{path},
                    " has matrices that the first file lacks");
  }
  return all;
}

}  // namespace kmuon::bench
