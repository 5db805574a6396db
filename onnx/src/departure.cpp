#include "departure.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "lockstep/detail/compute.hpp"
#include "lockstep/detail/text.hpp"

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

  Numbering(const Fit& fit, const Integers& sizes) : fit_(fit), sizes_(sizes) {}

  /// Of its results, with these arguments and with the attributes that the formulas then give. It is an `Error` if an
  /// op does not take those, or gives an extent that the file would misstate.
  std::vector<int> run(const Traced& trace, const Types& arguments) {
    const Graph& graph = trace.graph;
    is_fitted_ = &trace == fit_.traces.data();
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
    return run_nodes(graph, 0);
  }

  /// Each node's site and number, in the order in which they were reached.
  std::vector<std::pair<Site, int>> seen;
  /// Where `run` is, or where it failed.
  Site running;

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

  /// The file relies on an extent that is the same in all traces of the fit, or that is a free axis in all.
  void require_as_traced(const Graph& graph, const Use& use) const {
    const Shape shape = type_of(graph, use).shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const Extent extent{&graph, use.value, axis};
      const std::optional<std::size_t> free = fit_.free_axis_of(extent);
      if (free ? shape[axis] != sizes_[*free] : !fit_.sizes.contains(extent) && shape[axis] != use.type.shape[axis])
        throw Error("has another extent");
    }
  }

  std::vector<int> run_nodes(const Graph& graph, int depth) {
    for (const Node& node : graph.nodes) {
      running = node.site;
      const Values outputs = node.body ? run_loop(graph, node, depth + 1) : run_op(graph, node, fit_.of(node));
      running = node.site;
      for (std::size_t output = 0; output < outputs.size(); ++output) {
        values_.at(&graph)[node.outputs[output].value] = outputs[output];
        require_as_traced(graph, node.outputs[output]);
      }
      // A loop differs if anything in it does, so it is told after that.
      seen.emplace_back(node.site, outputs[0].number);
    }
    return each_of(graph.results, [&](const Use& result) { return whole_number(graph, result); });
  }

  Values outputs_for(std::string key, const Types& types) {
    Values outputs;
    for (const Type& type : types) outputs.push_back({number_of(key += '\''), type});
    return outputs;
  }

  Values run_op(const Graph& graph, const Node& node, const Varying& varying) {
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
    op = within_axes(op, inputs);
    const Types outputs = op.infer(inputs);
    if (passes_on(op, inputs, outputs[0])) return {{typed(graph, node.inputs[0]).number, outputs[0]}};
    std::string key = key_of(op, inputs, outputs[0]);
    for (const Use& input : node.inputs) key += text(' ', whole_number(graph, input));
    return outputs_for(std::move(key), outputs);
  }

  /// A slice or an "embed" as the file runs it.
  static Op within_axes(const Op& op, const Types& inputs) {
    if (op.name() != "slice" && op.name() != "embed") return op;
    auto starts = attribute_of<Integers>(op, "starts");
    auto shape = attribute_of<Integers>(op, "shape");
    const auto steps = attribute_of<Integers>(op, "steps");
    for (int axis = 0; axis < std::ssize(steps); ++axis) {
      const std::int64_t given = inputs[0].shape[axis];
      if (op.name() == "embed") {
        starts[axis] = start_within(starts[axis], given, shape[axis]);
      } else {
        const Positions left = within({starts[axis], steps[axis], shape[axis]}, given);
        starts[axis] = left.start;
        shape[axis] = left.count;
      }
    }
    return op.with_attribute("starts", starts).with_attribute("shape", shape);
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

  Values run_loop(const Graph& graph, const Node& node, int depth) {
    const Body& body = *node.body;
    const Graph& inner = body.graph;
    const Varying& varying = fit_.of(node);
    const std::int64_t count =
        varying.contains(count_name) ? numbers_for(varying.at(count_name))[0] : body.rounds.count;
    if (count < 0) throw Error("has fewer rounds than none");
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
    key += text(" gives ", join(run_nodes(inner, depth)));
    for (const VariableFlow& part : inner.variables) key += text(' ', whole_number(inner, {part.last, part.type}));
    Integers extents;
    for (const Use& output : std::span(inner.results).first(body.outputs)) {
      Type& stacked = outputs.emplace_back(Type{output.type.dtype, {count}});
      for (const std::int64_t extent : type_of(inner, output).shape) stacked.shape.push_back(extent);
      extents.insert(extents.end(), stacked.shape.begin(), stacked.shape.end());
    }
    running = node.site;
    if (varying.contains(stacked_name) ? numbers_for(varying.at(stacked_name)) != extents
                                       : count == 0 && is_fitted_ && !extents.empty())
      throw Error("has outputs of unknown extents");
    outputs.push_back(record_type);
    return outputs_for(std::move(key), outputs);
  }

  const Fit& fit_;
  const Integers& sizes_;
  bool is_fitted_ = false;
  std::map<std::string, int> known_;
  Tensors data_;
  std::map<const Graph*, Values> values_;
};

/// Nothing if the fitted trace computes what the real one does. Otherwise its first op that the real one lacks, if any.
std::optional<Site> find_departure(const Fit& fit, const Traced& real, const Types& arguments) {
  Numbering numbering(fit, real.sizes);
  const std::vector<int> wanted = numbering.run(real, arguments);
  std::set<int> computed;
  for (const auto& [site, number] : std::exchange(numbering.seen, {})) computed.insert(number);
  try {
    if (numbering.run(fit.traces[0], arguments) == wanted) return std::nullopt;
  } catch (const Error&) {
    return numbering.running;
  }
  for (const auto& [site, number] : numbering.seen) {
    if (!computed.contains(number)) return site;
  }
  return Site();
}

