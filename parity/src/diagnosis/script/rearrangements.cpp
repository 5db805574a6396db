#include "diagnosis/script/rearrangements.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep::parity::script {
namespace {

/// With more axes only two are exchanged at a time, and a longer axis is rolled only by one.
constexpr std::size_t most_permuted = 4;
constexpr std::int64_t most_rolled = 16;

Extents extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

Extents long_axes(const Shape& shape) {
  Extents extents = extents_of(shape);
  std::erase(extents, 1);
  return extents;
}

Extents in_order(std::size_t rank) {
  Extents order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// All but the one that they have.
std::vector<Extents> orders_of(std::size_t rank) {
  std::vector<Extents> orders;
  for (Extents order = in_order(rank); rank <= most_permuted && std::ranges::next_permutation(order).found;)
    orders.push_back(order);
  for (std::size_t second = 1; rank > most_permuted && second < rank; ++second) {
    for (std::size_t first = 0; first < second; ++first) {
      Extents& order = orders.emplace_back(in_order(rank));
      std::swap(order[first], order[second]);
    }
  }
  return orders;
}

/// It keeps the shape, and is applied to the node's result or to its input.
struct Layout {
  Extents split;
  Extents order;
  Extents roll{};

  std::vector<Attribute> attributes(const Shape& shape) const {
    std::vector<Attribute> all{{"split", split}, {"order", order}, {"size", extents_of(shape)}};
    if (!roll.empty()) all.push_back({"roll", roll});
    return all;
  }
};

Mutation after(Layout layout) {
  return [layout = std::move(layout)](Trace& trace, int node) {
    follow_with(trace, node, layout_op, layout.attributes(trace[node].shape));
  };
}

Mutation before(Layout layout) {
  return [layout = std::move(layout)](Trace& trace, int node) {
    const Value input = trace[node].inputs[0];
    const Value changed = append_op(trace, layout_op, {input}, layout.attributes(shape_of(trace, input)));
    trace.nodes[node].inputs[0] = changed;
  };
}

/// Blocks that follow each other along the axis become interleaved, and the other way round.
std::array<Layout, 2> interleavings(const Shape& shape, int axis, std::int64_t blocks) {
  std::int64_t outer = 1;
  for (int each = 0; each < axis; ++each) outer *= shape[each];
  const std::int64_t inner = shape.count() / outer / shape[axis];
  return {{{{outer, blocks, shape[axis] / blocks, inner}, {0, 2, 1, 3}},
           {{outer, shape[axis] / blocks, blocks, inner}, {0, 2, 1, 3}}}};
}

Mutations parts_at(const Trace& trace, int node) {
  const Node& own = trace[node];
  if (!payload_of(own).is_view || own.inputs.size() != 1) return {};
  const Shape& whole = shape_of(trace, own.inputs[0]);
  Mutations found;
  for (int axis = 0; axis < whole.rank() && own.shape.count() < whole.count(); ++axis) {
    const std::int64_t length = whole[axis];
    const bool is_split =
        payload_of(own).outputs.size() > 1 && own.shape.rank() == whole.rank() && own.shape.count() > 0;
    const bool is_cut =
        own.shape.rank() == whole.rank() ? own.shape[axis] < length : own.shape.count() * length == whole.count();
    for (std::int64_t step = 1; is_cut && step < length; ++step) {
      if (length <= most_rolled || step == 1 || step == length - 1 || (is_split && step % own.shape[axis] == 0))
        found.push_back(before({extents_of(whole), in_order(whole.rank()), {step, axis}}));
    }
  }
  return found;
}

Mutations orders_at(const Trace& trace, int node) {
  const Node& own = trace[node];
  if (own.inputs.size() != 1 || own.shape.count() == 0) return {};
  const Shape& given = shape_of(trace, own.inputs[0]);
  Mutations found;
  for (int axis = 0; axis < given.rank() && given.rank() == own.shape.rank(); ++axis) {
    const auto [fewer, more] = std::minmax({given[axis], own.shape[axis]});
    if (fewer <= 1 || fewer == more || more % fewer != 0 || (more == given[axis]) != payload_of(own).is_view) continue;
    for (const Layout& layout : interleavings(more == given[axis] ? given : own.shape, axis, more / fewer))
      found.push_back(more == given[axis] ? before(layout) : after(layout));
  }
  const Extents from = long_axes(given);
  const Extents to = long_axes(own.shape);
  const bool only_adds_axes = from == to && given.rank() != own.shape.rank();
  if (!payload_of(own).is_view || payload_of(own).outputs.size() > 1 || given.count() != own.shape.count() ||
      only_adds_axes)
    return found;
  for (const Extents& order : orders_of(to.size())) {
    Extents split(to.size());
    for (std::size_t axis = 0; axis < to.size(); ++axis) split[order[axis]] = to[axis];
    found.push_back(after({split, order}));
  }
  for (const Extents& order : from.size() > to.size() ? orders_of(from.size()) : std::vector<Extents>())
    found.push_back(after({from, order}));
  return found;
}

/// The nodes of one place may have other shapes, so each gets the slip of the same number among its own.
Mutations for_any_shape(Mutations (*slips_at)(const Trace&, int), const Trace& original, int first) {
  Mutations found;
  for (std::size_t number = 0, count = slips_at(original, first).size(); number < count; ++number) {
    found.emplace_back([=, &original](Trace& trace, int node) {
      if (const Mutations own = slips_at(original, node); number < own.size()) own[number](trace, node);
    });
  }
  return found;
}

}  // namespace

void follow_with(Trace& trace, int node, std::string_view name, std::vector<Attribute> attributes) {
  trace.nodes.push_back(Node(trace[node]));
  append_op(trace, name, {{trace.size() - 1}}, std::move(attributes));
  trace.nodes[node] = std::move(trace.nodes.back());
  trace.nodes.pop_back();
}

void keep_shape(Trace& trace, int node) {
  const Extents extents = extents_of(trace[node].shape);
  after({extents, in_order(extents.size())})(trace, node);
}

Mutations other_parts(const Trace& trace, int node) { return for_any_shape(parts_at, trace, node); }
Mutations other_orders(const Trace& trace, int node) { return for_any_shape(orders_at, trace, node); }

}  // namespace lockstep::parity::script
