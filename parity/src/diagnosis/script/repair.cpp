#include "diagnosis/script/repair.hpp"

#include <algorithm>
#include <numeric>

#include "diagnosis/script/open_nodes.hpp"
#include "diagnosis/script/rearrangements.hpp"

namespace lockstep::parity::script {
namespace {

using Slip = Remedy::Kind;
/// The nodes that one place in the code has made, which a slip there spoils alike.
using Calls = std::vector<int>;

/// Fewer values would fit some number by chance.
constexpr std::int64_t least_to_solve = 4;
constexpr int most_secant_steps = 8;
constexpr std::size_t most_terms = 6;
constexpr double masked_score = -1e30;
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
      : excerpt_(excerpt), ops_(ops), others_(others), goal_(goal), unchanged_(goal.miss({})) {}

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
        const Node& first = excerpt_[calls[0]];
        return excerpt_[node].inputs.size() == first.inputs.size() &&
               std::ranges::equal(excerpt_[node].op->attributes, first.op->attributes, {}, &Attribute::name,
                                  &Attribute::name);
      };
      if (std::ranges::all_of(calls, is_like_first)) found.insert(calls);
    }
    return found;
  }

  /// The latest that was tried.
  const std::optional<Attribute>& setting() const { return setting_; }

  bool is_mended_by(Slip slip, const Calls& calls) {
    const auto mends = [&](const Mutation& mutation) { return miss_with(mutation, calls).gap <= goal_.within; };
    const int node = calls.front();
    if (is_automatic(&excerpt_[node])) return false;
    switch (slip) {
      case Slip::other_setting: return has_setting(calls) || has_solution(calls);
      case Slip::other_reduction: return std::ranges::any_of(other_reductions(node), mends);
      case Slip::other_sign: return std::ranges::any_of(other_signs(node), mends);
      case Slip::left_out: return std::ranges::any_of(left_out(node), mends);
      case Slip::exchanged: return std::ranges::any_of(exchanged(calls), mends);
      case Slip::other_factor: return std::ranges::any_of(other_factors(node), mends) || has_factor(calls);
      case Slip::other_op: return std::ranges::any_of(other_ops(node), mends);
      case Slip::other_power: return std::ranges::any_of(other_powers(node), mends);
      case Slip::other_part: return std::ranges::any_of(other_parts(excerpt_.trace(), node), mends);
      case Slip::other_order: return std::ranges::any_of(other_orders(excerpt_.trace(), node), mends);
      case Slip::further_term: return calls.size() == 1 && std::ranges::any_of(further_terms(node), mends);
      case Slip::other_operand: return calls.size() == 1 && std::ranges::any_of(other_operands(node), mends);
    }
    return false;
  }

  /// A line whose ops, with those of the functions that it calls, would better pass on what they are given.
  std::optional<Repairs> spare_call() const {
    std::map<Source, Calls> by_line;
    for (const int node : ops_) {
      for (const Source& line : site_of(excerpt_[node]).lines) by_line[line].push_back(node);
    }
    std::vector<std::pair<Source, Calls>> calls(by_line.begin(), by_line.end());
    // Of two calls that do the same, the one that the other side has too is not the spare one.
    std::ranges::stable_sort(calls, {}, [&](const auto& call) {
      const auto has_it = [&](int node) { return std::ranges::count(site_of(excerpt_[node]).lines, call.first) > 0; };
      return std::pair(std::ranges::any_of(others_, has_it), call.second.size());
    });
    for (const auto& [line, nodes] : calls) {
      const int last = nodes.back();
      std::set<Value> given;
      for (const int node : nodes) given.insert(excerpt_[node].inputs.begin(), excerpt_[node].inputs.end());
      for (const Value value : nodes.size() > 1 && !has_several_values(excerpt_[last]) ? given : std::set<Value>()) {
        if (std::ranges::count(site_of(excerpt_[value.node]).lines, line) > 0 || shape(value) != excerpt_[last].shape)
          continue;
        if (goal_.miss([&](Trace& trace) { pass_on(trace, last, value); }).gap <= goal_.within)
          return Repairs{.kind = Slip::left_out, .nodes = {last}, .call = line};
      }
    }
    return std::nullopt;
  }

 private:
  const Shape& shape(Value value) const { return excerpt_[value.node].shape; }

  bool is_fused(int node) const { return excerpt_[node].inputs.size() > most_checked_inputs; }

  /// Whether it is a fused kernel, or may give one its input.
  bool must_keep_shapes(int node) const {
    return std::ranges::any_of(ops_, [&](int later) { return later >= node && is_fused(later); });
  }

  Miss miss_with(const Mutation& mutation, const Calls& calls) const {
    return goal_.miss([&](Trace& trace) {
      for (const int node : calls) mutation(trace, node);
    });
  }

  std::set<AttributeValue> alternatives(const Node& node, const Attribute& attribute) const {
    std::set<AttributeValue> values;
    const auto* list = std::get_if<std::vector<std::int64_t>>(&attribute.value);
    if (const auto* flag = std::get_if<bool>(&attribute.value)) values.insert(!*flag);
    if (const auto* whole = std::get_if<std::int64_t>(&attribute.value)) {
      values.insert({*whole - 1, *whole + 1});
      // The offset of a mask over new and cached positions.
      if (const int rank = node.shape.rank(); rank >= 2 && *whole == 0)
        values.insert(node.shape[rank - 1] - node.shape[rank - 2]);
    }
    if (list != nullptr && list->size() == 1)
      values.insert({std::vector{list->at(0) - 1}, std::vector{list->at(0) + 1}});
    if (const auto* real = std::get_if<double>(&attribute.value)) {
      values.insert({-*real, 1 - *real, 2 * *real, *real / 2});
      if (*real == 0) values.insert(masked_score);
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
      const bool is_guarded = !is_fused(node) && !has_several_values(excerpt_[node]);
      if (!std::holds_alternative<double>(each.value) && must_keep_shapes(node) && !is_guarded) return true;
      const auto role = payload_of(excerpt_[node]).roles.find(each.name);
      return role != payload_of(excerpt_[node]).roles.end() &&
             (role->second == AttributeRole::address || each.value == AttributeValue(1.0));
    });
    return settings;
  }

  Mutation trying(Attribute setting) {
    setting_ = setting;
    return with_setting(setting.name, std::move(setting.value));
  }

  bool has_setting(const Calls& calls) {
    const int node = calls.front();
    return std::ranges::any_of(settings_of(node), [&](const Attribute& attribute) {
      const bool is_guarded = !std::holds_alternative<double>(attribute.value) && must_keep_shapes(node);
      return std::ranges::any_of(alternatives(excerpt_[node], attribute), [&](const AttributeValue& value) {
        const auto mutation = [is_guarded, set = trying({attribute.name, value})](Trace& trace, int each) {
          set(trace, each);
          if (is_guarded) keep_shape(trace, each);
        };
        return miss_with(mutation, calls).gap <= goal_.within;
      });
    });
  }

  /// For a number that the other side has only inside a fused op.
  bool has_solution(const Calls& calls) {
    return std::ranges::any_of(settings_of(calls.front()), [&](const Attribute& attribute) {
      const auto* real = std::get_if<double>(&attribute.value);
      const auto with = [&](double value) { return trying({attribute.name, value}); };
      return real != nullptr && std::isfinite(*real) && solves(calls, with, *real);
    });
  }

  /// For a factor that was left out. Of an op's operands it is enough to try the first.
  bool has_factor(const Calls& calls) {
    const Node& own = excerpt_[calls.front()];
    return !own.inputs.empty() && !payload_of(own).is_view && is_float(excerpt_.trace(), own.inputs[0]) &&
           solves(calls, std::bind_front(scaling, 0), 1);
  }

  /// By secant steps, for as long as they come nearer quickly.
  bool solves(const Calls& calls, const std::function<Mutation(double)>& with, double start) {
    if (unchanged_.errors.empty()) return false;
    Miss last = unchanged_;
    double next = start == 0 ? 1e-3 : 0.99 * start;
    const auto squares = [](const Miss& miss) {
      return std::inner_product(miss.errors.begin(), miss.errors.end(), miss.errors.begin(), 0.0);
    };
    for (int step = 0; step < most_secant_steps; ++step) {
      Miss now = miss_with(with(next), calls);
      if (now.gap <= goal_.within) return true;
      if (now.errors.size() != last.errors.size() || (step > 0 && !(squares(now) < squares(last) / 2))) return false;
      double along = 0;
      double length = 0;
      for (std::size_t place = 0; place < now.errors.size(); ++place) {
        const double change = last.errors[place] - now.errors[place];
        along += now.errors[place] * change;
        length += change * change;
      }
      if (!(length > 0)) return false;
      start = std::exchange(next, next + (next - start) * along / length);
      last = std::move(now);
    }
    return false;
  }

  Mutations other_reductions(int node) const {
    const Node& own = excerpt_[node];
    if (own.inputs.size() != 1 || payload_of(own).is_view || !is_float(excerpt_.trace(), own.inputs[0])) return {};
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
      if (is_float(excerpt_.trace(), excerpt_[node].inputs[slot]))
        found.insert(found.end(), {scaling(slot, 2), scaling(slot, 0.5)});
    }
    return found;
  }

  /// As between a variance and a deviation, or a scale and its inverse.
  Mutations other_powers(int node) const {
    if (only_moves(excerpt_[node]) || has_several_values(excerpt_[node]) || !is_float(excerpt_.trace(), {node}))
      return {};
    Mutations found;
    for (const double power : {0.5, 2.0, -1.0})
      found.emplace_back([=](Trace& trace, int each) { follow_with(trace, each, power_op, {{"exponent", power}}); });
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

  /// As a residual connection that was forgotten. It is one of the latest tensors of this shape.
  Mutations further_terms(int node) const {
    Mutations found;
    if (only_moves(excerpt_[node]) || has_several_values(excerpt_[node]) || !is_float(excerpt_.trace(), {node}))
      return found;
    for (int other = node - 1; other >= 0 && found.size() < most_terms; --other) {
      if (excerpt_.origin(other).side != excerpt_.origin(node).side || excerpt_[other].shape != excerpt_[node].shape ||
          only_moves(excerpt_[other]) || has_several_values(excerpt_[other]))
        continue;
      found.emplace_back([other](Trace& trace, int each) {
        follow_with(trace, each, sum_op, {});
        trace.nodes[each].inputs.push_back({other});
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
  Miss unchanged_;
  std::optional<Attribute> setting_;
};

}  // namespace

Goal goal_of(Excerpt& excerpt, int end, const Sketch& wanted, double within, bool in_order) {
  const auto miss = [&excerpt, end, &wanted, in_order](const Excerpt::Variation& variation) {
    const std::optional<std::vector<Sketch>> found = excerpt.sketch({end}, variation);
    if (!found) return Miss();
    const Sketch& result = found->front();
    Miss own{gap_between(wanted, result, in_order)};
    if (wanted.shape.count() >= least_to_solve && !is_uniform(wanted) && result.values.shape() == wanted.values.shape())
      std::ranges::transform(wanted.values.values<double>(), result.values.values<double>(),
                             std::back_inserter(own.errors), std::minus());
    return own;
  };
  return {miss, within};
}

Remedy Repairs::remedy(const Excerpt& excerpt) const {
  const int node = nodes.front();
  return {kind, excerpt.origin(node).side, call ? "call" : called_name(excerpt[node]),
          settings.contains(node) ? std::optional(settings.at(node)) : std::nullopt};
}

std::optional<Repairs> find_repairs(Excerpt& excerpt, const std::vector<int>& ops, const std::vector<int>& others,
                                    const Goal& goal) {
  RepairSearch search(excerpt, ops, others, goal);
  const std::set<Calls> places = search.places();
  // Another operand comes last, since it can also undo an earlier line's mistake.
  for (const Slip slip : {Slip::other_reduction, Slip::other_sign, Slip::other_setting, Slip::other_part,
                          Slip::left_out, Slip::exchanged, Slip::other_op, Slip::other_order, Slip::other_factor,
                          Slip::other_power, Slip::further_term, Slip::other_operand}) {
    Repairs repairs{slip};
    for (const Calls& calls : places) {
      if (excerpt.is_spent() || !search.is_mended_by(slip, calls)) continue;
      repairs.nodes.push_back(calls.front());
      if (slip == Slip::other_setting) repairs.settings.emplace(calls.front(), *search.setting());
    }
    if (!repairs.nodes.empty()) return repairs;
    if (std::optional<Repairs> spare = slip == Slip::left_out ? search.spare_call() : std::nullopt) return spare;
  }
  return std::nullopt;
}

}  // namespace lockstep::parity::script
