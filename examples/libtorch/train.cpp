// usage: train_libtorch [STEPS]
// Fits a perceptron of LibTorch to sines of mixtures of its inputs, with Muon and with SOAP.
// Halfway, each goes through torch::save and torch::load.
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/serialize.h>

#include <cstdio>
#include <sstream>

#include <kmuon/libtorch.hpp>

namespace {

torch::nn::Sequential make_model() {
  using torch::nn::Linear, torch::nn::Tanh;
  at::manual_seed(0);
  torch::nn::Sequential model;
  for (const int inputs : {8, 32, 32}) {
    model->push_back(Linear(inputs, 32));
    model->push_back(Tanh());
  }
  model->push_back(Linear(32, 4));
  model->to(torch::kDouble);
  return model;
}

void train(const char* name, torch::nn::Sequential& model, torch::optim::Optimizer& optimizer,
           int steps) {
  const torch::Tensor x = torch::randn({256, 8}, torch::kDouble);
  const torch::Tensor y = x.matmul(torch::rand({8, 4}, torch::kDouble) - 0.5).sin();
  torch::optim::StepLR scheduler(optimizer, std::max(steps / 5, 1), 0.5);
  for (int step = 1; step <= steps; ++step) {
    optimizer.zero_grad();
    const torch::Tensor loss = (model->forward(x) - y).square().mean();
    loss.backward();
    optimizer.step();
    scheduler.step();
    if (step % std::max(steps / 10, 1) == 0)
      std::printf("%s, step %d: loss %.12g\n", name, step, loss.item<double>());
    if (step != steps / 2) continue;
    std::stringstream file;
    torch::save(optimizer, file);
    optimizer.state().clear();
    torch::load(optimizer, file);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 500;
  {
    auto model = make_model();
    kmuon::libtorch::Muon optimizer(model->parameters(), {.lr = 0.02});
    train("Muon", model, optimizer, steps);
  }
  {
    auto model = make_model();
    std::vector<torch::Tensor> hidden, others;
    for (const torch::Tensor& p : model->parameters())
      (p.dim() == 2 && p.size(0) == p.size(1) ? hidden : others).push_back(p);
    using kmuon::libtorch::group;
    kmuon::libtorch::SOAP optimizer({
        group(hidden, kmuon::libtorch::SOAPOptions({.lr = 0.01, .kl = true})),
        group(others, torch::optim::AdamWOptions(0.01).weight_decay(0)),
    });
    optimizer.clip = 1.0;
    train("SOAP", model, optimizer, steps);
  }
}
