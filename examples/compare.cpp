#include "compare.hpp"

#include <chrono>
#include <cstdio>
#include <fstream>

Trainer::Trainer(const Method& method, double peak_rate, int steps)
    : rest(optimizer.add_group(kmuon::AdamW{.weight_decay = 0})),
      peak_rate_(peak_rate),
      share_of_rate_(method.share_of_rate),
      steps_(steps) {
  const auto add = [this](const auto& rule) {
    const auto group = optimizer.add_group(rule);
    matrices = group;
    matrix_rate_ = &optimizer.settings(group).lr;
  };
  std::visit(add, method.rule);
}

void Trainer::train(int last, const std::function<void(int)>& backward) {
  for (auto step = static_cast<int>(optimizer.steps()); step < last; ++step) {
    const double done = (step + 0.5) / steps_;
    optimizer.settings(rest).lr = peak_rate_ * std::min(20 * done, (1 - done) / 0.95);
    *matrix_rate_ = share_of_rate_ * optimizer.settings(rest).lr;
    backward(step);
    optimizer.step();
  }
  Kokkos::fence();
}

Curve Trainer::curve(const std::function<void(int)>& backward,
                     const std::function<double()>& error) {
  Curve curve{"", "", {0}, {error()}, true};
  for (int part = 1; part <= 40; ++part) {
    const auto start = std::chrono::steady_clock::now();
    train(steps_ * part / 40, backward);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    curve.positions.push_back(curve.positions.back() + took.count());
    curve.errors.push_back(error());
  }
  return curve;
}

Comparison::Comparison(int argc, char** argv, std::vector<double> usual_rates, int usual_steps)
    : rates(std::move(usual_rates)), steps(argc > 2 ? std::stoi(argv[2]) : usual_steps) {
  using kmuon::Muon, kmuon::Soap;
  const std::vector<Method> all{
      {"AdamW", "#1d4ed8", kmuon::AdamW{.weight_decay = 0}},
      {"Muon", "#c2410c", Muon{.weight_decay = 0, .adjust_lr = kmuon::AdjustLr::match_rms_adamw},
       true},
      {"Hyperball", "#a16207", Muon{.hyperball = true}, true},
      {"SOAP", "#15803d", Soap{.weight_decay = 0}},
      {"KL-SOAP", "#7e22ce", Soap{.weight_decay = 0, .kl = true}},
      // Its steps have a root mean square of 1, and AdamW's of about 0.2.
      {"SOAP-Muon", "#0e7490", Soap{.weight_decay = 0, .orthogonalize = true}, true, 0.2}};
  if (argc > 1 && std::stod(argv[1]) != 0) rates = {std::stod(argv[1])};
  if (argc <= 3) methods = all;
  for (int i = 3; i < argc; ++i) {
    const auto found = std::ranges::find(all, argv[i], &Method::name);
    if (found == all.end()) throw std::invalid_argument(std::string("no optimizer is ") + argv[i]);
    methods.push_back(*found);
  }
}

void Comparison::run(const Train& train, unsigned seeds, const char* title,
                     const char* file) const {
  if (rates.size() == 1) seeds = 1;
  std::vector<std::vector<Curve>> best(methods.size());
  std::vector<double> least(methods.size(), INFINITY);
  for (const double rate : rates) {
    // The methods take turns, so that a machine's changing speed meets them alike.
    std::vector<std::vector<Curve>> runs(methods.size());
    for (std::size_t turn = 0; turn < seeds * methods.size(); ++turn) {
      const std::size_t m = turn % methods.size();
      runs[m].push_back(train(methods[m], rate, turn / methods.size()));
      runs[m].back().colour = methods[m].colour;
    }
    for (std::size_t m = 0; m < methods.size(); ++m) {
      double mean = 1, seconds = 0;
      for (const Curve& curve : runs[m]) {
        mean *= std::pow(curve.errors.back(), 1.0 / seeds);
        seconds += curve.positions.back() / seeds;
      }
      char line[96];
      std::snprintf(line, sizeof line, "%-9s lr %-5g error %.6f in %.2f s", methods[m].name.c_str(),
                    rate, mean, seconds);
      std::puts(line);
      std::fflush(stdout);
      runs[m][0].label = line;
      if (mean < least[m]) std::tie(least[m], best[m]) = std::pair(mean, runs[m]);
    }
  }
  if (rates.size() == 1) return;
  std::vector<Curve> chosen;
  for (const std::vector<Curve>& curves : best)
    chosen.insert(chosen.end(), curves.begin(), curves.end());
  std::ofstream svg(file);
  plot(svg, chosen, title, "seconds of training");
  if (!svg.flush()) throw std::runtime_error(std::string("cannot write ") + file);
  std::printf("The curves are in %s\n", file);
}
