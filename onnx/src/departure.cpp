#include "departure.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "lockstep/detail/compute.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

/// Gives equal numbers to values that are computed alike, in any of the graphs that it is shown.
class Numbering {
 public:
  struct Value {
    int number = 0;
    /// Absent for weights and host data, which have the type that their user gives them.
    std::optional<Type> type;
  };
  using Values = std::vector<Value>;

  /// Of its results, with these arguments and with the attributes that the formulas then give. It is an `Error` if an
  /// op does not take those.
  std::vector<int> run(const Traced& trace, const Fit& fit, const Types& arguments) {
    const Graph& graph = trace.graph;
    Values& values = values_[&graph] = Values(graph.value_count);
    for (std::size_t place = 0; place < graph.inputs.size(); ++place) {
      values[graph.inputs[place].value] = place < arguments.size()
                                              ? Value{number_of(text("argument ", place)), arguments[place]}
                                              : Value{number_of(trace.captured[place - arguments.size()])};
    }
    for (const VariableFlow& flow : graph.variables) {
      if (flow.first != no_value)
        values[flow.first] = {number_of(text("variable ", reinterpret_cast<std::uintptr_t>(&state_of(flow.variable))))};
    }
    return run_nodes(graph, fit, 0);
  }

  /// Each node's site and number, in the order in which they were reached.
  std::vector<std::pair<Site, int>> seen;

 private:
  int number_of(const std::string& key) { return known_.emplace(key, static_cast<int>(known_.size())).first->second; }
  int number_of(const Tensor& data) {
    const auto place = std::ranges::find_if(data_, [&](const Tensor& each) { return same_data(each, data); });
    const int number = number_of(text("data ", place - data_.begin()));
    if (place == data_.end()) data_.push_back(data);
    return number;
  }

  Value typed(const Graph& graph, const Use& use) const {
    const Value& value = values_.at(&graph)[use.value];
    return {value.number, value.type.value_or(use.type)};
  }
  Type type_of(const Graph& graph, const Use& use) const {
    return values_.at(&graph)[use.value].type.value_or(use.type);
  }
  int whole_number(const Graph& graph, const Use& use) {
    return number_of(text(typed(graph, use).number, ' ', type_of(graph, use)));
  }

  Integers numbers_for(const std::vector<Formula>& formulas) const {
    Integers numbers;
    for (const Formula& formula : formulas) {
      numbers.push_back(evaluate(formula, [&](const Extent& extent) {
        return values_.at(extent.graph)[extent.value].type.value_or(Type()).shape[extent.axis];
      }));
    }
    return numbers;
  }

  std::vector<int> run_nodes(const Graph& graph, const Fit& fit, int depth) {
    for (const Node& node : graph.nodes) {
      seen.emplace_back(node.site, -1);
      const std::size_t place = seen.size() - 1;
      const Values outputs = node.body ? run_loop(graph, node, fit, depth + 1) : run_op(graph, node, fit.of(node));
      for (std::size_t output = 0; output < outputs.size(); ++output)
        values_.at(&graph)[node.outputs[output].value] = outputs[output];
      // A loop differs if anything in it does, so it is told after that.
      seen.erase(seen.begin() + static_cast<std::ptrdiff_t>(place));
      seen.emplace_back(node.site, outputs[0].number);
    }
    std::vector<int> results;
    for (const Use& result : graph.results) results.push_back(whole_number(graph, result));
    return results;
  }

  Values outputs_for(std::string key, const Types& types) {
    Values outputs;
    for (const Type& type : types) outputs.push_back({number_of(key += '\''), type});
    return outputs;
  }

  Values run_op(const Graph& graph, const Node& node, const Varying& varying) {
    if (const auto count = varying.find(count_name); count != varying.end()) {
      const Tensor data = arange(numbers_for(count->second)[0], node.outputs[0].type.dtype);
      return {{number_of(data), data.type()}};
    }
    Op op = node.op;
    for (const auto& [name, value] : varying.empty() ? std::vector<Attribute>() : node.op.attributes()) {
      if (!varying.contains(name)) continue;
      const Integers numbers = numbers_for(varying.at(name));
      op = op.with_attribute(name, std::holds_alternative<Integers>(value) ? AttributeValue(numbers)
                                   : std::holds_alternative<double>(value)
                                       ? AttributeValue(static_cast<double>(numbers[0]))
                                       : AttributeValue(numbers[0]));
    }
    Types inputs;
    for (const Use& input : node.inputs) inputs.push_back(type_of(graph, input));
    const Types outputs = op.infer(inputs);
    if (passes_on(op, inputs, outputs[0])) return {{typed(graph, node.inputs[0]).number, outputs[0]}};
    std::string key = key_of(op, inputs, outputs[0]);
    for (const Use& input : node.inputs) key += text(' ', whole_number(graph, input));
    return outputs_for(std::move(key), outputs);
  }

  /// The library leaves such an op out at a size where it does nothing.
  static bool passes_on(const Op& op, const Types& inputs, const Type& output) {
    static const std::set<std::string_view> names{"broadcast", "embed", "slice", "sum"};
    const auto is_backwards = [](std::int64_t step) { return step < 0; };
    return op.traits().view || (names.contains(op.name()) && inputs[0].shape.count() == output.shape.count() &&
                                std::ranges::none_of(attribute_of<Integers>(op, "steps", Integers()), is_backwards));
  }

