#include <onnx/checker.h>

#include <algorithm>
#include <set>

#include "departure.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/onnx.hpp"
#include "lockstep/ops.hpp"
#include "lowering.hpp"
#include "passes/passes.hpp"
#include "step/host_run.hpp"
#include "trace/tracer.hpp"
#include "translation.hpp"

namespace lockstep::detail {
namespace {

constexpr std::int64_t opset = 17;
/// The oldest that has this opset, whichever the library would write.
constexpr std::int64_t ir_version = 8;
constexpr std::string_view export_name = "export_onnx";

Traced trace_with(const StepCall& call, const Types& types, Line line) {
  const Override<Replica*> alone(current_replica(), nullptr);
  const InsideStep inside(call.arguments, line);
  Tracer tracer;
  const Lowering lowering;
  Tensors arguments;
  for (const Type& type : types) arguments.push_back(tracer.add_argument(type));
  const HostRun run = run_host_code(call, arguments, nullptr);
  for (const Tensor& result : run.result.tensors) tracer.add_result(result);
  for (const auto& [variable, first, last] : tracer.graph.variables) {
    if (last == no_value || last == first) continue;
    fail(export_name,
         text("the step writes ", variable.name(), ", and an ONNX model has no state; call its layers in Phase::eval"));
  }
  return {drop_unused(std::move(tracer.graph)), std::move(tracer.host.captured), run.result.layout->names};
}

[[noreturn]] void refuse_op(const Node& node, std::string_view cause) {
  const std::string_view op = node.op.name();
  const bool inner = !node.site.function.empty() && node.site.function != op;
  fail(inner ? node.site.function : op,
       text("cannot be exported to ONNX: ", inner ? text("its op ", op) : "it", ' ', cause), node.site);
}

class ModelWriter {
 public:
  ModelWriter(const std::vector<Traced>& traces, const Names& input_names, onnx::GraphProto& graph)
      : traces_(traces), graph_(graph), writer_(graph), names_(traces[0].graph.value_count) {
    std::string batch_input;
    for (std::size_t index = 0; index < input_names.size(); ++index) {
      const std::string name = unique(input_names[index].empty() ? "input" : input_names[index]);
      names_[first().inputs[index].value] = name;
      describe(*graph.add_input(), name, &Graph::inputs, index);
      if (batch_input.empty() && first().inputs[index].type != traces.back().graph.inputs[index].type)
        batch_input = name;
    }
    batch_.emplace(writer_, batch_input);
    for (const std::string& name : traces[0].output_names) outputs_.push_back(unique(name.empty() ? "output" : name));
    for (std::size_t index = input_names.size(); index < first().inputs.size(); ++index) {
      captured_[first().inputs[index].value] = index - input_names.size();
    }
    for (const VariableFlow& flow : first().variables) variables_[flow.first] = flow.variable;
  }

  void write() {
    for (std::size_t index = 0; index < first().nodes.size(); ++index) write_node(index);
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      writer_.node("Identity", {name_of(first().results[index].value)});
      graph_.mutable_node()->rbegin()->set_output(0, outputs_[index]);
      describe(*graph_.add_output(), outputs_[index], &Graph::results, index);
    }
  }

 private:
  const Graph& first() const { return traces_[0].graph; }

  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    for (int number = 1; !taken_.insert(name).second; ++number) name = text(wanted, '_', number);
    return name;
  }

  void describe(onnx::ValueInfoProto& value, const std::string& name, std::vector<Use> Graph::* list,
                std::size_t index) const {
    const Type& type = (first().*list)[index].type;
    const Shape& last = (traces_.back().graph.*list)[index].type.shape;
    std::vector<std::variant<std::int64_t, std::string>> extents;
    for (int axis = 0; axis < last.rank(); ++axis) {
      if (last[axis] == type.shape[axis]) {
        extents.emplace_back(last[axis]);
      } else {
        extents.emplace_back(last[axis] == traced_batches.back() ? "batch" : "");
      }
    }
    GraphWriter::describe(value, name, type.dtype, extents);
  }

  /// Host data is a constant, or else it must be an `arange` that follows the batch.
  std::string write_captured(std::size_t index) {
    const Tensor& value = traces_[0].captured[index];
    const auto is_same = [&](const Traced& trace) { return same_bits(trace.captured[index], value); };
    if (std::ranges::all_of(traces_, is_same)) return writer_.constant(value);
    Integers counts;
    for (const Traced& trace : traces_) {
      const Tensor& own = trace.captured[index];
      if (!same_bits(own, arange(own.count(), own.dtype())))
        throw Error("uses host data that differs from trace to trace");
      counts.push_back(own.count());
    }
    const auto integer = [&](int number) { return writer_.constant(scalar(number, DType::i64)); };
    return writer_.cast(writer_.node("Range", {integer(0), batch_->number(counts, DType::i64), integer(1)}),
                        value.dtype());
  }

  /// Weights and host data are written at their first use, so that none is there unused.
  const std::string& name_of(ValueId value) {
    std::string& name = names_[value];
    if (!name.empty()) return name;
    const auto variable = variables_.find(value);
    if (variable == variables_.end()) return name = write_captured(captured_.at(value));
    return name = writer_.constant(variable->second.value(), unique(variable->second.path()));
  }

