#include <nlohmann/json.hpp>
#include <variant>

#include "lockstep/parity/report.hpp"
#include "report/listings.hpp"

namespace lockstep::parity {
namespace {

using Json = nlohmann::ordered_json;

/// Malformed UTF-8 becomes U+FFFD, a number that is not finite becomes null, and all but printable ASCII is escaped.
std::string dump(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n'; }

Json encode(const OptionValue& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

Json encode(const Options& options) {
  Json json = Json::object();
  for (const Option& option : options.all()) json[option.name] = encode(option.value);
  return json;
}

Json encode(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json encode(const std::optional<Verdict>& verdict) { return verdict ? Json(to_string(*verdict)) : Json(); }

Json encode(const SideSummary& side) { return {{"description", side.description}, {"step_ms", encode(side.step_ms)}}; }

Json encode(const Cause& cause) {
  Json edits = Json::array();
  for (const CauseEdit& edit : cause.edits) {
    edits.push_back({{"kind", to_string(edit.kind)}, {"left", edit.left}, {"right", edit.right}});
    if (edit.kind == EditKind::lines)
      edits.back().update({{"left_source", edit.left_source}, {"right_source", edit.right_source}});
  }
  return {{"kind", to_string(cause.kind)},
          {"site", cause.site},
          {"left", cause.left},
          {"right", cause.right},
          {"source", cause.source},
          {"confirmed", cause.confirmed},
          {"step", cause.step},
          {"round", cause.round},
          {"subject", cause.subject},
          {"other_sites", cause.other_sites},
          {"left_source", cause.left_source},
          {"right_source", cause.right_source},
          {"library_source", cause.library_source},
          {"op_source", cause.op_source},
          {"evidence", to_string(cause.evidence)},
          {"edits", edits},
          {"advice", cause.advice}};
}

Json encode(const HealthFinding& finding) {
  return {{"kind", to_string(finding.kind)}, {"side", finding.side},    {"name", finding.name}, {"step", finding.step},
          {"detail", finding.detail},        {"source", finding.source}};
}

Json encode(const Difference& tensor) {
  return {{"name", tensor.name},         {"verdict", to_string(tensor.verdict)}, {"largest", tensor.largest},
          {"relative", tensor.relative}, {"excess", encode(tensor.excess)},      {"remark", tensor.remark}};
}

Json encode(const GroupSummary& group) {
  return {{"name", group.name},
          {"compared", group.compared},
          {"diverged", group.diverged},
          {"verdict", group.compared > 0 ? Json(to_string(group.verdict)) : Json()},
          {"largest_relative", group.largest_relative}};
}

Json encode(const Option& option) {
  return {{"name", option.name}, {"default", encode(option.value)}, {"help", option.help}};
}

Json encode(const ProfileRow& row) {
  return {{"layer", row.layer},     {"op", row.op},       {"algorithm", row.algorithm}, {"calls", row.calls},
          {"seconds", row.seconds}, {"flops", row.flops}, {"bytes", row.bytes}};
}

Json encode(const OpResult& row) {
  return {{"name", row.name},           {"passed", row.failure.empty()},          {"same_bits", row.same_bits},
          {"f32_error", row.f32_error}, {"gradient_errors", row.gradient_errors}, {"ops", row.ops},
          {"failure", row.failure}};
}

template <class Element>
Json encode_each(const std::vector<Element>& elements) {
  Json json = Json::array();
  for (const Element& element : elements) json.push_back(encode(element));
  return json;
}

Json encode(const std::optional<FirstDivergence>& first) {
  if (!first) return nullptr;
  return {{"step", first->step}, {"name", first->name}, {"tensors", encode_each(first->tensors)}};
}

Json encode(const std::vector<Curve>& curves) {
  Json json = Json::object();
  for (const Curve& curve : curves) json[curve.name] = {{"left", curve.left}, {"right", curve.right}};
  return json;
}

Json encode(const std::vector<MapRow>& map) {
  Json json = Json::object();
  for (const MapRow& row : map) json[row.layer] = {{"relative", row.relative}, {"verdicts", encode_each(row.verdicts)}};
  return json;
}

}  // namespace

std::string to_json(const Report& report) {
  Json compared = Json::object();
  for (const GroupSummary& group : report.groups) compared[group.name] = group.compared;
  return dump({{"verdict", to_string(report.verdict)},
               {"steps", report.steps},
               {"compared", compared},
               {"first", encode(report.first)},
               {"losses", encode(report.losses)},
               {"causes", encode_each(report.causes)},
               {"explained", report.explained},
               {"evidence", to_string(report.evidence)},
               {"reruns", report.reruns},
               {"health", encode_each(report.health)},
               {"notes", report.notes},
               {"judged_steps", report.judged_steps},
               {"watched_steps", report.watched_steps},
               {"cut_short", report.cut_short},
               {"interrupted", report.interrupted},
               {"rule", report.rule},
               {"scenario", report.scenario},
               {"options", encode(report.options)},
               {"data", report.data},
               {"threads", report.threads},
               {"left", encode(report.left)},
               {"right", encode(report.right)},
               {"groups", encode_each(report.groups)},
               {"curve_steps", report.curve_steps},
               {"map_steps", report.map_steps},
               {"map", encode(report.map)},
               {"statistics", encode(report.statistics)},
               {"settings", encode(report.settings)}});
}

std::string to_json(const std::vector<Scenario>& scenarios) {
  Json entries = Json::array();
  for (const Scenario& scenario : scenarios) {
    entries.push_back({{"name", scenario.name},
                       {"description", scenario.description},
                       {"steps", scenario.steps},
                       {"options", encode_each(scenario.options.all())}});
  }
  return dump({{"scenarios", entries}});
}

std::string to_json(const CaptureSummary& capture) {
  return dump({{"out", capture.folder},
               {"steps", capture.steps},
               {"watched_steps", capture.watched_steps},
               {"cut_short", capture.cut_short},
               {"ranks", capture.ranks},
               {"job_ranks", capture.job_ranks}});
}

std::string to_json(const Recording& recording) {
  return dump({{"scenario", recording.scenario},
               {"out", recording.folder},
               {"mode", to_string(recording.side.mode)},
               {"dtype", to_string(recording.side.dtype)},
               {"steps", recording.steps},
               {"interrupted", recording.interrupted}});
}

std::string to_json(const Benchmark& benchmark) {
  Json losses = Json::object();
  for (const auto& [name, value] : benchmark.first_losses) losses[name] = value;
  Json json{
      {"step_ms", benchmark.step_ms},
      {"first_step_ms", benchmark.first_step_ms},
      {"peak_rss_mb", benchmark.peak_rss_mb},
      {"min_ms", benchmark.min_ms},
      {"p10_ms", benchmark.p10_ms},
      {"p90_ms", benchmark.p90_ms},
      {"max_ms", benchmark.max_ms},
      {"steps", benchmark.steps},
      {"interrupted", benchmark.interrupted},
      {"first_losses", losses},
      {"scenario", benchmark.scenario},
      {"options", encode(benchmark.options)},
      {"data", benchmark.data},
      {"mode", to_string(benchmark.side.mode)},
      {"dtype", to_string(benchmark.side.dtype)},
      {"matmul_precision", to_string(benchmark.side.matmul_precision)},
      {"matmul_instructions", benchmark.side.matmul_precision == MatmulPrecision::bf16 ? matmul_instructions() : "fma"},
      {"threads", benchmark.threads}};
  if (benchmark.ranks > 1) {
    json["ranks"] = benchmark.ranks;
    json["collectives_per_step"] = benchmark.traffic.collectives;
    json["mpi_calls_per_step"] = benchmark.traffic.calls;
    json["bytes_sent_per_step"] = benchmark.traffic.bytes_sent;
  }
  if (benchmark.profiled_steps > 0) {
    json["profiled_steps"] = benchmark.profiled_steps;
    json["profile"] = encode_each(benchmark.profile);
  }
  return dump(json);
}

std::string to_json(const OpReport& report) {
  return dump({{"passed", report.passed()},
               {"interrupted", report.interrupted},
               {"ops_without_row", report.ops_without_row},
               {"rows", encode_each(report.rows)}});
}

}  // namespace lockstep::parity
