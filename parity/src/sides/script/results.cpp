#include "sides/script/results.hpp"

#include <algorithm>
#include <cmath>
#include <list>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using Tensors = std::list<const StateTensor*>;
using Pair = Both<const StateTensor*>;

/// Loose enough for values that entered rounded. A wrong pairing can raise an alarm, but cannot hide a fault.
constexpr double alike = 1e-5;

std::string_view without_model(std::string_view name) { return name.substr(name.find('/') + 1); }
std::string_view last_part(std::string_view name) { return name.substr(name.rfind('/') + 1); }

class StatePairing {
 public:
  StatePairing(const Both<const Script*>& scripts, bool by_name) : scripts_(scripts) {
    for (const Which side : both_sides) {
      for (const StateTensor& tensor : scripts[side]->step().state) free_[side].push_back(&tensor);
    }
    if (by_name) pair_if([&](const Pair& pair) { return pair.left->name == pair.right->name; });
    // From the surest evidence to the weakest.
    pair_if([&](const Pair& pair) { return pair.left->name == pair.right->name && same_results(pair); });
    pair_if([&](const Pair& pair) { return is_trained(pair) && same_results(pair); });
    pair_if([&](const Pair& pair) { return same_start(pair) && !is_uniform(pair); });
    pair_if([&](const Pair& pair) { return in_paired_layers(pair) && same_shape(pair) && !only_rearranged(pair); });
    regroup_if_the_same_numbers();
    pair_if([&](const Pair& pair) { return pair.left->name == pair.right->name; });
    pair_if([&](const Pair& pair) { return without_model(pair.left->name) == without_model(pair.right->name); });
    pair_if([&](const Pair& pair) {
      return same_shape(pair) && (is_trained(pair) || (pair.left->changed && pair.right->changed &&
                                                       pair.left->layer != nullptr && pair.right->layer != nullptr));
    });
    for (const Which side : both_sides) {
      for (const StateTensor* tensor : free_[side]) {
        if (tensor->gradient) rest[side].push_back(tensor);
      }
    }
  }

  std::vector<Pair> pairs;
  /// Trained tensors that hold the same numbers in other groups or layouts, and those that have no counterpart.
  Both<Tensors> regrouped;
  Both<Tensors> rest;

 private:
  const Sketch& start_of(Which side, const StateTensor& tensor) const {
    return scripts_[side]->sketch(tensor.update != nullptr ? tensor.before : tensor.after);
  }
  static bool is_trained(const Pair& pair) { return pair.left->gradient && pair.right->gradient; }

  static bool close(const Sketch& left, const Sketch& right) {
    return left.values.shape() == right.values.shape() && left.shape.count() == right.shape.count() &&
           distance(left.values, right.values).rms <= alike * root_mean_square(left.values);
  }
  bool same(Value left, Value right) const { return close(scripts_.left->sketch(left), scripts_.right->sketch(right)); }
  bool same_start(const Pair& pair) const {
    return pair.left->is_parameter && close(start_of(Which::left, *pair.left), start_of(Which::right, *pair.right));
  }
  bool same_results(const Pair& pair) const {
    return same(pair.left->after, pair.right->after) &&
           (!is_trained(pair) || same(*pair.left->gradient, *pair.right->gradient));
  }
  bool same_shape(const Pair& pair) const {
    return start_of(Which::left, *pair.left).shape == start_of(Which::right, *pair.right).shape;
  }

  /// Zeros and ones say nothing of whose they are.
  bool is_uniform(const Pair& pair) const {
    const Sketch& start = start_of(Which::left, *pair.left);
    return start.sum * start.sum >= (1 - alike) * start.squares * static_cast<double>(start.shape.count());
  }

  bool only_rearranged(const Pair& pair) const {
    const Sketch& left = start_of(Which::left, *pair.left);
    return !is_uniform(pair) &&
           std::abs(left.squares - start_of(Which::right, *pair.right).squares) <= 1e-12 * left.squares;
  }

  bool in_paired_layers(const Pair& pair) const {
    return last_part(pair.left->name) == last_part(pair.right->name) &&
           layers_.contains({pair.left->layer.get(), pair.right->layer.get()});
  }