  void write_node(std::size_t index) {
    const Node& node = first().nodes[index];
    try {
      TracedOp op{.writer = writer_, .batch = *batch_};
      for (const Traced& trace : traces_) op.nodes.push_back(&trace.graph.nodes[index]);
      for (const Use& input : node.inputs) op.inputs.push_back(name_of(input.value));
      const Names outputs = translate(op);
      for (std::size_t output = 0; output < outputs.size(); ++output)
        names_[node.outputs[output].value] = outputs[output];
    } catch (const Error& error) {
      refuse_op(node, error.what());
    }
  }

  const std::vector<Traced>& traces_;
  onnx::GraphProto& graph_;
  GraphWriter writer_;
  std::optional<FreeBatch> batch_;
  /// By value of the first trace.
  Names names_;
  std::map<ValueId, Variable> variables_;
  std::map<ValueId, std::size_t> captured_;
  Names outputs_;
  std::set<std::string> taken_;
};

void require_same_ops(const Traced& first, const Traced& other, Line line) {
  const auto same_values = [](const std::vector<Use>& left, const std::vector<Use>& right) {
    return std::ranges::equal(left, right, {}, &Use::value, &Use::value);
  };
  const auto [own, others] =
      std::ranges::mismatch(first.graph.nodes, other.graph.nodes, [&](const Node& left, const Node& right) {
        return left.op.name() == right.op.name() && same_values(left.inputs, right.inputs) &&
               same_values(left.outputs, right.outputs);
      });
  if (own == first.graph.nodes.end() && others == other.graph.nodes.end() &&
      same_values(first.graph.results, other.graph.results) && same_values(first.graph.inputs, other.graph.inputs)) {
    return;
  }
  fail(export_name, "the step runs other ops at another batch size; export it with `free_batch` off",
       own == first.graph.nodes.end() ? Site{{}, line} : own->site);
}

/// Of the first argument that has axes.
std::optional<std::int64_t> batch_of(const StepCall& call) {
  const auto leader = std::ranges::find_if(call.arguments, [](const Tensor& each) { return each.rank() > 0; });
  return leader == call.arguments.end() ? std::nullopt : std::optional(leader->dim(0));
}

Traced trace_at(const StepCall& call, std::optional<std::int64_t> batch, Line line) {
  Types types;
  for (const Tensor& argument : call.arguments) {
    Type& type = types.emplace_back(argument.type());
    if (batch && argument.rank() > 0 && argument.dim(0) == batch_of(call)) type.shape[0] = *batch;
  }
  return trace_with(call, types, line);
}

std::vector<Traced> trace_all(const StepCall& call, const OnnxOptions& options, Line line) {
  // This one also makes the variables, and has the errors of an ordinary call.
  std::vector<Traced> traces{trace_at(call, std::nullopt, line)};
  if (!options.free_batch || !batch_of(call)) return traces;
  traces.clear();
  for (const std::int64_t batch : traced_batches) {
    try {
      traces.push_back(trace_at(call, batch, line));
    } catch (const Error& error) {
      fail(export_name,
           text("the step does not take other batch sizes, so export it with `free_batch` off: ", error.what()),
           {{}, line});
    }
    require_same_ops(traces.front(), traces.back(), line);
  }
  return traces;
}

void require_fit_at(std::int64_t batch, const std::vector<Traced>& traces, const StepCall& call, Line line) {
  std::optional<Traced> real;
  try {
    real = trace_at(call, batch, line);
  } catch (const Error&) {
    // At a size that the step refuses, there is nothing that the file could get wrong.
    return;
  }
  if (const std::optional<Site> site = find_departure(traces, *real, batch)) {
    fail(export_name,
         text("the step treats a batch of ", batch, " in a way of its own; export it with `free_batch` off"),
         site->function.empty() ? Site{{}, line} : *site);
  }
}

}  // namespace

void write_onnx(const std::filesystem::path& path, const OnnxOptions& options, const StepCall& call,
                const Names& input_names, Line line) {
  const Site site{{}, line};
  if (context().step != 0) fail(export_name, "cannot be called inside a step", site);
  const std::vector<Traced> traces = trace_all(call, options, line);
  onnx::ModelProto model;
  model.set_ir_version(ir_version);
  model.set_producer_name("lockstep");
  model.set_producer_version(LOCKSTEP_VERSION);
  model.add_opset_import()->set_version(opset);
  model.mutable_graph()->set_name("step");
  ModelWriter(traces, input_names, *model.mutable_graph()).write();
  if (const std::optional<std::int64_t> given = batch_of(call); given && options.free_batch) {
    require_fit_at(*given, traces, call, line);
    for (const std::int64_t batch : probed_batches) require_fit_at(batch, traces, call, line);
  }
  if (model.ByteSizeLong() > INT32_MAX) {
    fail(export_name, text("the model has ", model.ByteSizeLong(), " bytes, and an ONNX file holds at most 2 GiB"),
         site);
  }
  try {
    onnx::checker::check_model(model);
  } catch (const onnx::checker::ValidationError& error) {
    fail(export_name, text("ONNX's checker refuses the model: ", printable(error.what())), site);
  }
  write_file(path, model.SerializeAsString());
}

}  // namespace lockstep::detail
