#include "pairing/results.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "compare/tolerance.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"
#include "pairing/leftovers.hpp"

namespace lockstep::parity::script {
namespace {

using Pair = Both<const StateTensor*>;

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
    // A weight that a side does not train may be a copy of what it does train, so such a pair waits for the regrouping.
    for (const bool mixed : {false, true}) {
      const auto is_due = [&](const Pair& pair) {
        return mixed || pair.left->gradient.has_value() == pair.right->gradient.has_value();
      };
      pair_if([&](const Pair& pair) { return is_due(pair) && same_start(pair) && !is_uniform(pair); });
      pair_if([&](const Pair& pair) {
        return is_due(pair) && in_paired_layers(pair) && same_shape(pair) && !only_rearranged(pair);
      });
      pair_if([&](const Pair& pair) { return is_trained(pair) && is_last_scalar(pair) && same_start(pair); });
      regroup_if_the_same_numbers();
    }
    pair_if([&](const Pair& pair) { return pair.left->name == pair.right->name; });
    pair_if([&](const Pair& pair) { return without_model(pair.left->name) == without_model(pair.right->name); });
    pair_if([&](const Pair& pair) {
      return same_shape(pair) && (is_trained(pair) || (pair.left->changed && pair.right->changed &&
                                                       pair.left->layer != nullptr && pair.right->layer != nullptr));
    });
    for (const Which side : both_sides) {
      for (const StateTensor* tensor : free_[side]) {
        (tensor->gradient ? rest : untrained)[side].push_back(tensor);
      }
    }
  }

  std::vector<Pair> pairs;
  /// Trained tensors that hold the same numbers in other groups or layouts, and those that have no counterpart.
  Both<StateTensors> regrouped;
  Both<StateTensors> rest;
  Both<StateTensors> untrained;

 private:
  const Sketch& start_of(Which side, const StateTensor& tensor) const {
    return scripts_[side]->sketch(tensor.update != nullptr ? tensor.before : tensor.after);
  }
  static bool is_trained(const Pair& pair) { return pair.left->gradient && pair.right->gradient; }

  bool same(Value left, Value right) const { return alike(scripts_.left->sketch(left), scripts_.right->sketch(right)); }
  bool same_start(const Pair& pair) const {
    return pair.left->is_parameter && alike(start_of(Which::left, *pair.left), start_of(Which::right, *pair.right));
  }
  bool same_results(const Pair& pair) const {
    return same(pair.left->after, pair.right->after) &&
           (!is_trained(pair) || same(*pair.left->gradient, *pair.right->gradient));
  }
  bool same_shape(const Pair& pair) const {
    return start_of(Which::left, *pair.left).shape == start_of(Which::right, *pair.right).shape;
  }

  bool is_uniform(const Pair& pair) const { return script::is_uniform(start_of(Which::left, *pair.left)); }

  bool is_last_scalar(const Pair& pair) const {
    const auto is_scalar = [&](const StateTensor* each) { return start_of(Which::right, *each).shape.count() == 1; };
    return is_scalar(pair.right) && std::ranges::count_if(free_.right, is_scalar) == 1;
  }

  bool only_rearranged(const Pair& pair) const {
    const Sketch& left = start_of(Which::left, *pair.left);
    return !is_uniform(pair) && std::abs(left.squares - start_of(Which::right, *pair.right).squares) <=
                                    Tolerance::shadow_group_gap * left.squares;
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
    if (counts.left != counts.right || std::abs(squares.left - squares.right) > ulp * squares.left) return;
    pair_if([&](const Pair& pair) {
      return is_trained(pair) && without_model(pair.left->name) == without_model(pair.right->name) && same_start(pair);
    });
    for (const Which side : both_sides) {
      std::ranges::copy_if(free_[side], std::back_inserter(regrouped[side]),
                           [](const StateTensor* each) { return each->gradient.has_value(); });
      std::erase_if(free_[side], [](const StateTensor* each) { return each->gradient.has_value(); });
    }
  }

  Both<const Script*> scripts_;
  Both<StateTensors> free_;
  std::set<Both<const Layer*>> layers_;
};

/// Neither is trained, written or used, as a buffer that only prediction reads, so no other result could show it.
bool is_idle(const Both<const Script*>& scripts, const Pair& pair) {
  return std::ranges::all_of(both_sides,
                             [&](Which side) {
                               return pair[side] != nullptr && !pair[side]->lineage.feeds &&
                                      is_in_trained_model(scripts[side]->step(), *pair[side]);
                             }) &&
         scripts.left->sketch(pair.left->after).shape == scripts.right->sketch(pair.right->after).shape;
}

