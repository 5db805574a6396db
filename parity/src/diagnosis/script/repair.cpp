#include "diagnosis/script/repair.hpp"

#include <algorithm>
#include <cmath>

#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {
namespace {

using Slip = Remedy::Kind;
/// Of one node.
using Mutation = std::function<void(Trace&, int node)>;
using Mutations = std::vector<Mutation>;
/// The nodes that one place in the code has made, which a slip there spoils alike.
using Calls = std::vector<int>;

/// Fewer values would fit some number by chance.
constexpr std::int64_t least_to_solve = 4;
constexpr int most_secant_steps = 8;
/// Ops with more are fused kernels. Like those of a backward pass they trust their callers' sizes and flags, and would
/// write past their memory with others.
constexpr std::size_t most_checked_inputs = 3;

Mutation with_setting(std::string_view name, AttributeValue value) {
  return [name, value = std::move(value)](Trace& trace, int node) { trace.nodes[node].set_attribute(name, value); };
}

Mutation scaling(std::size_t slot, double factor) {
  return [=](Trace& trace, int node) {
    const Value scaled = append_op(trace, scale_op, {trace[node].inputs[slot]}, {{"factor", factor}});
    trace.nodes[node].inputs[slot] = scaled;
  };
}

class RepairSearch {
 public:
  RepairSearch(Excerpt& excerpt, const std::vector<int>& ops, const std::vector<int>& others, const Goal& goal)
      : excerpt_(excerpt), ops_(ops), others_(others), goal_(goal) {}

  /// A line may use one op twice, and may run twice in a row, so both ways of telling its places apart are tried.
  std::set<Calls> places() const {
    std::map<std::tuple<Source, std::string_view, int>, Calls> by_place;
    std::map<std::string_view, int> on_line;
    Source last;
    for (const int node : ops_) {
      const Source line = innermost(site_of(excerpt_[node]).lines);
      if (std::exchange(last, line) != line) on_line.clear();
      const std::string_view name = excerpt_[node].op->name;
      for (const int ordinal : {0, ++on_line[name]}) by_place[{line, name, ordinal}].push_back(node);
    }
    std::set<Calls> found;
    for (const auto& [place, calls] : by_place) {
      const auto is_like_first = [&](int node) {
        return excerpt_[node].inputs.size() == excerpt_[calls[0]].inputs.size();
      };
      if (std::ranges::all_of(calls, is_like_first)) found.insert(calls);
    }
    return found;
  }

  bool is_mended_by(Slip slip, const Calls& calls) {
    const auto mends = [&](const Mutation& mutation) { return reaches_goal(result_with(mutation, calls)); };
    const int node = calls.front();
    if (is_automatic(&excerpt_[node])) return false;
    switch (slip) {
      case Slip::other_setting: return std::ranges::any_of(other_settings(node), mends) || has_solution(calls);
      case Slip::other_reduction: return std::ranges::any_of(other_reductions(node), mends);
      case Slip::other_sign: return std::ranges::any_of(other_signs(node), mends);
      case Slip::left_out: return std::ranges::any_of(left_out(node), mends);
      case Slip::exchanged: return std::ranges::any_of(exchanged(calls), mends);
      case Slip::other_factor: return std::ranges::any_of(other_factors(node), mends);
      case Slip::other_op: return std::ranges::any_of(other_ops(node), mends);
      case Slip::other_operand: return calls.size() == 1 && std::ranges::any_of(other_operands(node), mends);
    }
    return false;
  }

 private:
  const Shape& shape(Value value) const { return excerpt_[value.node].shape; }
  bool is_real(Value value) const { return format_of(excerpt_.trace(), value).find("float") != std::string::npos; }

  /// Whether it is a fused kernel, or may give one its input.
  bool must_keep_shapes(int node) const {
    return std::ranges::any_of(
        ops_, [&](int later) { return later >= node && excerpt_[later].inputs.size() > most_checked_inputs; });
  }

  std::optional<Sketch> result_with(const Mutation& mutation, const Calls& calls) {
    const auto found = excerpt_.sketch({goal_.end}, [&](Trace& trace) {
      for (const int node : calls) mutation(trace, node);
    });
    return found ? std::optional(found->front()) : std::nullopt;
  }

  bool reaches_goal(const std::optional<Sketch>& result) const {
    return result && gap_between(goal_.wanted, *result, goal_.in_order) <= goal_.within;
  }

