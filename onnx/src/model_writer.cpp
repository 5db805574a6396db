#include "model_writer.hpp"

#include <algorithm>

#include "lockstep/detail/text.hpp"
#include "lockstep/ops/shaping.hpp"
#include "translation.hpp"

namespace lockstep::detail {
namespace {

/// What all graphs of a model share.
struct ModelParts {
  const Fit& fit;
  NameSet& names;
  /// Weights and host data are written at their first use, so that none is there unused. They are values of the step.
  std::map<ValueId, std::pair<Tensor, std::string>> data;
  std::map<std::pair<ValueId, std::string>, std::string> written;
  /// By the name of a loop's record, which holds its number of rounds: the results of its body, stacked.
  std::map<std::string, Names> records;
};

/// Writes the step, or the body of a loop.
class Scope {
 public:
  /// One graph of each trace.
  Scope(ModelParts& model, const GraphWriter& writer, std::vector<const Graph*> graphs, Scope* outer)
      : names(graphs[0]->value_count), model_(model), writer_(writer), graphs_(std::move(graphs)), outer_(outer) {}

  void write_nodes() {
    for (std::size_t place = 0; place < graphs_[0]->nodes.size(); ++place) {
      const Node& node = graphs_[0]->nodes[place];
      TracedOp op{.writer = writer_, .varying = model_.fit.of(node), .integers = [this](const auto& formulas) {
                    return integers(formulas);
                  }};
      for (const Graph* graph : graphs_) op.nodes.push_back(&graph->nodes[place]);
      const Names outputs = node.body ? write_loop(op) : write_op(op);
      for (std::size_t output = 0; output < outputs.size(); ++output)
        names[node.outputs[output].value] = outputs[output];
    }
  }

  std::string name_of(const Use& use) {
    if (!names[use.value].empty()) return names[use.value];
    if (outer_ != nullptr) return outer_->name_of({from_outer_.at(use.value), use.type});
    std::string& name = model_.written[{use.value, to_string(use.type.shape)}];
    if (!name.empty()) return name;
    const auto& [tensor, path] = model_.data.at(use.value);
    return name = writer_.constant(reshape(tensor, use.type.shape), path.empty() ? "" : model_.names.unique(path, ""));
  }

  /// By value.
  Names names;

 private:
  std::string size_of(const Extent& extent) {
    if (extent.graph != graphs_[0]) return outer_->size_of(extent);
    std::string& name = sizes_[{extent.value, extent.axis}];
    if (name.empty())
      name = writer_.node("Shape", {name_of({extent.value})},
                          {{"start", std::int64_t{extent.axis}}, {"end", std::int64_t{extent.axis + 1}}});
    return name;
  }

  std::string integers(const std::vector<Formula>& formulas) {
    const auto with = [&](const char* type, const std::string& value, std::int64_t number, std::int64_t neutral) {
      return number == neutral ? value : writer_.node(type, {value, writer_.integers({number})});
    };
    Names numbers;
    for (const Formula& formula : formulas) {
      std::string total;
      for (const Term& term : formula) {
        std::string product = term.factor == 1 && !term.extents.empty() ? "" : writer_.integers({term.factor});
        for (const Extent& extent : term.extents)
          product = product.empty() ? size_of(extent) : writer_.node("Mul", {product, size_of(extent)});
        product = with("Div", with("Add", product, term.bias, 0), term.divisor, 1);
        total = total.empty() ? product : writer_.node("Add", {total, product});
      }
      numbers.push_back(total.empty() ? writer_.integers({0}) : total);
    }
    return writer_.node("Concat", numbers, {{"axis", std::int64_t{0}}});
  }

  Names write_op(TracedOp& op) {
    const Node& node = *op.nodes[0];
    for (const Use& input : node.inputs) op.inputs.push_back(name_of(input));
    try {
      return translate(op);
    } catch (const Error& error) {
      refuse_op(node, error.what());
    }
  }

  /// A scope for the body, whose whole inputs are this one's values.
  Scope scope_for(const TracedOp& op, onnx::GraphProto& graph) {
    const std::vector<const Graph*> graphs =
        each_of(op.nodes, [](const Node* node) -> const Graph* { return &node->body->graph; });
    Scope inner(model_, writer_.nested(graph), graphs, this);
    const Body& body = *op.nodes[0]->body;
    for (std::size_t input = 0; input < body.feeds.size(); ++input)
      inner.from_outer_.emplace(body.graph.inputs[input].value,
                                op.nodes[0]->inputs[body.graph.variables.size() + input].value);
    return inner;
  }

