// kmuon::libtorch against LibTorch's own AdamW and SVD, and against itself across a restart.
#include <torch/serialize.h>

#include <sstream>

#include <kmuon/libtorch.hpp>

#undef CHECK  // LibTorch's
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

namespace {

using kmuon::libtorch::group, kmuon::libtorch::Muon, kmuon::libtorch::SOAP;
using kmuon::libtorch::MuonOptions, kmuon::libtorch::SOAPOptions;
using torch::optim::AdamWOptions;
using Tensors = std::vector<torch::Tensor>;

#define CHECK_NAMES(cause, ...) \
  CHECK_THROWS_WITH_AS(__VA_ARGS__, doctest::Contains(cause), kmuon::InvalidArgument)

/// A matrix, a transposed one, a convolution, a vector and a number.
Tensors parameters(torch::ScalarType type) {
  at::manual_seed(0);
  Tensors all{torch::randn({6, 9}, type), torch::randn({5, 8}, type).t(),
              torch::randn({4, 3, 2, 2}, type), torch::randn({7}, type), torch::randn({}, type)};
  for (const torch::Tensor& p : all) p.requires_grad_();
  return all;
}

torch::Tensor train(torch::optim::Optimizer& optimizer, int first, int end) {
  Tensors all, flat;
  for (const auto& one : optimizer.param_groups())
    all.insert(all.end(), one.params().begin(), one.params().end());
  for (int seed = first; seed < end; ++seed) {
    at::manual_seed(seed);
    for (const torch::Tensor& p : all) p.mutable_grad() = torch::randn(p.sizes(), p.scalar_type());
    optimizer.step();
  }
  for (const torch::Tensor& p : all) flat.push_back(p.detach().flatten());
  return torch::cat(flat);
}

std::stringstream saved(const torch::optim::Optimizer& optimizer) {
  std::stringstream file;
  torch::save(optimizer, file);
  return file;
}

TEST_CASE("a group with AdamWOptions takes the steps of LibTorch's AdamW") {
  const auto options =
      AdamWOptions(0.1).betas({0.8, 0.9}).weight_decay(0.3).eps(0.01).amsgrad(true);
  Muon ours({group(parameters(torch::kDouble), options)});
  torch::optim::AdamW theirs(parameters(torch::kDouble), options);
  CHECK(torch::allclose(train(ours, 0, 5), train(theirs, 0, 5), 0, 1e-13));
}

TEST_CASE("each group has its own settings and form, and a closure's gradients count") {
  const torch::Tensor stack = torch::zeros({3, 4, 6}, torch::kDouble).requires_grad_();
  const torch::Tensor frozen = torch::ones({2, 2}), target = torch::randn_like(stack);
  Muon optimizer(Tensors{frozen});
  optimizer.add_param_group(group(
      {stack}, MuonOptions({.lr = 2, .ns = {.tolerance = 1e-10}}, {.fold = kmuon::Fold::stack})));
  const auto version = stack._version();
  const torch::Tensor loss = optimizer.step([&] {
    const torch::Tensor found = (stack - target).square().sum();
    found.backward();
    return found;
  });
  const auto [u, sigma, vt] = at::linalg_svd(target, false);
  CHECK(torch::allclose(stack, 2 * u.matmul(vt), 0, 1e-9));
  CHECK(loss.item<double>() == target.square().sum().item<double>());
  CHECK(optimizer.last_step().gradient_norm == doctest::Approx(2 * target.norm().item<double>()));
  CHECK(stack._version() > version);
  CHECK(optimizer.state().size() == 1);
}

template <class Optimizer, class GroupOptions>
void check_restart(const GroupOptions& options) {
  for (const auto type : {torch::kFloat, torch::kBFloat16, torch::kComplexDouble}) {
    const auto make = [](const Tensors& all, const GroupOptions& own, double rate) {
      const auto vectors = all.end() - (std::is_same_v<Optimizer, SOAP> ? 1 : 2);
      return Optimizer(
          {group({all.begin(), vectors}, own), group({vectors, all.end()}, AdamWOptions(rate))});
    };
    const Tensors first = parameters(type);
    Optimizer one = make(first, options, 0.1);
    one.clip = 2;
    train(one, 0, 3);
    Tensors second;
    for (const torch::Tensor& p : first) second.push_back(p.detach().clone());
    Optimizer other = make(second, GroupOptions(), 1);
    std::stringstream file = saved(one);
    torch::load(other, file);
    for (const torch::Tensor& p : second) p.set_data(p.clone());  // as Module::to does
    const torch::Tensor halfway = train(other, 3, 4);
    for (const torch::Tensor& p : second) p.set_data(p.clone());
    const torch::Tensor end = train(other, 4, 7);
    CHECK(torch::equal(end, train(one, 3, 7)));
    CHECK(!torch::equal(end, halfway));
  }
}

TEST_CASE("a saved optimizer resumes to the same bits, also where its weights move") {
  check_restart<Muon>(MuonOptions({.lr = 0.1, .normuon = true, .hyperball = true}));
  check_restart<SOAP>(SOAPOptions({.lr = 0.1, .precondition_frequency = 2, .kl = true}));
}

TEST_CASE("a refused load or step names its cause, and changes nothing") {
  const Tensors all = parameters(torch::kFloat);
  Muon optimizer(all, {.lr = 0.1}), twin(parameters(torch::kFloat), {.lr = 0.1});
  const torch::Tensor before = train(optimizer, 0, 2);
  const auto load = [&](torch::optim::Optimizer&& other) {
    train(other, 0, 1);
    std::stringstream file = saved(other);
    torch::load(optimizer, file);
  };
  Tensors reshaped = parameters(torch::kFloat);
  reshaped[2] = torch::ones({4, 12});
  CHECK_NAMES("index 2\": its momentum is [4, 12]", load(Muon(reshaped)));
  CHECK_NAMES("has the role \"soap\"", load(SOAP(parameters(torch::kFloat))));
  CHECK_NAMES("has 1 groups; expected 2", load(Muon(Tensors{torch::ones({2, 2})})));
  CHECK_NAMES("lacks \"kmuon_version\"", load(torch::optim::AdamW(parameters(torch::kFloat))));

  all[0].mutable_grad() = all[0].detach().to_sparse();
  CHECK_NAMES("expected a dense tensor", optimizer.step());
  all[0].mutable_grad() = torch::full_like(all[0], NAN);
  optimizer.step();
  CHECK(optimizer.last_step().skipped);
  CHECK(torch::equal(train(optimizer, 0, 0), before));
  CHECK(torch::equal(train(optimizer, 2, 4), train(twin, 0, 4)));
}

TEST_CASE("bad groups are refused by name") {
  const torch::Tensor w = torch::zeros({2, 3}).requires_grad_();
  CHECK_NAMES("group 0: Muon's lr is -1", Muon(Tensors{w}, {.lr = -1}));
  CHECK_NAMES("index 1\": Muon needs two or more axes",
              Muon({group({w, torch::ones(3)}, MuonOptions())}));
  CHECK_NAMES("neither", Muon({group({w}, SOAPOptions())}));
  CHECK_NAMES("not a leaf", Muon(Tensors{2 * w}));
  CHECK_NAMES("its type is Long", Muon(Tensors{torch::ones({2, 2}, torch::kLong)}));
  Muon twice(Tensors{w, w});
  CHECK_NAMES("overlap", train(twice, 0, 1));

  Muon on_sphere(Tensors{w}, {.hyperball = true});
  CHECK_NAMES("\"group 0, index 0\" is all zeros", train(on_sphere, 0, 1));
  static_cast<MuonOptions&>(on_sphere.param_groups()[0].options()).settings.hyperball = false;
  CHECK(train(on_sphere, 0, 1).norm().item<float>() > 0);
}

}  // namespace