  std::set<AttributeValue> alternatives(const Node& node, const Attribute& attribute) const {
    std::set<AttributeValue> values;
    const auto* list = std::get_if<std::vector<std::int64_t>>(&attribute.value);
    if (const auto* flag = std::get_if<bool>(&attribute.value)) values.insert(!*flag);
    if (const auto* whole = std::get_if<std::int64_t>(&attribute.value)) values.insert({*whole - 1, *whole + 1});
    if (list != nullptr && list->size() == 1)
      values.insert({std::vector{list->at(0) - 1}, std::vector{list->at(0) + 1}});
    if (const auto* real = std::get_if<double>(&attribute.value)) {
      values.insert({-*real, 1 - *real, 2 * *real, *real / 2});
      for (const int other : others_) {
        for (const Attribute& theirs : excerpt_[other].op->attributes) {
          if (const auto* number = std::get_if<double>(&theirs.value); number != nullptr && *number != 0)
            values.insert({*number, 1 / *number});
        }
      }
    }
    for (const int other : others_) {
      const AttributeValue* theirs = excerpt_[other].op->find(attribute.name);
      if (theirs != nullptr && excerpt_[other].op->name == node.op->name) values.insert(*theirs);
    }
    values.erase(attribute.value);
    return values;
  }

  /// Without those that say where an op reads: a wrong one may read past the memory, or find an equal value by chance.
  /// And without the factor 1 that some ops have by default, which no line shows.
  std::vector<Attribute> settings_of(int node) const {
    std::vector<Attribute> settings = excerpt_[node].op->attributes;
    std::erase_if(settings, [&](const Attribute& each) {
      if (!std::holds_alternative<double>(each.value) && must_keep_shapes(node)) return true;
      const auto role = payload_of(excerpt_[node]).roles.find(each.name);
      return role != payload_of(excerpt_[node]).roles.end() &&
             (role->second == AttributeRole::address || each.value == AttributeValue(1.0));
    });
    return settings;
  }

  Mutations other_settings(int node) const {
    Mutations found;
    for (const Attribute& attribute : settings_of(node)) {
      for (const AttributeValue& value : alternatives(excerpt_[node], attribute))
        found.push_back(with_setting(attribute.name, value));
    }
    return found;
  }

  /// For a number that the other side has only inside a fused op.
  bool has_solution(const Calls& calls) {
    return goal_.wanted.shape.count() >= least_to_solve && !is_uniform(goal_.wanted) &&
           std::ranges::any_of(settings_of(calls.front()), [&](const Attribute& attribute) {
             const auto* real = std::get_if<double>(&attribute.value);
             return real != nullptr && std::isfinite(*real) && solves(calls, attribute.name, *real);
           });
  }

  /// By secant steps, for as long as they come nearer quickly.
  bool solves(const Calls& calls, std::string_view name, double start) {
    const std::span<const double> wanted = goal_.wanted.values.values<double>();
    std::optional<Sketch> last = result_with(with_setting(name, start), calls);
    double next = start == 0 ? 1e-3 : 0.99 * start;
    for (int step = 0; step < most_secant_steps && last; ++step) {
      const std::optional<Sketch> now = result_with(with_setting(name, next), calls);
      if (reaches_goal(now)) return true;
      if (!now || now->values.shape() != goal_.wanted.values.shape() ||
          (step > 0 && !(gap_between(goal_.wanted, *now, true) < 0.7 * gap_between(goal_.wanted, *last, true))))
        return false;
      double along = 0;
      double length = 0;
      for (std::size_t place = 0; place < wanted.size(); ++place) {
        const double value = now->values.values<double>()[place];
        const double change = value - last->values.values<double>()[place];
        along += (wanted[place] - value) * change;
        length += change * change;
      }
      if (!(length > 0)) return false;
      start = std::exchange(next, next + (next - start) * along / length);
      last = now;
    }
    return false;
  }

  Mutations other_reductions(int node) const {
    const Node& own = excerpt_[node];
    if (own.inputs.size() != 1 || payload_of(own).is_view || !is_real(own.inputs[0])) return {};
    const double terms = static_cast<double>(shape(own.inputs[0]).count()) / static_cast<double>(own.shape.count());
    return terms > 1 ? Mutations{scaling(0, terms), scaling(0, 1 / terms)} : Mutations();
  }

  /// Of ops that take their operands with a sign, which are those that have a factor for the second.
  Mutations other_signs(int node) const {
    const Node& own = excerpt_[node];
    for (const auto& [name, role] : payload_of(own).roles) {
      if (role == AttributeRole::sign && *own.op->find(name) == AttributeValue(1.0) && own.inputs.size() <= 2)
        return {with_setting(name, -1.0)};
    }
    return {};
  }