  /// Without what has no effect at this size.
  static std::string key_of(Op op, const Types& inputs, const Type& output) {
    std::string key;
    if (op.name() == "sum") {
      for (const std::int64_t axis : attribute_of<Integers>(op, "axes"))
        key += inputs[0].shape[static_cast<int>(axis)] == 1 ? "" : text(axis, ' ');
      return key + "summed";
    }
    if (op.name() == "slice") {
      Integers steps = attribute_of<Integers>(op, "steps");
      for (int axis = 0; axis < output.shape.rank(); ++axis) steps[axis] = output.shape[axis] > 1 ? steps[axis] : 1;
      op = op.with_attribute("steps", steps);
    }
    op.append_key(key);
    return key;
  }

  Values run_loop(const Graph& graph, const Node& node, const Fit& fit, int depth) {
    const Body& body = *node.body;
    const Graph& inner = body.graph;
    const auto formula = fit.of(node).find(count_name);
    const std::int64_t count = formula == fit.of(node).end() ? body.rounds.count : numbers_for(formula->second)[0];
    std::string key =
        text(node.op.name(), ' ', count, ' ', body.rounds.reverse, ' ', body.follows, ' ', body.condition);
    Values& values = values_[&inner] = Values(inner.value_count);
    Types outputs;
    auto operand = node.inputs.begin();
    for (const VariableFlow& part : inner.variables) {
      if (part.first != no_value)
        values[part.first] = {number_of(text("state ", depth, ' ', outputs.size())), type_of(graph, *operand)};
      outputs.push_back(type_of(graph, *operand));
      key += text(' ', whole_number(graph, *operand++));
    }
    for (std::size_t input = 0; input < body.feeds.size(); ++input, ++operand) {
      const auto& [kind, source, saved] = body.feeds[input];
      Value& value = values[inner.inputs[input].value] = values_.at(&graph)[operand->value];
      if (kind == Feed::Kind::slice) {
        const Type whole = type_of(graph, *operand);
        value = {number_of(text("slice ", depth, ' ', whole_number(graph, *operand))),
                 Type{whole.dtype, Shape(std::span(whole.shape.begin() + 1, whole.shape.end()))}};
      } else if (kind == Feed::Kind::saved) {
        const Value there = typed(source->graph, source->graph.results[source->saved.at(saved)]);
        value = {number_of(text("saved ", depth, ' ', value.number, ' ', there.number)), there.type};
      }
    }
    if (operand != node.inputs.end()) key += text(" by ", whole_number(graph, *operand));
    key += text(" gives ", join(run_nodes(inner, fit, depth)));
    for (const VariableFlow& part : inner.variables) key += text(' ', whole_number(inner, {part.last, part.type}));
    for (const Use& output : std::span(inner.results).first(body.outputs)) {
      Type& stacked = outputs.emplace_back(Type{output.type.dtype, {count}});
      for (const std::int64_t extent : type_of(inner, output).shape) stacked.shape.push_back(extent);
    }
    outputs.push_back(record_type);
    return outputs_for(std::move(key), outputs);
  }

  std::map<std::string, int> known_;
  Tensors data_;
  std::map<const Graph*, Values> values_;
};

/// Nothing if the fitted trace computes what the real one does. Otherwise its first op that the real one lacks, if any.
std::optional<Site> find_departure(const Fit& fit, const Traced& real, const Types& arguments) {
  Numbering numbering;
  const std::vector<int> wanted = numbering.run(real, fit, arguments);
  std::set<int> computed;
  for (const auto& [site, number] : std::exchange(numbering.seen, {})) computed.insert(number);
  try {
    if (numbering.run(fit.traces[0], fit, arguments) == wanted) return std::nullopt;
  } catch (const Error&) {
    return numbering.seen.back().first;
  }
  for (const auto& [site, number] : numbering.seen) {
    if (!computed.contains(number)) return site;
  }
  return Site();
}

/// All small ones, and those around round numbers.
Integers probed_sizes() {
  Integers sizes;
  for (std::int64_t size = 1; size <= 66; ++size) sizes.push_back(size);
  for (const std::int64_t round : {100, 128, 256, 512, 1000, 1024, 2048, 4096})
    sizes.insert(sizes.end(), {round - 1, round, round + 1});
  return sizes;
}

/// The given sizes; each axis on its own at every probed size; and all together, equal and not.
std::vector<Integers> probes_for(const FreeStep& step) {
  std::vector<Integers> probes{step.given};
  for (const std::int64_t size : probed_sizes()) {
    for (std::size_t free = 0; free < step.axes.size(); ++free) probes.emplace_back(step.given)[free] = size;
    for (std::int64_t apart = 0; apart < 3 && size < 10 && step.axes.size() > 1; ++apart) {
      Integers& sizes = probes.emplace_back();
      while (sizes.size() < step.axes.size()) sizes.push_back(size + apart * std::ssize(sizes));
    }
  }
  return probes;
}

}  // namespace

void require_no_departure(const FreeStep& step, const Fit& fit) {
  std::set<Integers> tried;
  for (const Integers& sizes : step.axes.empty() ? std::vector<Integers>() : probes_for(step)) {
    // At a size that the step refuses, there is nothing that the file could get wrong.
    const std::optional<Traced> real = tried.insert(sizes).second ? step.try_trace(sizes) : std::nullopt;
    if (const std::optional<Site> site = real ? find_departure(fit, *real, step.types_at(sizes)) : std::nullopt) {
      fail(export_name, text("the step treats ", step.describe(sizes), " in a way of its own; ", fix_it),
           site->function.empty() ? Site{{}, step.line} : *site);
    }
  }
}

}  // namespace lockstep::detail
