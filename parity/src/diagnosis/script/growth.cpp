#include "diagnosis/script/growth.hpp"

#include <algorithm>
#include <ranges>

namespace lockstep::parity::script {
namespace {

constexpr std::size_t most_layers = 3;

/// The last value of each built-in layer's first call, by its path within its model.
std::map<std::string, int> layer_results(const Step& step) {
  std::map<std::string, int> results;
  std::set<const Layer*> left_behind;
  const Layer* current = nullptr;
  for (int node = 0; node < step.trace.size(); ++node) {
    const Node& own = step.trace[node];
    const Layer* layer = site_of(own).layer.get();
    const bool is_computed = own.op ? !is_stop(own) && payload_of(own).outputs.size() == 1
                                    : payload_of(own).origin.kind == DataOrigin::Kind::opaque;
    if (!is_computed) continue;
    if (layer != current) left_behind.insert(std::exchange(current, layer));
    if (layer != nullptr && layer->built_in && !left_behind.contains(layer) && ulp_of(own) > 0)
      results[layer->path.substr(layer->path.find('/') + 1)] = node;
  }
  return results;
}

}  // namespace

ScriptNote growth_of_difference(const Scripts& scripts, double output_gap) {
  const Both<std::map<std::string, int>> results{layer_results(scripts[Which::left]),
                                                 layer_results(scripts[Which::right])};
  std::map<int, std::string> in_order;
  Both<std::vector<Value>> values;
  for (const auto& [path, ours] : results.left) {
    const auto theirs = results.right.find(path);
    if (theirs == results.right.end() ||
        scripts[Which::left].trace[ours].shape != scripts[Which::right].trace[theirs->second].shape)
      continue;
    in_order[ours] = path;
    for (const Which side : both_sides) values[side].push_back({results[side].at(path)});
  }
  for (const Which side : both_sides) scripts.sides[side]->look_at(values[side]);
  std::multimap<double, std::tuple<std::string, double, double>, std::greater<>> steps;
  double before = 0;
  for (const auto& [node, path] : in_order) {
    const Tensor& ours = scripts.sides.left->sketch({node}).values;
    const double gap =
        distance(ours, scripts.sides.right->sketch({results.right.at(path)}).values).rms / root_mean_square(ours);
    if (!std::isfinite(gap)) continue;
    if (gap - before > output_gap / 100) steps.emplace(gap - before, std::tuple(path, before, gap));
    before = gap;
  }
  ScriptNote note{.kind = ScriptNote::Kind::output_gap, .numbers = {output_gap}};
  for (const auto& [path, from, to] : std::views::values(steps) | std::views::take(most_layers)) {
    note.names.push_back(path);
    note.numbers.insert(note.numbers.end(), {from, to});
  }
  return note;
}

}  // namespace lockstep::parity::script