  template <class Condition>
  void pair_if(const Condition& condition) {
    std::erase_if(free_.left, [&](const StateTensor* ours) {
      const auto theirs = std::ranges::find_if(free_.right, [&](const StateTensor* other) {
        return ours->is_parameter == other->is_parameter && condition(Pair{ours, other});
      });
      if (theirs == free_.right.end()) return false;
      pairs.push_back({ours, *theirs});
      layers_.insert({ours->layer.get(), (*theirs)->layer.get()});
      free_.right.erase(theirs);
      return true;
    });
  }

  /// Weights that start from a constant are left for their names to pair, if they have the same shape.
  void regroup_if_the_same_numbers() {
    Both<double> squares{};
    Both<std::int64_t> counts{};
    for (const Which side : both_sides) {
      for (const StateTensor* tensor : free_[side]) {
        squares[side] += tensor->gradient ? start_of(side, *tensor).squares : 0;
        counts[side] += tensor->gradient ? start_of(side, *tensor).shape.count() : 0;
      }
    }
    if (counts.left != counts.right || std::abs(squares.left - squares.right) > 1e-7 * squares.left) return;
    pair_if([&](const Pair& pair) {
      return without_model(pair.left->name) == without_model(pair.right->name) && same_start(pair);
    });
    for (const Which side : both_sides) {
      std::ranges::copy_if(free_[side], std::back_inserter(regrouped[side]),
                           [](const StateTensor* each) { return each->gradient.has_value(); });
      std::erase_if(free_[side], [](const StateTensor* each) { return each->gradient.has_value(); });
    }
  }

  Both<const Script*> scripts_;
  Both<Tensors> free_;
  std::set<Both<const Layer*>> layers_;
};

void add_pair(const Pair& pair, std::vector<Result>& results) {
  const StateTensor& named = pair.left != nullptr ? *pair.left : *pair.right;
  const auto add = [&](Group group, const std::string& path, const auto& value_of) {
    Result& result = results.emplace_back(Result{{group, path}, {}, pair});
    for (const Which side : both_sides) {
      const std::optional<Value> value = pair[side] != nullptr ? value_of(*pair[side]) : std::nullopt;
      if (value) result.values[side] = {*value};
    }
  };
  const auto either = [&](const auto& has) {
    return std::ranges::any_of(both_sides, [&](Which side) { return pair[side] != nullptr && has(*pair[side]); });
  };
  const bool trained = either([](const StateTensor& tensor) { return tensor.gradient.has_value(); });
  if (trained) add(Group::grad, named.name, [](const StateTensor& tensor) { return tensor.gradient; });
  if (trained || either([](const StateTensor& tensor) { return tensor.changed; }))
    add(named.is_parameter ? Group::param : Group::state, named.name,
        [](const StateTensor& tensor) { return std::optional(tensor.after); });
  // Another optimizer may keep other slots, or mean something else by one, and still make the same update.
  if (pair.left == nullptr || pair.right == nullptr || !pair.left->gradient || !pair.right->gradient ||
      pair.left->update->type != pair.right->update->type)
    return;
  for (const auto& slot : named.slots) {
    if (pair.right->slots.contains(slot.first))
      add(Group::opt, named.name + '/' + slot.first,
          [&](const StateTensor& tensor) { return std::optional(tensor.slots.at(slot.first)); });
  }
}

}  // namespace