  void write_round(const Body& body, const Names& state) {
    const std::vector<VariableFlow>& parts = body.graph.variables;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      if (parts[part].first != no_value) names[parts[part].first] = state[part];
    }
    write_nodes();
  }
  void add_state_as_outputs(const Body& body) {
    for (const VariableFlow& part : body.graph.variables)
      writer_.add_output(name_of({part.last, part.type}), part.type);
  }

  Names write_if(const TracedOp& op, const Names& first, const std::string& condition) {
    const Body& body = *op.nodes[0]->body;
    onnx::GraphProto taken;
    Scope inner = scope_for(op, taken);
    inner.write_round(body, first);
    inner.add_state_as_outputs(body);
    onnx::GraphProto skipped;
    GraphWriter plain = writer_.nested(skipped);
    for (std::size_t part = 0; part < first.size(); ++part)
      plain.add_output(first[part], body.graph.variables[part].type);
    return first.empty() ? Names()
                         : writer_.node_with_outputs(first.size(), "If", {condition},
                                                     {{"then_branch", &taken}, {"else_branch", &skipped}});
  }

  /// An i64 scalar; empty if the state decides.
  std::string count_of(const TracedOp& op) {
    const Node& node = *op.nodes[0];
    if (node.body->repeats_by_itself()) return "";
    if (node.body->rounds.kind != Rounds::Kind::scan) return writer_.cast(name_of(node.inputs.back()), DType::i64);
    const auto count = op.varying.find(count_name);
    return count == op.varying.end() ? writer_.integer(node.body->rounds.count)
                                     : writer_.node("Squeeze", {integers(count->second)});
  }

  /// The whole of which a feed is one position.
  std::string sequence_of(const Node& node, std::size_t input) {
    const Feed& feed = node.body->feeds[input];
    std::string operand = name_of(node.inputs[node.body->graph.variables.size() + input]);
    if (feed.kind == Feed::Kind::slice) return operand;
    const auto record = model_.records.find(operand);
    if (record == model_.records.end())
      refuse_op(node, "lies within another loop or branch, and a gradient is taken through both");
    return record->second[feed.source->saved.at(feed.value)];
  }

  /// A `Loop` without a round cannot tell the extents of its outputs.
  void restore_shapes(const TracedOp& op, Names& stacked) {
    const auto found = op.varying.find(stacked_name);
    if (found == op.varying.end()) return;
    const Body& body = *op.nodes[0]->body;
    auto next = found->second.begin();
    for (std::size_t output = 0; output < body.outputs; ++output) {
      const auto first = std::exchange(next, next + 1 + body.graph.results[output].type.shape.rank());
      stacked[output] = writer_.reshape(stacked[output], integers({first, next}));
    }
  }

