#include "sides/program/log.hpp"

#include <algorithm>

namespace lockstep::parity {

detail::Op in_dtype(const detail::Op& op, DType dtype) {
  const std::string other(to_string(dtype == DType::f32 ? DType::f64 : DType::f32));
  detail::Op converted = op;
  for (const auto& [name, value] : op.attributes()) {
    if (value == AttributeValue(other)) converted = converted.with_attribute(name, std::string(to_string(dtype)));
  }
  return converted;
}

bool is_in_bf16(const detail::Op& op) { return std::ranges::count(op.attributes(), "precision", &Attribute::name) > 0; }

detail::Op with_f32_products(const detail::Op& op) {
  return is_in_bf16(op) ? op.with_attribute("precision", std::string("f32")) : op;
}

std::shared_ptr<const OpInfo> info_of(const LoggedOp& logged) {
  const detail::Op op = with_f32_products(in_dtype(logged.op, DType::f32));
  std::string key;
  op.append_key(key);
  OpInfo info{op.name(), op.attributes(), numerics_of(op), op.traits().differentiable_outputs > 0,
              std::hash<std::string>()(key)};
  info.in_bf16 = is_in_bf16(logged.op);
  if (logged.rule != nullptr) {
    Trace rule{logged.rule->nodes};
    for (Node& node : rule.nodes) {
      if (node.kind == Node::Kind::op) node.op = info_of(logged_op(node));
    }
    if (rule.size() > 0) rule.nodes.push_back({Node::Kind::result, logged.rule->results});
    info.rule = std::make_shared<const Trace>(std::move(rule));
  }
  return std::make_shared<const OpInfo>(std::move(info));
}

detail::Op op_of(const Node& node) {
  detail::Op op = logged_op(node).op;
  if (node.op == nullptr || !node.op->edited) return op;
  for (const auto& [name, value] : with_f32_products(in_dtype(op, DType::f32)).attributes()) {
    if (value != *node.op->find(name)) op = op.with_attribute(name, *node.op->find(name));
  }
  return op;
}

Source source_of(const Line& line) {
  const std::string_view file = line.file;
  const bool in_header =
      file.find("/include/c++/") != std::string_view::npos || file.find("include/lockstep/") != std::string_view::npos;
  return in_header ? Source() : Source{file, line.number};
}

Place place_of(const detail::Site& site) { return {site.path, source_of(site.line), site.function}; }

detail::Site site_of(const Place& place) {
  detail::Site site{.path = place.path, .function = place.function};
  site.line.file = place.source ? place.source.file.data() : "";
  site.line.number = place.source.line;
  return site;
}

}  // namespace lockstep::parity
