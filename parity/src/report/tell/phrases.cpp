#include <algorithm>
#include <charconv>

#include "report/tell/tell.hpp"

namespace lockstep::parity {
namespace {

std::string setting_text(const AttributeValue& value, const AttributeValue& other) {
  const auto* ours = std::get_if<double>(&value);
  const auto* theirs = std::get_if<double>(&other);
  return ours != nullptr && theirs != nullptr ? number_text(*ours, *theirs) : detail::attribute_text(value);
}

std::string times(std::size_t count) {
  return count == 0 ? "not at all" : count == 1 ? "once" : count == 2 ? "twice" : text(count, " times");
}

}  // namespace

Cause cause(CauseKind kind, std::string_view subject, const Texts& values, const std::string& advice) {
  return {.kind = kind, .subject = std::string(subject), .left = values.left, .right = values.right, .advice = advice};
}

Cause mismatch(CauseKind kind, std::string_view subject, const Texts& values, std::string_view owner) {
  return cause(kind, subject, values,
               text("The ", subject, owner.empty() ? "" : " of ", owner, " is ", values.left, " on the left and ",
                    values.right, " on the right."));
}

std::string number_text(double value, double other) {
  std::array<char, 32> letters{};
  const bool alike = value != other && static_cast<float>(value) == static_cast<float>(other);
  char* const end = letters.data() + letters.size();
  return {letters.data(),
          alike ? std::to_chars(letters.data(), end, value, std::chars_format::general).ptr
                : std::to_chars(letters.data(), end, static_cast<float>(value), std::chars_format::general).ptr};
}

std::string data_text(const Tensor& data, const Tensor& other) {
  const std::vector<double> ours = data.to_vector();
  const std::vector<double> theirs = other.to_vector();
  const auto [here, there] = std::ranges::mismatch(ours, theirs);
  if (here == ours.end() || there == theirs.end() || data.shape() != other.shape())
    return ours.size() == 1 ? number_text(ours[0], ours[0]) : text("data of shape ", data.shape());
  return text(number_text(*here, *there),
              ours.size() == 1 ? "" : text(" at index ", here - ours.begin(), " of ", data.shape()));
}

bool is_plain_number(std::string_view attribute) {
  return std::set<std::string_view>{"constant", "other", "value", "x", "y"}.contains(attribute);
}

std::string_view setting_name(std::string_view attribute) {
  return attribute == "before" || attribute == "after" ? "padding" : attribute == "key" ? "stream" : attribute;
}

Texts one_sided(const Finding& finding, const std::string& own, const std::string& other) {
  return finding.side == Which::left ? Texts{own, other} : Texts{other, own};
}

Texts settings_texts(const std::vector<NamedValues>& settings) {
  Both<std::vector<std::string>> parts;
  for (const auto& [name, values] : settings) {
    const std::string label = settings.size() > 1 || setting_name(name) != name ? name + '=' : "";
    for (const Which side : both_sides)
      parts[side].push_back(label + setting_text(values[side], values[opposite(side)]));
  }
  return {detail::join(parts.left), detail::join(parts.right)};
}

std::string loader_sentence(const std::vector<NamedValues>& settings) {
  if (settings.empty()) return "";
  const std::string name = settings.size() == 1 ? settings[0].name + '=' : "";
  const Texts values = settings_texts(settings);
  return text(" The left's loader has ", name, values.left, " and the right's ", name, values.right, '.');
}

std::string_view function_of(const Node& node) {
  return node.place.function.empty() && node.op ? node.op->name : node.place.function;
}

std::string constant_text(const Node& node, const Node& other) {
  if (!node.op) return data_text(node.data, other.data.defined() ? other.data : node.data);
  return setting_text(node.op->attributes.front().value,
                      (other.is(Purpose::number) ? other : node).op->attributes.front().value);
}

std::string operand_text(const Operand& operand) {
  if (const auto* name = std::get_if<std::string>(&operand)) return *name;
  const auto& node = std::get<Node>(operand);
  if (node.is_constant()) return text("the constant ", constant_text(node, node));
  if (node.kind == Node::Kind::gradient) return text("the gradient of ", node.variable->key.path);
  if (node.variable) return node.variable->key.path;
  if (node.key) return to_string(*node.key);
  if (node.kind == Node::Kind::boundary) return "a step's argument";
  const bool of_layer = !node.place.path.empty();
  return text("the result of ", function_of(node), " (", node.place.path, of_layer ? ", " : "", node.place.source, ')');
}

std::string how_often(std::string_view verb, std::string_view what, const Both<std::size_t>& counts) {
  return text("In a step the left ", verb, ' ', what, ' ', times(counts.left), ", and the right ", times(counts.right));
}

}  // namespace lockstep::parity
