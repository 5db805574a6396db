#include "fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::detail {
namespace {

/// Each free axis is traced at one, two and three times the first of these that the step takes. They have many
/// divisors, so that most splits work, and a large one meets no other extent by chance.
constexpr std::array<std::int64_t, 5> units{55'440, 840, 60, 12, 2};

/// How many ways of rounding a division are tried. Among the small sizes that a fit is held against, each shows.
constexpr std::int64_t most_remainders = 32;

/// Where two traces first differ in more than numbers. A null node stands for the graph as a whole.
std::optional<const Node*> other_ops(const Graph& first, const Graph& second) {
  const auto same_values = [](const std::vector<Use>& left, const std::vector<Use>& right) {
    return std::ranges::equal(left, right, [](const Use& one, const Use& other) {
      return one.value == other.value && one.type.dtype == other.type.dtype &&
             one.type.shape.rank() == other.type.shape.rank();
    });
  };
  for (std::size_t place = 0; place < first.nodes.size(); ++place) {
    const Node& own = first.nodes[place];
    if (place == second.nodes.size()) return &own;
    const Node& other = second.nodes[place];
    if (own.op.name() != other.op.name() || !same_values(own.inputs, other.inputs) ||
        !same_values(own.outputs, other.outputs))
      return &own;
    if (const auto inner = own.body ? other_ops(own.body->graph, other.body->graph) : std::nullopt)
      return *inner != nullptr ? *inner : &own;
  }
  if (first.nodes.size() == second.nodes.size() && same_values(first.results, second.results) &&
      same_values(first.inputs, second.inputs))
    return std::nullopt;
  return nullptr;
}

std::int64_t unit_for(const FreeStep& step, std::size_t free, std::span<const std::int64_t> choices) {
  std::string cause;
  for (const std::int64_t choice : choices) {
    // Whatever the step splits the axis into divides the example's size.
    for (const std::int64_t unit : {choice, std::lcm(choice, std::max<std::int64_t>(step.given[free], 1))}) {
      try {
        Integers sizes = step.given;
        for (const std::int64_t multiple : {3, 1}) {
          sizes[free] = multiple * unit;
          step.trace(sizes);
        }
        return unit;
      } catch (const Error& error) {
        cause = error.what();
      }
    }
  }
  fail(export_name, text("the step does not take other ", step.axes[free].name, " sizes, so ", fix_it, ": ", cause),
       {{}, step.line});
}

/// Sizes that each axis takes alone may make too large a tensor together.
Integers units_for(const FreeStep& step) {
  for (std::span<const std::int64_t> choices = units;; choices = choices.subspan(1)) {
    Integers found;
    Integers largest;
    for (std::size_t free = 0; free < step.axes.size(); ++free)
      largest.push_back(3 * found.emplace_back(unit_for(step, free, choices)));
    if (choices.size() == 1 || step.try_trace(largest)) return found;
  }
}

/// First the corners: in trace n, the axes whose bits are set in n have twice their unit. The others test formulas.
std::vector<Traced> traces_for(const FreeStep& step) {
  // This one also makes the variables, and has the errors of an ordinary call.
  std::vector<Traced> traces{step.trace(step.given)};
  if (step.axes.empty()) return traces;
  const Integers unit = units_for(step);
  const auto sizes_of = [&](const auto& size) {
    Integers sizes;
    for (std::size_t free = 0; free < unit.size(); ++free) sizes.push_back(size(free));
    return sizes;
  };
  traces.clear();
  const std::size_t corners = std::size_t{1} << unit.size();
  for (std::size_t corner = 0; corner <= corners; ++corner) {
    traces.push_back(step.trace(sizes_of(
        [&](std::size_t free) { return corner == corners ? 3 * unit[free] : unit[free] << (corner >> free & 1); })));
    if (const auto node = other_ops(traces[0].graph, traces.back().graph))
      fail(export_name, text("the step runs other ops at other sizes; ", fix_it),
           *node != nullptr ? (*node)->site : Site{{}, step.line});
  }
  // These show which way a division rounds.
  for (const std::int64_t more : {1, 3, 6, 11}) {
    std::optional<Traced> odd = step.try_trace(
        sizes_of([&](std::size_t free) { return unit[free] + more + 2 * static_cast<std::int64_t>(free); }));
    if (odd && !other_ops(traces[0].graph, odd->graph)) traces.push_back(std::move(*odd));
  }
  return traces;
}

class Fitter {
 public:
  Fitter(const FreeStep& step, Fit& fit) : step_(step), fit_(fit) {}

  void fit_step() {
    const Traced& first = fit_.traces[0];
    std::map<ValueId, std::size_t> data;
    for (std::size_t place = 0; place < first.captured.size(); ++place)
      data.emplace(first.graph.inputs[first.arguments() + place].value, place);
    const std::vector<const Graph*> graphs = each_of(fit_.traces, [](const Traced& trace) { return &trace.graph; });
    fit_graph(graphs, data);
  }

 private:
  /// Whether a number will do in the trace at that place.
  using Test = std::function<bool(std::size_t trace, std::int64_t number)>;

  /// One graph of each trace. `data` has, by value, the place among the captured tensors of those that are such.
  void fit_graph(const std::vector<const Graph*>& graphs, const std::map<ValueId, std::size_t>& data) {
    const Graph& first = *graphs[0];
    std::vector<Extent> at_hand;
    const auto add_values = [&](const auto& uses_of) {
      for (std::size_t index = 0; index < uses_of(first).size(); ++index) {
        const Use& use = uses_of(first)[index];
        for (int axis = 0; axis < use.type.shape.rank() && !data.contains(use.value); ++axis) {
          Integers sizes;
          for (const Graph* graph : graphs) sizes.push_back(uses_of(*graph)[index].type.shape[axis]);
          if (!varies(sizes)) continue;
          at_hand.push_back({&first, use.value, axis});
          fit_.sizes[{&first, use.value, axis}] = sizes;
        }
      }
    };
    add_values([](const Graph& graph) -> const auto& { return graph.inputs; });
    for (std::size_t place = 0; place < first.nodes.size(); ++place) {
      const std::vector<const Node*> nodes = each_of(graphs, [&](const Graph* graph) { return &graph->nodes[place]; });
      try {
        fit_node(nodes, at_hand, data);
      } catch (const Error& error) {
        refuse_op(*nodes[0], error.what());
      }
      if (nodes[0]->body) {
        fit_body(nodes, data);
        fit_stacked(nodes, at_hand);
      }
      add_values([&](const Graph& graph) -> const auto& { return graph.nodes[place].outputs; });
    }
  }

  template <class Values>
  static bool varies(const Values& values) {
    return std::ranges::count(values, values[0]) != std::ssize(values);
  }

  void fit_body(const std::vector<const Node*>& nodes, const std::map<ValueId, std::size_t>& outer_data) {
    const Body& body = *nodes[0]->body;
    std::map<ValueId, std::size_t> data;
    for (std::size_t input = 0; input < body.feeds.size(); ++input) {
      const auto found = outer_data.find(nodes[0]->inputs[body.graph.variables.size() + input].value);
      if (found != outer_data.end() && body.feeds[input].kind == Feed::Kind::whole)
        data.emplace(body.graph.inputs[input].value, found->second);
    }
    const std::vector<const Graph*> graphs =
        each_of(nodes, [](const Node* node) -> const Graph* { return &node->body->graph; });
    fit_graph(graphs, data);
  }

  void fit_stacked(const std::vector<const Node*>& nodes, const std::vector<Extent>& at_hand) {
    std::vector<Formula> formulas;
    for (std::size_t output = 0; output < nodes[0]->body->outputs; ++output) {
      const std::size_t place = nodes[0]->body->graph.variables.size() + output;
      for (int axis = 0; axis < nodes[0]->outputs[place].type.shape.rank(); ++axis) {
        Integers values;
        for (const Node* node : nodes) values.push_back(node->outputs[place].type.shape[axis]);
        std::optional<Formula> formula = find_formula(values, at_hand, equal_to(values));
        if (!formula) return;
        formulas.push_back(std::move(*formula));
      }
    }
    if (!formulas.empty()) fit_.varying[nodes[0]][stacked_name] = std::move(formulas);
  }

  /// Of a slice or an "embed". The steps are those of the first trace, since the library shortens one that is longer
  /// than its axis.
  void fit_positions(const std::vector<const Node*>& nodes, const std::vector<Extent>& at_hand) {
    const auto steps = attribute_of<Integers>(nodes[0]->op, "steps");
    const bool embeds = nodes[0]->op.name() == "embed";
    Varying found;
    bool any_varies = false;
    for (int axis = 0; axis < std::ssize(steps); ++axis) {
      Integers starts;
      Integers given;
      Integers made;
      for (const Node* node : nodes) {
        starts.push_back(attribute_of<Integers>(node->op, "starts")[axis]);
        given.push_back(node->inputs[0].type.shape[axis]);
        made.push_back(node->outputs[0].type.shape[axis]);
      }
      any_varies = any_varies || varies(starts) || varies(made);
      const Formula start = formula_for(starts, at_hand, [&](std::size_t trace, std::int64_t number) {
        return starts[trace] == (embeds ? start_within(number, given[trace], made[trace])
                                        : within({number, steps[axis], 0}, given[trace]).start);
      });
      found["starts"].push_back(start);
      found["shape"].push_back(formula_for(made, at_hand, [&](std::size_t trace, std::int64_t number) {
        return made[trace] ==
               (embeds ? number : within({value_in(trace, start), steps[axis], number}, given[trace]).count);
      }));
    }
    if (any_varies) fit_.varying[nodes[0]] = std::move(found);
  }

  void fit_node(const std::vector<const Node*>& nodes, const std::vector<Extent>& at_hand,
                const std::map<ValueId, std::size_t>& data) {
    const Node& first = *nodes[0];
    for (const Use& input : first.inputs) {
      const auto captured = data.find(input.value);
      const auto differs = [&](const Traced& trace) {
        return !same_data(trace.captured[captured->second], fit_.traces[0].captured[captured->second]);
      };
      if (!first.body && captured != data.end() && std::ranges::any_of(fit_.traces, differs))
        throw Error("uses host data that differs from trace to trace; build it from `arange`");
    }
    if (first.op.name() == "slice" || first.op.name() == "embed") {
      fit_positions(nodes, at_hand);
      return;
    }
    const auto add = [&](std::string_view name, const std::vector<Integers>& lists) {
      for (std::size_t index = 0; index < lists[0].size() && varies(lists); ++index) {
        Integers values;
        for (const Integers& list : lists) {
          if (list.size() != lists[0].size()) throw Error("has a setting that depends on a free axis");
          values.push_back(list[index]);
        }
        fit_.varying[&first][name].push_back(formula_for(values, at_hand, equal_to(values)));
      }
    };
    const std::vector<Integers> counts =
        each_of(nodes, [](const Node* node) { return Integers{node->body ? node->body->rounds.count : 0}; });
    add(count_name, counts);
    for (const Attribute& attribute : first.op.attributes()) {
      std::vector<AttributeValue> values;
      for (const Node* node : nodes) {
        std::visit([&]<class Value>(
                       const Value& own) { values.emplace_back(attribute_of<Value>(node->op, attribute.name, own)); },
                   attribute.value);
      }
      const auto* real = std::get_if<double>(&attribute.value);
      if (!varies(values) || (real != nullptr && std::isnan(*real))) continue;
      std::vector<Integers> lists;
      std::ranges::transform(values, std::back_inserter(lists), numbers_of);
      add(attribute.name, lists);
    }
  }

  static Integers numbers_of(const AttributeValue& value) {
    if (const auto* list = std::get_if<Integers>(&value)) return *list;
    if (const auto* whole = std::get_if<std::int64_t>(&value)) return {*whole};
    const auto* real = std::get_if<double>(&value);
    if (real == nullptr) throw Error("has a setting that depends on a free axis");
    if (*real != std::trunc(*real) || !(std::abs(*real) < 0x1p53))
      throw Error("uses a fraction that host code worked out from a free axis; divide by the size itself");
    return {static_cast<std::int64_t>(*real)};
  }

  static Test equal_to(const Integers& values) {
    return [&values](std::size_t trace, std::int64_t number) { return number == values[trace]; };
  }

  std::int64_t value_in(std::size_t trace, const Formula& formula) const {
    return evaluate(formula, [&](const Extent& extent) { return fit_.sizes.at(extent)[trace]; });
  }

  bool passes(const Formula& formula, const Test& test) const {
    for (std::size_t trace = 0; trace < fit_.traces.size(); ++trace) {
      if (!test(trace, value_in(trace, formula))) return false;
    }
    return true;
  }

  /// Through the corners, and linear in each free axis.
  Formula from_free_axes(const Integers& values) const {
    const Traced& first = fit_.traces[0];
    Integers factors(values.begin(), values.begin() + (std::ptrdiff_t{1} << step_.axes.size()));
    for (std::size_t bit = 1; bit < factors.size(); bit *= 2) {
      for (std::size_t corner = 0; corner < factors.size(); ++corner) {
        if ((corner & bit) != 0) factors[corner - bit] -= factors[corner] -= factors[corner - bit];
      }
    }
    Formula formula;
    for (std::size_t corner = 0; corner < factors.size(); ++corner) {
      if (factors[corner] == 0) continue;
      Term& term = formula.emplace_back(Term{factors[corner]});
      for (std::size_t free = 0; free < step_.axes.size(); ++free) {
        if ((corner >> free & 1) == 0) continue;
        const std::int64_t common = std::gcd(term.factor, first.sizes[free]);
        term.factor /= common;
        term.divisor *= first.sizes[free] / common;
        term.extents.push_back(
            {&first.graph, first.graph.inputs[step_.axes[free].arguments[0]].value, step_.axes[free].axis});
      }
    }
    return formula;
  }

  /// A multiple of some extents of one tensor, such as what is left of an image after a stride. The latest comes first.
  std::optional<Formula> from_a_tensor(const Integers& values, const std::vector<Extent>& at_hand,
                                       const Test& test) const {
    for (auto last = at_hand.rbegin(); last != at_hand.rend();) {
      const auto end =
          std::find_if(last, at_hand.rend(), [&](const Extent& extent) { return extent.value != last->value; });
      for (std::size_t chosen = 1; chosen < std::size_t{1} << (end - last); ++chosen) {
        Term term{values[0]};
        for (auto extent = last; extent != end; ++extent) {
          if ((chosen >> (extent - last) & 1) == 0) continue;
          term.extents.push_back(*extent);
          term.factor /= std::max<std::int64_t>(fit_.sizes.at(*extent)[0], 1);
        }
        if (passes({term}, test)) return Formula{term};
      }
      last = end;
    }
    return std::nullopt;
  }

  std::optional<Formula> find_formula(const Integers& values, const std::vector<Extent>& at_hand,
                                      const Test& test) const {
    Formula formula = from_free_axes(values);
    if (passes(formula, test)) return formula;
    if (std::optional<Formula> found = from_a_tensor(values, at_hand, test)) return found;
    for (const Extent& extent : std::views::reverse(at_hand)) {
      Formula shifted{{.factor = 1, .bias = values[0] - fit_.sizes.at(extent)[0], .extents = {extent}}};
      if (passes(shifted, test)) return shifted;
    }
    // Its divisions may round up, or from some remainder on.
    for (std::int64_t less = 1; less <= most_remainders; ++less) {
      for (Term& term : formula)
        term.bias = std::max<std::int64_t>(term.divisor - less, 0) * (term.factor > 0 ? 1 : -1);
      if (passes(formula, test)) return formula;
    }
    return std::nullopt;
  }

  Formula formula_for(const Integers& values, const std::vector<Extent>& at_hand, const Test& test) const {
    if (std::optional<Formula> found = find_formula(values, at_hand, test)) return *found;
    throw Error("depends on a free axis, and not linearly");
  }

  const FreeStep& step_;
  Fit& fit_;
};

}  // namespace

std::int64_t evaluate(const Formula& formula, const std::function<std::int64_t(const Extent&)>& size_of) {
  std::int64_t total = 0;
  for (const Term& term : formula) {
    std::int64_t product = term.factor;
    for (const Extent& extent : term.extents) product *= size_of(extent);
    total += (product + term.bias) / term.divisor;
  }
  return total;
}

Positions within(const Positions& wanted, std::int64_t extent) {
  const auto [start, step, count] = wanted;
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t first = std::clamp(start, lowest, lowest + extent);
  const std::int64_t end = std::clamp(start + count * step, lowest, lowest + extent);
  return {first, step, std::max<std::int64_t>(0, (end - first + step - (step > 0 ? 1 : -1)) / step)};
}

std::int64_t start_within(std::int64_t start, std::int64_t part, std::int64_t whole) {
  return std::max<std::int64_t>(std::min(start, whole - part), 0);
}

const Varying& Fit::of(const Node& node) const {
  static const Varying nothing;
  const auto found = varying.find(&node);
  return found == varying.end() ? nothing : found->second;
}

std::optional<std::size_t> Fit::free_axis_of(const Extent& extent) const {
  const auto found = sizes.find(extent);
  for (std::size_t free = 0; found != sizes.end() && free < traces[0].sizes.size(); ++free) {
    if (std::ranges::equal(found->second, traces, {}, {}, [&](const Traced& trace) { return trace.sizes[free]; }))
      return free;
  }
  return std::nullopt;
}

Fit fit_sizes(const FreeStep& step) {
  Fit fit{traces_for(step)};
  Fitter(step, fit).fit_step();
  return fit;
}

void refit(const FreeStep& step, Fit& fit, Traced trace) {
  if (other_ops(fit.traces[0].graph, trace.graph)) return;
  Fit wider{fit.traces};
  wider.traces.push_back(std::move(trace));
  try {
    Fitter(step, wider).fit_step();
  } catch (const Error&) {
    return;
  }
  fit = std::move(wider);
}

}  // namespace lockstep::detail
