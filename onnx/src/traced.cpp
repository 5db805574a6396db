#include "traced.hpp"

#include <algorithm>

#include "lockstep/detail/files.hpp"
#include "lockstep/detail/ranks.hpp"
#include "lockstep/detail/text.hpp"
#include "lowering.hpp"
#include "passes/passes.hpp"
#include "step/host_run.hpp"
#include "trace/tracer.hpp"

namespace lockstep::detail {
namespace {

/// The step is traced twice as often for each further one.
constexpr std::size_t most_free_axes = 5;

Graph without_unused(Graph graph) { return trim_loops(std::move(graph), without_unused); }

}  // namespace

FreeStep::FreeStep(const StepCall& call, const Names& input_names, const OnnxOptions& options, Line where)
    : line(where), call_(call) {
  const bool has_axes = std::ranges::any_of(call.arguments, [](const Tensor& each) { return each.rank() > 0; });
  const bool is_named = std::ranges::count(options.free_axes, "batch", &FreeAxis::name) != 0;
  if (options.free_batch && has_axes && !is_named) add_axis({"batch", 0}, input_names);
  for (const FreeAxis& wanted : options.free_axes) add_axis(wanted, input_names);
  if (axes.size() > most_free_axes)
    fail(export_name, text("at most ", most_free_axes, " axes can be free"), {{}, line});
}

void FreeStep::add_axis(const FreeAxis& wanted, const Names& input_names) {
  const auto refuse = [&](const std::string& cause) {
    fail(export_name, text("the free axis \"", printable(wanted.name), "\" ", cause), {{}, line});
  };
  if (wanted.name.empty() || std::ranges::count(axes, wanted.name, &Axis::name) != 0) refuse("needs a name of its own");
  for (const std::string& name : wanted.inputs) {
    if (std::ranges::count(input_names, name) == 0)
      refuse(text("names the input ", printable(name), ", but there are only ", join(input_names)));
  }
  Axis found{wanted.name, wanted.axis};
  std::optional<std::int64_t> size;
  for (std::size_t place = 0; place < input_names.size(); ++place) {
    const Tensor& argument = call_.arguments[place];
    const bool is_listed = std::ranges::count(wanted.inputs, input_names[place]) != 0;
    if (!is_listed && !wanted.inputs.empty()) continue;
    const bool has_it = wanted.axis >= 0 && wanted.axis < argument.rank();
    if (has_it && !size) size = argument.dim(wanted.axis);
    if (has_it && size == argument.dim(wanted.axis)) {
      found.arguments.push_back(place);
    } else if (is_listed) {
      refuse(text("is axis ", wanted.axis, ", which ", input_names[place], ", ", argument.type(),
                  has_it ? ", has in another size" : ", lacks"));
    }
  }
  if (!size) refuse(text("is axis ", wanted.axis, ", which no input has"));
  for (const Axis& other : axes) {
    if (other.axis == found.axis &&
        std::ranges::find_first_of(other.arguments, found.arguments) != other.arguments.end())
      refuse(text("is the same as \"", printable(other.name), "\" in an input; give each its `inputs`"));
  }
  axes.push_back(std::move(found));
  given.push_back(size.value_or(0));
}

Types FreeStep::types_at(const Integers& sizes) const {
  Types types;
  for (const Tensor& argument : call_.arguments) types.push_back(argument.type());
  for (std::size_t free = 0; free < axes.size(); ++free) {
    for (const std::size_t place : axes[free].arguments) types[place].shape[axes[free].axis] = sizes[free];
  }
  return types;
}

Traced FreeStep::trace(const Integers& sizes) const {
  const Override<Replica*> alone(current_replica(), nullptr);
  const InsideStep inside(call_.arguments, line);
  Tracer tracer;
  const Lowering lowering;
  Tensors arguments;
  for (const Type& type : types_at(sizes)) {
    // It throws for a shape that no tensor can have.
    static_cast<void>(type.shape.count());
    arguments.push_back(tracer.add_argument(type));
  }
  const HostRun run = run_host_code(call_, arguments, &tracer, nullptr);
  for (const Tensor& result : run.result.tensors) tracer.add_result(result);
  Graph graph = tracer.take_graph();
  for (const VariableFlow& flow : graph.variables) {
    if (flow.last == no_value || flow.last == flow.first) continue;
    fail(export_name, text("the step writes ", flow.variable.name(),
                           ", and an ONNX model has no state; call its layers in Phase::eval"));
  }
  return {sizes, without_unused(std::move(graph)), std::move(tracer.host.captured), run.result.layout->names};
}

std::optional<Traced> FreeStep::try_trace(const Integers& sizes) const {
  try {
    return trace(sizes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string FreeStep::describe(const Integers& sizes) const {
  Names parts;
  for (std::size_t free = 0; free < axes.size(); ++free)
    parts.push_back(text(printable(axes[free].name), " = ", sizes[free]));
  return join(parts);
}

void refuse_op(const Node& node, std::string_view cause) {
  const std::string_view op = node.op.name();
  const bool inner = !node.body && !node.site.function.empty() && node.site.function != op;
  fail_as_called(op, text("cannot be exported to ONNX: ", inner ? text("its op ", op) : "it", ' ', cause), node.site);
}

}  // namespace lockstep::detail
