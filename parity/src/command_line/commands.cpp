#include "command_line/commands.hpp"

#include <algorithm>

#include "command_line/console.hpp"
#include "lockstep/detail/text.hpp"
#include "report/listings.hpp"
#include "sides/ranks/job.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

const Scenario& find_scenario(const std::vector<Scenario>& scenarios, const std::string& name) {
  const auto found = std::ranges::find(scenarios, name, &Scenario::name);
  if (found != scenarios.end()) return *found;
  std::vector<std::string_view> names;
  names.reserve(scenarios.size());
  for (const Scenario& scenario : scenarios) names.emplace_back(scenario.name);
  throw Error(text("there is no scenario '", name, "'; the scenarios are ", detail::join(names)));
}

CheckOptions one_side(const Request& request, Mode default_mode, const Progress& progress) {
  CheckOptions options = request.check;
  options.left = {.mode = request.mode.value_or(default_mode),
                  .dtype = request.dtype,
                  .kernels = request.kernels,
                  .matmul_precision = request.matmul_precision};
  options.progress = progress;
  return options;
}

CheckOptions two_sides(const Request& request, const Progress& progress) {
  CheckOptions options = one_side(request, Mode::eager, progress);
  std::error_code error;
  if (request.against == "eager" || request.against == "graph") {
    options.right = options.left;
    options.right.mode = request.against == "eager" ? Mode::eager : Mode::graph;
  } else if (request.against == "f32") {
    options.right = {.mode = options.left.mode, .kernels = request.kernels};
  } else if (request.against == "onednn") {
    options.right = {.mode = options.left.mode, .dtype = request.dtype, .kernels = Kernels::onednn};
  } else if (request.against == "reference") {
    options.right = {.mode = Mode::eager, .dtype = DType::f64};
  } else if (request.against == "single") {
    options.against_single = true;
  } else if (std::filesystem::exists(request.against, error) || error) {
    options.record = request.against;
  } else {
    throw Error(text(
        "--against takes eager, graph, reference, onednn, f32, single or a record's folder, and there is no folder '",
        request.against, "'"));
  }
  return options;
}

Report compare_records(const Request& request, const std::vector<Scenario>& scenarios, const Progress& progress) {
  CompareOptions options = request.compare;
  options.scenarios = scenarios;
  options.progress = progress;
  return compare(request.left_record, request.right_record, options);
}

ScriptOptions script_options(const Request& request, const Progress& progress) {
  ScriptOptions options = request.scripts;
  options.progress = progress;
  options.status = print_status;
  return options;
}

/// `progress`, which also notes whether it cut the work short.
Progress noting(bool& interrupted, const Progress& progress) {
  return [&](std::int64_t done, std::int64_t total) {
    const bool go_on = progress(done, total);
    interrupted = !go_on && done < total;
    return go_on;
  };
}

OpReport check_every_op(const Progress& progress) {
  OpReport report;
  report.rows = check_ops(noting(report.interrupted, progress));
  if (!report.interrupted) report.ops_without_row = ops_without_row(report.rows);
  return report;
}

Recording record_side(const Scenario& scenario, const Request& request, const Progress& progress) {
  Recording recording{.scenario = scenario.name, .folder = request.out.string()};
  const CheckOptions options = one_side(request, Mode::eager, noting(recording.interrupted, progress));
  recording.side = options.left;
  recording.steps = record(scenario, request.out, options);
  return recording;
}

Benchmark bench_side(const Scenario& scenario, const Request& request, const Progress& progress) {
  const CheckOptions run = one_side(request, Mode::graph, progress);
  BenchOptions options = request.bench;
  options.dump_graph = !request.graph.empty();
  if (options.dump_graph && run.left.mode == Mode::eager) throw Error("--dump-graph needs --mode graph");
  return bench(scenario, run, options);
}

template <class Result>
Outcome describe(const Result& result, const Request& request, bool colour) {
  Outcome outcome{.text = to_text(result, colour), .json = request.json.empty() ? "" : to_json(result)};
  if constexpr (requires { result.passed(); }) outcome.passed = result.passed();
  if constexpr (requires { to_html(result); }) outcome.html = request.html.empty() ? "" : to_html(result);
  if constexpr (requires { result.graph; }) outcome.graph = result.graph;
  if constexpr (requires { result.patch; }) outcome.patch = result.patch;
  return outcome;
}

}  // namespace

Outcome execute(std::string_view command, const Request& request, const std::vector<Scenario>& scenarios,
                const Progress& progress, bool colour) {
  if (command == "list" || command == "ops" || command == "compare" || command == "check" || command == "capture") {
    if (!is_first_rank()) return {};
    const Alone alone;
    if (command == "list") return describe(scenarios, request, colour);
    if (command == "ops") return describe(check_every_op(progress), request, colour);
    const ScriptOptions options = script_options(request, progress);
    if (command == "capture")
      return describe(capture_script(request.left_script, request.out, options), request, colour);
    if (command == "check")
      return describe(check_scripts(request.left_script, request.right_script, options), request, colour);
    return describe(compare_records(request, scenarios, progress), request, colour);
  }
  const Scenario& scenario = find_scenario(scenarios, request.scenario);
  if (command == "record") return describe(record_side(scenario, request, progress), request, colour);
  if (command == "bench") return describe(bench_side(scenario, request, progress), request, colour);
  return describe(check(scenario, two_sides(request, progress)), request, colour);
}

}  // namespace lockstep::parity