std::vector<Result> pair_results(const Both<const Script*>& scripts, bool by_name) {
  std::vector<Result> results;
  const Both<const std::vector<Loss>*> losses{&scripts.left->step().losses, &scripts.right->step().losses};
  for (std::size_t index = 0; index < std::max(losses.left->size(), losses.right->size()); ++index) {
    Result& result = results.emplace_back(Result{{Group::loss, "loss", static_cast<int>(index) + 1}});
    for (const Which side : both_sides) {
      if (index < losses[side]->size()) result.values[side] = {(*losses[side])[index].value};
    }
  }
  StatePairing pairing(scripts, by_name);
  for (const Pair& pair : pairing.pairs) add_pair(pair, results);
  for (const StateTensor* tensor : pairing.rest.left) add_pair({tensor, nullptr}, results);
  for (const StateTensor* tensor : pairing.rest.right) add_pair({nullptr, tensor}, results);
  if (pairing.regrouped.left.empty()) return results;
  Result gradients{{Group::grad, std::string(regrouped_path)}};
  Result weights{{Group::param, std::string(regrouped_path)}};
  for (const Which side : both_sides) {
    for (const StateTensor* tensor : pairing.regrouped[side]) {
      gradients.values[side].push_back(*tensor->gradient);
      weights.values[side].push_back(tensor->after);
    }
  }
  results.insert(results.end(), {gradients, weights});
  return results;
}

Trace with_results(Trace trace, const std::vector<Result>& results, Which side) {
  for (const Result& result : results) {
    const std::vector<Value>& values = result.values[side];
    if (!values.empty())
      trace.nodes.push_back(
          {.kind = Node::Kind::result, .inputs = values, .key = result.key, .payload = trace[values[0].node].payload});
  }
  return trace;
}

std::string_view code_of(const Node& node, const Outline& outline) {
  const Site& site = site_of(node);
  const auto stage = static_cast<int>(site.stage);
  if (site.stage == Stage::update || site.stage == Stage::accumulate || site.lines.empty())
    return detail::intern(detail::text(stage));
  if (site.layer != nullptr && site.layer->built_in && !site.custom && (site.library || site.compiled))
    return detail::intern(detail::text(stage, site.layer->type, ' ', site.code));
  return detail::intern(detail::text(stage, outline.text_of(site.lines[0]), ' ', site.code));
}

Trace for_alignment(const Script& script, const std::vector<Result>& results, Which side) {
  const Trace whole = with_results(script.step().trace, results, side);
  std::set<std::pair<int, int>> used;
  for (int index = whole.size() - 1; index >= 0; --index) {
    const auto use = used.lower_bound({index, 0});
    if (whole[index].kind != Node::Kind::result && (use == used.end() || use->first != index)) continue;
    for (const Value input : whole[index].inputs) used.emplace(input.node, input.output);
  }
  std::map<std::pair<int, int>, Key> parameters;
  for (const Result& result : results) {
    const StateTensor* tensor = result.tensors[side];
    if (result.key.group == Group::param && tensor != nullptr && tensor->update != nullptr)
      parameters.emplace(std::pair(tensor->before.node, tensor->before.output), result.key);
  }

  Trace trace;
  std::map<std::pair<int, int>, Value> places;
  for (int index = 0; index < whole.size(); ++index) {
    auto use = used.lower_bound({index, 0});
    Node node = whole[index];
    if (node.kind != Node::Kind::result && (use == used.end() || use->first != index)) continue;
    for (Value& input : node.inputs) input = places.at({input.node, input.output});
    if (is_stop(node)) {
      places[{index, 0}] = node.inputs[0];
      continue;
    }
    const std::string_view code = code_of(node, script.outline());
    node.place = {.path = code, .source = {code}};
    const bool has_several = payload_of(node).outputs.size() > 1 && node.op;
    trace.nodes.push_back(std::move(node));
    for (const int made = trace.size() - 1; use != used.end() && use->first == index; ++use) {
      Value value{made, use->second};
      if (has_several) {
        value = append_op(trace, stop_op, {value}, {{"output", std::int64_t{use->second}}});
        trace.nodes.back().place = {.path = detail::intern(detail::text(code, trace[made].op->name, use->second)),
                                    .source = {code}};
      }
      if (const auto parameter = parameters.find(*use); parameter != parameters.end()) {
        Node read = trace[value.node];
        trace.nodes.push_back({.kind = Node::Kind::read,
                               .inputs = {value},
                               .shape = read.shape,
                               .variable = std::make_shared<const VariableInfo>(VariableInfo{parameter->second}),
                               .payload = read.payload});
        value = {trace.size() - 1};
      }
      places[*use] = value;
    }
  }
  return trace;
}

}  // namespace lockstep::parity::script
