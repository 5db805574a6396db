#include "departure.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>

#include "free_batch.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

/// Unlike `attribute_text`, this leaves no digit and no element out.
template <class Value>
std::string exactly(const Value& value) {
  if constexpr (std::is_same_v<Value, double>) {
    return text(std::bit_cast<std::int64_t>(value));
  } else if constexpr (std::is_same_v<Value, Integers>) {
    std::string all;
    for (const std::int64_t each : value) all += text(each, ',');
    return all;
  } else {
    return text(value);
  }
}

/// Gives equal numbers to values that are computed alike. Each value is seen in two traces, and its extents and
/// attributes are taken at `batch` on the line through those.
class Numbering {
 public:
  explicit Numbering(std::int64_t batch) : batch_(batch) {}

  /// By value.
  std::vector<int> run(const Traced& first, const Traced& second) {
    const Graph& graph = first.graph;
    std::vector<int> numbers(graph.value_count);
    const std::size_t arguments = graph.inputs.size() - first.captured.size();
    for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
      numbers[graph.inputs[index].value] =
          number_of(index < arguments ? text("argument ", index)
                                      : key_of(first.captured[index - arguments], second.captured[index - arguments]));
    }
    for (const VariableFlow& flow : graph.variables) {
      if (flow.first != no_value) numbers[flow.first] = number_of("variable " + flow.variable.name());
    }
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      const Node& node = graph.nodes[index];
      const Node& other = second.graph.nodes[index];
      if (passes_on(node, other)) {
        numbers[node.outputs[0].value] = numbers[node.inputs[0].value];
        continue;
      }
      std::string key = key_of(node, other);
      for (const Use& input : node.inputs) key += text(' ', numbers[input.value]);
      for (const Use& output : node.outputs) numbers[output.value] = number_of(key += '\'');
    }
    return numbers;
  }

  Shape shape_of(const Use& first, const Use& second) const {
    const auto extents = [](const Use& use) { return Integers(use.type.shape.begin(), use.type.shape.end()); };
    Integers found = at_batch(extents(first), extents(second));
    for (std::int64_t& extent : found) extent = std::max<std::int64_t>(extent, 0);
    return found;
  }

 private:
  int number_of(const std::string& key) { return known_.emplace(key, static_cast<int>(known_.size())).first->second; }

  std::int64_t at_batch(std::int64_t first, std::int64_t second) const { return fitted(first, second, batch_); }
  Integers at_batch(Integers first, const Integers& second) const {
    for (std::size_t index = 0; index < std::min(first.size(), second.size()); ++index)
      first[index] = at_batch(first[index], second[index]);
    return first;
  }
  double at_batch(double first, double second) const {
    if (first == second || std::isnan(first)) return first;
    return static_cast<double>(at_batch(static_cast<std::int64_t>(first), static_cast<std::int64_t>(second)));
  }
  static bool at_batch(bool first, bool /*second*/) { return first; }
  static std::string at_batch(const std::string& first, const std::string& /*second*/) { return first; }

  std::string key_of(const Tensor& first, const Tensor& second) {
    const Tensor value =
        same_bits(first, second)
            ? first
            : arange(std::max<std::int64_t>(at_batch(first.count(), second.count()), 0), first.dtype());
    const auto place = std::ranges::find_if(data_, [&](const Tensor& each) { return same_bits(each, value); });
    std::string key = text("data ", place - data_.begin());
    if (place == data_.end()) data_.push_back(value);
    return key;
  }

  /// The library leaves such an op out at a size where it does nothing.
  bool passes_on(const Node& node, const Node& other) const {
    static const std::set<std::string_view> names{"broadcast", "embed", "reshape", "slice", "sum"};
    const auto is_backwards = [](std::int64_t step) { return step < 0; };
    return names.contains(node.op.name()) &&
           std::ranges::none_of(attribute_of<Integers>(node.op, "steps", Integers()), is_backwards) &&
           shape_of(node.inputs[0], other.inputs[0]).count() == shape_of(node.outputs[0], other.outputs[0]).count();
  }

  std::string key_of(const Node& node, const Node& other) const {
    std::string key(node.op.name());
    for (std::size_t index = 0; index < node.inputs.size(); ++index)
      key += text(' ', shape_of(node.inputs[index], other.inputs[index]));
    if (node.op.name() == "sum") {
      const Shape shape = shape_of(node.inputs[0], other.inputs[0]);
      for (const std::int64_t axis : attribute_of<Integers>(node.op, "axes"))
        key += shape[static_cast<int>(axis)] == 1 ? "" : text(" axis ", axis);
      return key;
    }
    for (const Attribute& attribute : node.op.attributes()) {
      const auto fit = [&]<class Value>(const Value& own) {
        return exactly(at_batch(own, attribute_of<Value>(other.op, attribute.name, own)));
      };
      key += text(' ', attribute.name, '=', std::visit(fit, attribute.value));
    }
    return text(key, ' ', node.outputs[0].type.dtype);
  }

  std::int64_t batch_;
  std::map<std::string, int> known_;
  Tensors data_;
};

}  // namespace

std::optional<Site> find_departure(const std::vector<Traced>& fitted, const Traced& real, std::int64_t batch) {
  Numbering numbering(batch);
  const std::vector<int> wanted = numbering.run(real, real);
  const std::vector<int> found = numbering.run(fitted[0], fitted[1]);
  const std::vector<Use>& results = fitted[0].graph.results;
  bool agree = results.size() == real.graph.results.size();
  for (std::size_t index = 0; agree && index < results.size(); ++index) {
    const Use& own = real.graph.results[index];
    agree = found[results[index].value] == wanted[own.value] &&
            numbering.shape_of(results[index], fitted[1].graph.results[index]) == own.type.shape;
  }
  if (agree) return std::nullopt;
  const std::set<int> computed(wanted.begin(), wanted.end());
  for (const Node& node : fitted[0].graph.nodes) {
    if (!computed.contains(found[node.outputs[0].value])) return node.site;
  }
  return Site();
}

}  // namespace lockstep::detail