void add_pair(const Pair& pair, bool is_idle, std::vector<Result>& results) {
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
  if (trained || is_idle || either([](const StateTensor& tensor) { return tensor.changed; }))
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

bool alike(const Sketch& left, const Sketch& right) {
  return left.values.shape() == right.values.shape() && left.shape.count() == right.shape.count() &&
         distance(left.values, right.values).rms <= Tolerance::alike * root_mean_square(left.values);
}

bool is_uniform(const Sketch& tensor) {
  return tensor.sum * tensor.sum >= (1 - Tolerance::alike) * tensor.squares * static_cast<double>(tensor.shape.count());
}

bool is_in_trained_model(const Step& step, const StateTensor& tensor) {
  const auto model_of = [](const Layer& layer) { return std::string_view(layer.path).substr(0, layer.path.find('/')); };
  return tensor.layer != nullptr && std::ranges::any_of(step.state, [&](const StateTensor& other) {
           return other.gradient && other.layer != nullptr && model_of(*other.layer) == model_of(*tensor.layer);
         });
}

Matches pair_results(const Both<const Script*>& scripts, bool by_name) {
  Matches matches;
  std::vector<Result>& results = matches.results;
  const Both<const std::vector<Loss>*> losses{&scripts.left->step().losses, &scripts.right->step().losses};
  for (std::size_t index = 0; index < std::max(losses.left->size(), losses.right->size()); ++index) {
    Result& result = results.emplace_back(Result{{Group::loss, "loss", static_cast<int>(index) + 1}});
    for (const Which side : both_sides) {
      if (index < losses[side]->size()) result.values[side] = {(*losses[side])[index].value};
    }
  }
  StatePairing pairing(scripts, by_name);
  for (const Pair& pair : pairing.pairs) {
    add_pair(pair, !by_name && is_idle(scripts, pair), results);
    matches.pairs.push_back({pair.left->name, pair.right->name});
  }
  for (const StateTensor* tensor : pairing.rest.left) add_pair({tensor, nullptr}, false, results);
  for (const StateTensor* tensor : pairing.rest.right) add_pair({nullptr, tensor}, false, results);
  if (!by_name) pair_leftovers(scripts, pairing.untrained, matches);
  if (pairing.regrouped.left.empty()) return matches;
  Result gradients{{Group::grad, std::string(regrouped_path)}};
  Result weights{{Group::param, std::string(regrouped_path)}};
  for (const Which side : both_sides) {
    for (const StateTensor* tensor : pairing.regrouped[side]) {
      gradients.values[side].push_back(*tensor->gradient);
      weights.values[side].push_back(tensor->after);
      matches.regrouped[side].insert(tensor->name);
    }
  }
  results.insert(results.end(), {gradients, weights});
  return matches;
}

void pair_predictions(const Both<const Script*>& scripts, Matches& matches) {
  const auto same = [&](Value ours, Value theirs) {
    return alike(scripts.left->sketch(ours), scripts.right->sketch(theirs));
  };
  Both<std::vector<Prediction>> free{scripts.left->step().predictions, scripts.right->step().predictions};
  std::map<Source, int> counts;
  // A teacher and its student may be given the same batch, so those that agree go first.
  for (const bool agreeing : {true, false}) {
    std::erase_if(free.left, [&](const Prediction& ours) {
      const auto theirs = std::ranges::find_if(free.right, [&](const Prediction& other) {
        return ours.weights == other.weights && std::ranges::equal(ours.inputs, other.inputs, same) &&
               scripts.left->sketch(ours.value).shape == scripts.right->sketch(other.value).shape &&
               (!agreeing || same(ours.value, other.value));
      });
      if (theirs == free.right.end()) return false;
      const Source line = innermost(ours.site->lines);
      matches.results.push_back({.key = {Group::output, to_string(line), ++counts[line]},
                                 .values = {{ours.value}, {theirs->value}},
                                 .bits = {ours.bits, theirs->bits}});
      free.right.erase(theirs);
      return true;
    });
  }
}

Matches pair_tails(const Both<const Script*>& scripts, const Matches& last) {
  Matches matches;
  Both<std::map<std::string_view, const StateTensor*>> free;
  Result weights{{Group::param, std::string(regrouped_path)}};
  bool regrouped_have_changed = false;
  for (const Which side : both_sides) {
    for (const StateTensor& tensor : scripts[side]->step().state) {
      if (!last.regrouped[side].contains(tensor.name)) {
        free[side].emplace(tensor.name, &tensor);
        continue;
      }
      weights.values[side].push_back(tensor.after);
      regrouped_have_changed = regrouped_have_changed || tensor.changed;
    }
  }
  if (regrouped_have_changed && !weights.values.left.empty() && !weights.values.right.empty())
    matches.results.push_back(weights);
  for (const auto& [left, right] : last.pairs) {
    const auto ours = free.left.extract(left);
    const auto theirs = free.right.extract(right);
    if (ours && theirs) add_pair({ours.mapped(), theirs.mapped()}, false, matches.results);
  }
  Both<StateTensors> rest;
  for (const Which side : both_sides) std::ranges::copy(std::views::values(free[side]), std::back_inserter(rest[side]));
  pair_leftovers(scripts, rest, matches);
  if (scripts.left->step().ended && scripts.right->step().ended) return matches;
  // A script that goes on has been stopped inside its next step, and what that has written belongs to it.
  std::erase_if(matches.results, [&](const Result& result) {
    return result.key.group != Group::param && !result.is_average && std::ranges::any_of(both_sides, [&](Which side) {
             const StateTensor* tensor = result.tensors[side];
             return tensor == nullptr || tensor->layer == nullptr ||
                    (tensor->changed && site_of(scripts[side]->step().trace[tensor->after.node]).layer != nullptr);
           });
  });
  return matches;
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

std::string_view code_of(const Node& node) {
  const Site& site = site_of(node);
  const auto stage = static_cast<int>(site.stage);
  if (site.stage == Stage::update || site.stage == Stage::accumulate || site.lines.empty())
    return detail::intern(detail::text(stage));
  if (site.layer != nullptr && site.layer->built_in && !site.custom && (site.library || site.compiled))
    return detail::intern(detail::text(stage, site.layer->type, ' ', site.code));
  return detail::intern(detail::text(stage, site.text, ' ', site.code));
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
    const std::string_view code = code_of(node);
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
