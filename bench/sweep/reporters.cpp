#include "reporters.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <utility>
#include <vector>

#include <kmuon/core/error.hpp>

namespace kmuon::bench {
namespace {

struct BriefConsole : benchmark::ConsoleReporter {
  BriefConsole() : ConsoleReporter(OO_None) {}

  bool ReportContext(const Context& context) override {
    std::stringstream all;
    SetErrorStream(&all);
    const bool goes_on = ConsoleReporter::ReportContext(context);
    SetErrorStream(&std::cerr);
    for (std::string line; std::getline(all, line);) {
      if (!line.starts_with("response/")) std::cerr << line << '\n';
    }
    return goes_on;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    if (runs[0].run_type == Run::RT_Aggregate && std::exchange(has_shown_runs, false)) return;
    std::vector shown = runs;
    has_shown_runs = runs[0].run_type == Run::RT_Iteration;
    if (has_shown_runs) {
      std::ranges::sort(shown, {}, &Run::GetAdjustedRealTime);
      Run middle = shown[shown.size() / 2];
      if (shown.size() > 1 && !middle.counters.empty())
        middle.counters["spread"] =
            shown.back().GetAdjustedRealTime() / shown[0].GetAdjustedRealTime() - 1;
      shown = {middle};
    }
    for (Run& run : shown) {
      std::erase_if(run.counters, [](const auto& one) {
        return one.first.starts_with("phase/") || one.first == "peak_bandwidth";
      });
      if (run.counters.contains("share_of_peak"))
        run.counters["share_of_peak"].flags = {};  // or it gets a "/s"
    }
    ConsoleReporter::ReportRuns(shown);
  }

  bool has_shown_runs = false;  // which their aggregates follow
};

// A spreadsheet would take "=x" for a formula, and "3-4" for a date, even in quotes.
std::string text_cell(const std::string& text) {
  const auto first = static_cast<unsigned char>(text.empty() ? 'a' : text[0]);
  const bool is_word = first >= 0x80 || std::isalpha(first) != 0;
  return detail::concat(std::quoted(is_word ? text : "'" + text, '"', '"'));
}

class CsvTable : public benchmark::BenchmarkReporter {
 public:
  explicit CsvTable(const Facts& facts)
      : context_(detail::concat(
            text_cell(facts.at("machine")), ',', text_cell(facts.at("hardware")), ',',
            text_cell(facts.at("backend")), ',', facts.at("threads"), ',',
            text_cell(detail::concat("kmuon ", facts.at("kmuon"), " (", facts.at("commit"), "), ",
                                     facts.at("compiler"), " (", facts.at("flags"), "), Kokkos ",
                                     facts.at("kokkos"), ", ", facts.at("libraries"))))) {}

  bool ReportContext(const Context&) override {
    std::ostream& out = GetOutputStream();
    out << "name,iterations,real_time,cpu_time,time_unit,label,";
    for (const char* counter : counters) out << counter << ',';
    out << "machine,hardware,backend,threads,build\n";
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    std::ostream& out = GetOutputStream();
    for (const Run& run : runs) {
      out << text_cell(run.benchmark_name()) << ',' << run.iterations << ',';
      if (run.run_type == Run::RT_Aggregate && run.aggregate_unit == benchmark::kPercentage) {
        out << run.real_accumulated_time << ',' << run.cpu_accumulated_time << ',';  // ratios
      } else {
        out << run.GetAdjustedRealTime() << ',' << run.GetAdjustedCPUTime() << ','
            << benchmark::GetTimeUnitString(run.time_unit);
      }
      out << ',' << text_cell(run.report_label) << ',';
      for (const char* counter : counters) {
        if (run.counters.contains(counter)) out << run.counters.at(counter).value;
        out << ',';
      }
      out << context_ << '\n';
    }
  }

 private:
  static constexpr std::array counters{"flops",          "share_of_peak", "error",
                                       "polar_distance", "sigma_max",     "sigma_min",
                                       "residual",       "bytes",         "peak_bandwidth"};

  std::string context_;  // the cells that all rows share
};

}  // namespace

std::unique_ptr<benchmark::BenchmarkReporter> brief_console() {
  return std::make_unique<BriefConsole>();
}

std::unique_ptr<benchmark::BenchmarkReporter> csv_table(const Facts& facts) {
  return std::make_unique<CsvTable>(facts);
}

}  // namespace kmuon::bench