  Names write_loop(const TracedOp& op) {
    const Node& node = *op.nodes[0];
    const Body& body = *node.body;
    Names first;
    for (const Use& part : std::span(node.inputs).first(body.graph.variables.size())) first.push_back(name_of(part));
    const std::string count = count_of(op);
    if (body.rounds.kind == Rounds::Kind::branch && !body.follows && body.saved.empty()) {
      Names outputs = write_if(op, first, name_of(node.inputs.back()));
      outputs.push_back(count);
      return outputs;
    }

    onnx::GraphProto graph;
    Scope inner = scope_for(op, graph);
    GraphWriter& writer = inner.writer_;
    const Type whole_number{DType::i64, {}};
    const Type truth{DType::boolean, {}};
    const std::string turn = writer.add_input(whole_number);
    const std::string goes_on = writer.add_input(truth);
    Names state;
    for (const VariableFlow& part : body.graph.variables) state.push_back(writer.add_input(part.type));
    const std::string done = writer.node("Add", {writer.add_input(whole_number), writer.integer(1)});
    const std::string place = body.rounds.reverse ? writer.node("Sub", {count, done}) : turn;
    for (std::size_t input = 0; input < body.feeds.size(); ++input) {
      if (body.feeds[input].kind != Feed::Kind::whole)
        inner.names[body.graph.inputs[input].value] = writer.node("Gather", {sequence_of(node, input), place});
    }
    inner.write_round(body, state);
    writer.add_output(count.empty() ? inner.name_of({body.graph.variables[body.condition].last, truth}) : goes_on,
                      truth);
    inner.add_state_as_outputs(body);
    writer.add_output(done, whole_number);
    for (const Use& result : body.graph.results) writer.add_output(inner.name_of(result), result.type);

    Names operands{count, count.empty() ? first[body.condition] : ""};
    operands.insert(operands.end(), first.begin(), first.end());
    operands.push_back(writer_.integer(0));
    Names outputs =
        writer_.node_with_outputs(first.size() + 1 + body.graph.results.size(), "Loop", operands, {{"body", &graph}});
    const std::string record = outputs[first.size()];
    Names& stacked = model_.records[record] = Names(outputs.end() - std::ssize(body.graph.results), outputs.end());
    for (std::string& each : stacked) {
      if (body.rounds.reverse)
        each = writer_.node("Slice", {each, writer_.integers({-1}), writer_.integers({INT64_MIN}),
                                      writer_.integers({0}), writer_.integers({-1})});
    }
    restore_shapes(op, stacked);
    outputs.resize(first.size());
    outputs.insert(outputs.end(), stacked.begin(), stacked.begin() + static_cast<std::ptrdiff_t>(body.outputs));
    outputs.push_back(record);
    return outputs;
  }

  ModelParts& model_;
  GraphWriter writer_;
  std::vector<const Graph*> graphs_;
  Scope* outer_;
  std::map<ValueId, ValueId> from_outer_;
  std::map<std::pair<ValueId, int>, std::string> sizes_;
};

/// Of an input or result of the step. An extent that is a free axis has its name.
void describe(onnx::ValueInfoProto& value, const std::string& name, const FreeStep& step, const Fit& fit,
              const Use& use) {
  const Type& type = use.type;
  std::vector<std::variant<std::int64_t, std::string>> extents;
  for (int axis = 0; axis < type.shape.rank(); ++axis) {
    const Extent extent{&fit.traces[0].graph, use.value, axis};
    if (const std::optional<std::size_t> free = fit.free_axis_of(extent)) {
      extents.emplace_back(step.axes[*free].name);
    } else if (fit.sizes.contains(extent)) {
      extents.emplace_back("");
    } else {
      extents.emplace_back(type.shape[axis]);
    }
  }
  GraphWriter::describe(value, name, type.dtype, extents);
}

}  // namespace

std::string NameSet::unique(const std::string& wanted, const char* otherwise) {
  const std::string stem = wanted.empty() ? otherwise : wanted;
  std::string name = stem;
  for (int number = 1; !taken_.insert(name).second; ++number) name = text(stem, '_', number);
  return name;
}

void write_graph(const FreeStep& step, const Fit& fit, const Names& input_names, NameSet& names,
                 onnx::GraphProto& graph) {
  const Traced& first = fit.traces[0];
  ModelParts model{fit, names};
  for (std::size_t place = 0; place < first.captured.size(); ++place)
    model.data[first.graph.inputs[first.arguments() + place].value] = {first.captured[place], ""};
  for (const VariableFlow& flow : first.graph.variables)
    model.data[flow.first] = {flow.variable.value(), flow.variable.path()};
  Names output_names;
  for (const std::string& name : first.output_names) output_names.push_back(names.unique(name, "output"));

  const std::vector<const Graph*> graphs = each_of(fit.traces, [](const Traced& trace) { return &trace.graph; });
  GraphWriter writer(graph);
  Scope scope(model, writer, graphs, nullptr);
  for (std::size_t index = 0; index < input_names.size(); ++index) {
    scope.names[first.graph.inputs[index].value] = input_names[index];
    describe(*graph.add_input(), input_names[index], step, fit, first.graph.inputs[index]);
  }
  scope.write_nodes();
  for (std::size_t index = 0; index < output_names.size(); ++index) {
    writer.node("Identity", {scope.name_of(first.graph.results[index])});
    graph.mutable_node()->rbegin()->set_output(0, output_names[index]);
    describe(*graph.add_output(), output_names[index], step, fit, first.graph.results[index]);
  }
}

}  // namespace lockstep::detail