  Mutations left_out(int node) const {
    Mutations found;
    for (std::size_t slot = 0; slot < excerpt_[node].inputs.size(); ++slot) {
      if (shape(excerpt_[node].inputs[slot]) != excerpt_[node].shape) continue;
      found.emplace_back([slot](Trace& trace, int each) { pass_on(trace, each, trace[each].inputs[slot]); });
    }
    return found;
  }

  /// Its own two operands, or two values in all of its line, as when a function is given them the wrong way round.
  Mutations exchanged(const Calls& calls) const {
    const Node& own = excerpt_[calls.front()];
    Mutations found;
    if (own.inputs.size() == 2 && !own.op->numerics.commutes && !must_keep_shapes(calls.front()))
      found.emplace_back([](Trace& trace, int each) { std::ranges::reverse(trace.nodes[each].inputs); });
    std::vector<int> line;
    std::ranges::copy_if(ops_, std::back_inserter(line),
                         [&](int other) { return site_of(excerpt_[other]).lines == site_of(own).lines; });
    if (calls != Calls{line.front()}) return found;
    std::set<Value> taken;
    for (const int each : line) taken.insert(excerpt_[each].inputs.begin(), excerpt_[each].inputs.end());
    std::erase_if(taken, [&](Value value) { return std::ranges::binary_search(line, value.node); });
    for (const Value one : taken) {
      for (const Value other : taken) {
        if (one >= other || shape(one) != shape(other)) continue;
        found.emplace_back([=](Trace& trace, int /*node*/) {
          for (const int each : line) {
            for (Value& input : trace.nodes[each].inputs) input = input == one ? other : input == other ? one : input;
          }
        });
      }
    }
    return found;
  }

  /// As between a deviation's logarithm and a variance's.
  Mutations other_factors(int node) const {
    Mutations found;
    for (std::size_t slot = 0; slot < excerpt_[node].inputs.size() && !payload_of(excerpt_[node]).is_view; ++slot) {
      if (is_real(excerpt_[node].inputs[slot])) found.insert(found.end(), {scaling(slot, 2), scaling(slot, 0.5)});
    }
    return found;
  }

  /// Any that either side runs on tensors of these shapes.
  Mutations other_ops(int node) const {
    Mutations found;
    const auto shape_of_input = [&](Value input) { return shape(input); };
    std::set<std::string_view> names{excerpt_[node].op->name};
    for (const Node& other : excerpt_.trace().nodes) {
      if (!other.op || is_stop(other) || other.shape != excerpt_[node].shape ||
          !std::ranges::equal(other.inputs, excerpt_[node].inputs, {}, shape_of_input, shape_of_input) ||
          !names.insert(other.op->name).second)
        continue;
      found.emplace_back([&other](Trace& trace, int each) {
        trace.nodes[each].op = other.op;
        trace.nodes[each].payload = other.payload;
      });
    }
    return found;
  }

  Mutations other_operands(int node) const {
    Mutations found;
    for (std::size_t slot = 0; slot < excerpt_[node].inputs.size(); ++slot) {
      const Value input = excerpt_[node].inputs[slot];
      for (int other = 0; other < excerpt_.trace().size(); ++other) {
        const bool is_at_hand = excerpt_.origin(other).side == excerpt_.origin(node).side && other < node;
        if (is_at_hand && other != input.node && excerpt_[other].shape == shape(input) &&
            format_of(excerpt_.trace(), {other}) == format_of(excerpt_.trace(), input))
          found.emplace_back([=](Trace& trace, int each) { trace.nodes[each].inputs[slot] = {other}; });
      }
    }
    return found;
  }

  Excerpt& excerpt_;
  const std::vector<int>& ops_;
  const std::vector<int>& others_;
  const Goal& goal_;
};

}  // namespace

std::optional<Repairs> find_repairs(Excerpt& excerpt, const std::vector<int>& ops, const std::vector<int>& others,
                                    const Goal& goal) {
  RepairSearch search(excerpt, ops, others, goal);
  const std::set<Calls> places = search.places();
  // Another operand comes last, since it can also undo an earlier line's mistake.
  for (const Slip slip : {Slip::other_reduction, Slip::other_sign, Slip::other_setting, Slip::left_out, Slip::exchanged,
                          Slip::other_factor, Slip::other_op, Slip::other_operand}) {
    Repairs repairs{slip};
    for (const Calls& calls : places) {
      if (!excerpt.is_spent() && search.is_mended_by(slip, calls)) repairs.nodes.push_back(calls.front());
    }
    if (!repairs.nodes.empty()) return repairs;
  }
  return std::nullopt;
}

}  // namespace lockstep::parity::script
