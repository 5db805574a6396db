#include "sides/script/step.hpp"

#include <algorithm>
#include <cstdlib>

namespace lockstep::parity::script {

Stored::~Stored() {
  std::error_code ignored;
  // The name comes from a script's process, and no mistake there may cost the user a file.
  const bool is_ours = file_.parent_path().parent_path().filename().native().starts_with("lockstep-");
  if (is_ours && file_.extension() == ".tensor") std::filesystem::remove(file_, ignored);
}

void append(Lines& lines, const Lines& more) {
  for (const Source& line : more) {
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
}

double ulp_of(std::string_view format) {
  if (format == "bfloat16") return 0x1p-7;
  if (format == "float16") return 0x1p-10;
  if (format.starts_with("float8")) return format.starts_with("float8_e5") ? 0x1p-2 : 0x1p-3;
  return format == "float32" || format == "complex64" ? ulp : 0;
}

double ulp_of(const Node& node) {
  double coarsest = 0;
  for (const std::string_view format : payload_of(node).formats) coarsest = std::max(coarsest, ulp_of(format));
  return coarsest;
}

Tensor digest_of(std::int64_t identity) { return from_values(std::array{identity}, {}); }

Tensor digest_of(std::string_view text) {
  return digest_of(static_cast<std::int64_t>(std::hash<std::string_view>()(text)));
}

Value append_op(Trace& trace, std::string_view name, const std::vector<Value>& inputs,
                std::vector<Attribute> attributes, const std::optional<Shape>& given) {
  const Payload& first = payload_of(trace[inputs[0].node]);
  const Shape shape = given.value_or(first.outputs[inputs[0].output]);
  const auto payload = std::make_shared<const Payload>(Payload{.site = first.site,
                                                               .call = Json::object(),
                                                               .outputs = {shape},
                                                               .formats = {format_of(trace, inputs[0])},
                                                               .rank = first.rank});
  trace.nodes.push_back({.kind = Node::Kind::op,
                         .inputs = inputs,
                         .shape = shape,
                         .dtype = DType::f64,
                         .op = std::make_shared<const OpInfo>(OpInfo{name, std::move(attributes), detail::inexact_op}),
                         .payload = payload});
  return {trace.size() - 1};
}

Value laid_out(Trace& trace, Value value, const Relayout& layout) {
  return append_op(trace, layout_op, {value}, {{"split", layout.split}, {"order", layout.order}, {"size", layout.size}},
                   Shape(layout.size));
}

std::string_view collective_of(const Node& node) {
  const auto* kind = node.op ? std::get_if<std::string>(node.op->find("collective")) : nullptr;
  return kind != nullptr ? std::string_view(*kind) : "";
}

std::vector<bool> ancestors_of(const Trace& trace, const std::vector<Value>& values) {
  std::vector<bool> found(trace.nodes.size());
  for (const Value value : values) found[value.node] = true;
  for (int index = trace.size() - 1; index >= 0; --index) {
    for (const Value input : trace[index].inputs) found[input.node] = found[input.node] || found[index];
  }
  return found;
}

std::optional<Value> Step::real(Value value) const {
  if (trace[value.node].kind == Node::Kind::data) return value;
  const auto found = observed.find(value);
  return found == observed.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace lockstep::parity::script