/// Host code that works a size out in f32 is exact up to here.
constexpr std::int64_t largest_size = std::int64_t{1} << 24;
/// A step that needs more traces than these to be fitted has no simple formulas.
constexpr std::size_t most_refits = 32;

/// All small ones, and those around round numbers.
Integers probed_sizes() {
  Integers sizes;
  for (std::int64_t size = 1; size <= 66; ++size) sizes.push_back(size);
  for (const std::int64_t round : {100, 128, 256, 512, 1000, 1024, 2048, 4096, 10'000, 1'000'000})
    sizes.insert(sizes.end(), {round - 1, round, round + 1});
  return sizes;
}

/// Raises one axis as far as the step takes it, for example to the end of a table of positions.
Integers raised(const FreeStep& step, Integers sizes, std::size_t free, std::int64_t unit) {
  const auto raise_to = [&](std::int64_t size) {
    Integers higher = sizes;
    higher[free] = size;
    if (size <= sizes[free] || size > largest_size || !step.try_trace(higher)) return false;
    sizes = higher;
    return true;
  };
  // A step that splits the axis takes only multiples of some divisor of this.
  const std::int64_t grain = std::gcd(unit, step.given[free]);
  if (raise_to(largest_size) || raise_to(largest_size / grain * grain)) return sizes;
  for (const std::int64_t stride : {grain, std::int64_t{1}}) {
    std::int64_t more = stride;
    while (raise_to(sizes[free] + more)) more *= 2;
    for (more /= 2; more >= stride; more /= 2) raise_to(sizes[free] + more);
  }
  return sizes;
}

/// The given sizes; each axis on its own at every probed size, at parts and multiples of the given one, and as large as
/// it can be; and all together, equal and not.
std::vector<Integers> probes_for(const FreeStep& step, const Integers& units) {
  std::vector<Integers> probes{step.given};
  for (const std::int64_t size : probed_sizes()) {
    for (std::size_t free = 0; free < step.axes.size(); ++free) probes.emplace_back(step.given)[free] = size;
    for (std::int64_t apart = 0; apart < 3 && size < 10 && step.axes.size() > 1; ++apart) {
      Integers& sizes = probes.emplace_back();
      while (sizes.size() < step.axes.size()) sizes.push_back(size + apart * std::ssize(sizes));
    }
  }
  for (std::size_t free = 0; free < step.axes.size(); ++free) {
    const std::int64_t given = step.given[free];
    for (std::int64_t times = 2; times <= 66; ++times) {
      if (times <= 3) probes.emplace_back(step.given)[free] = given * times;
      if (given % times == 0) probes.emplace_back(step.given)[free] = given / times;
    }
    for (const Integers& others : {step.given, units}) probes.push_back(raised(step, others, free, units[free]));
  }
  return probes;
}

/// On both sides of where a division of a free axis first gives more.
std::set<Integers> edges_of(const FreeStep& step, const Fit& fit) {
  std::set<Integers> edges;
  const auto add = [&](const Term& term) {
    for (const Extent& extent : term.divisor > 1 ? term.extents : std::vector<Extent>()) {
      const std::optional<std::size_t> free = fit.free_axis_of(extent);
      if (!free) continue;
      const std::int64_t last = (term.divisor - std::abs(term.bias) - 1) / std::abs(term.factor);
      for (const std::int64_t size : {last, last + 1}) {
        Integers sizes = step.given;
        sizes[*free] = std::clamp<std::int64_t>(size, 1, largest_size);
        edges.insert(sizes);
      }
    }
  };
  for (const auto& [node, varying] : fit.varying) {
    for (const auto& [name, formulas] : varying) {
      for (const Formula& formula : formulas) std::ranges::for_each(formula, add);
    }
  }
  return edges;
}

struct Departure {
  Integers sizes;
  Site site;
};

/// Refits where that helps, and returns the first departure that it met.
std::optional<Departure> try_probes(const FreeStep& step, Fit& fit, std::vector<Integers> probes,
                                    std::size_t most_traces) {
  std::ranges::copy(edges_of(step, fit), std::back_inserter(probes));
  std::optional<Departure> first;
  std::set<Integers> tried;
  for (const Integers& sizes : probes) {
    // At a size that the step refuses, there is nothing that the file could get wrong.
    std::optional<Traced> real = tried.insert(sizes).second ? step.try_trace(sizes) : std::nullopt;
    const std::optional<Site> site = real ? find_departure(fit, *real, step.types_at(sizes)) : std::nullopt;
    if (!real || !site) continue;
    if (!first) first = {sizes, site->function.empty() ? Site{{}, step.line} : *site};
    if (fit.traces.size() >= most_traces || std::ranges::count(fit.traces, sizes, &Traced::sizes) != 0) break;
    refit(step, fit, std::move(*real));
  }
  return first;
}

}  // namespace

void hold_against_traces(const FreeStep& step, Fit& fit) {
  if (step.axes.empty()) return;
  const Integers units = fit.traces[0].sizes;
  const std::vector<Integers> probes = probes_for(step, units);
  const std::size_t most_traces = fit.traces.size() + most_refits;
  for (std::size_t traces = 0; traces != fit.traces.size();) {
    traces = fit.traces.size();
    const std::optional<Departure> found = try_probes(step, fit, probes, most_traces);
    if (!found || traces != fit.traces.size()) continue;
    fail(export_name,
         text("the step computes something else at ", step.describe(found->sizes), " than at ", step.describe(units),
              "; ", fix_it),
         found->site);
  }
}

}  // namespace lockstep::detail
