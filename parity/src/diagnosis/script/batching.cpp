#include "diagnosis/script/batching.hpp"

#include <algorithm>
#include <ranges>

#include "diagnosis/script/repair.hpp"
#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

/// Each is a replay of the whole model.
constexpr int most_shifts = 16;
constexpr int latest_indexes = 8;
constexpr std::int64_t most_indexes = 4096;
/// Slips are tried on the lines that come first after the sides part.
constexpr std::size_t most_suspect_lines = 12;

bool is_whole(const Trace& trace, int node) { return format_of(trace, {node}).starts_with("int"); }
bool is_real(const Trace& trace, int node) { return format_of(trace, {node}).find("float") != std::string_view::npos; }

class Batching {
 public:
  /// For one output that differs.
  Batching(const Scripts& scripts, Tolerance& tolerance, const Key& key) : scripts_(scripts) {
    for (const Which side : both_sides) {
      std::vector<Node> nodes = tolerance.step()[side].trace().nodes;
      for (Node& node : nodes) {
        if (node.kind == Node::Kind::result && node.key != key) node.kind = Node::Kind::read;
      }
      traces_[side] = in_flow_order(std::move(nodes));
      Shadow::Request request{.sketched = {end(side)}, .rows = indexes(side)};
      const Shadow::Reply reply = shadow(side).run(traces_[side], request);
      wanted_[opposite(side)] = reply.sketches.at(0);
      for (std::size_t place = 0; place < request.rows.size(); ++place)
        indexes_[side][request.rows[place].node] = reply.rows.at(place).elements;
    }
    const double gap = gap_between(wanted_.left, wanted_.right, true);
    const auto is_untraced = [](const Node& node) {
      return node.kind == Node::Kind::data && node.uncertainty > 0 &&
             payload_of(node).origin.kind == DataOrigin::Kind::earlier;
    };
    const bool is_rounded =
        std::ranges::any_of(traces_.left.nodes, is_untraced) || std::ranges::any_of(traces_.right.nodes, is_untraced);
    within_ = is_rounded ? Tolerance::mended_share * gap : Tolerance::mended_gap(gap);
  }

  Proposal propose() {
    if (std::optional<Finding> shift = find_shift())
      return {{*shift}, tried(Evidence::replay, Outcome::apart, Outcome::together)};
    return find_parting();
  }

 private:
  const Shadow& shadow(Which side) const { return scripts_.sides[side]->shadow(); }
  Value end(Which side) const {
    return std::ranges::find(traces_[side].nodes, Node::Kind::result, &Node::kind)->inputs[0];
  }

  /// The whole numbers that floats are made from, such as positions and tokens.
  std::vector<Value> indexes(Which side) const {
    const Trace& trace = traces_[side];
    std::set<Value> found;
    for (int node = 0; node < trace.size(); ++node) {
      for (const Value input : trace[node].op && !is_whole(trace, node) ? trace[node].inputs : std::vector<Value>()) {
        const std::int64_t count = trace[input.node].shape.count();
        if (is_whole(trace, input.node) && count > 0 && count <= most_indexes) found.insert(input);
      }
    }
    return {found.begin(), found.end()};
  }

  /// Back through what a library or a view has only handed on.
  const Node& maker_of(Which side, int node) const {
    const Trace& trace = traces_[side];
    while (!trace[node].inputs.empty() && (site_of(trace[node]).library || payload_of(trace[node]).is_view) &&
           is_whole(trace, trace[node].inputs[0].node))
      node = trace[node].inputs[0].node;
    return trace[node];
  }

  bool is_mended_by_shift(Which side, const std::vector<int>& nodes, std::int64_t offset) const {
    Trace trace = traces_[side];
    for (const int node : nodes) {
      const Value shifted = append_op(trace, shift_op, {{node}}, {{"offset", offset}});
      for (Node& user : std::span(trace.nodes).first(traces_[side].nodes.size()))
        std::ranges::replace(user.inputs, Value{node}, shifted);
    }
    try {
      trace = in_flow_order(std::move(trace.nodes));
      const Value result = std::ranges::find(trace.nodes, Node::Kind::result, &Node::kind)->inputs[0];
      return gap_between(wanted_[side], shadow(side).run(trace, {.sketched = {result}}).sketches.at(0), true) <=
             within_;
    } catch (const Error&) {
      return false;
    }
  }

  /// The latest numbers first, since the earlier steps have agreed. They are moved by one, or to end where some of the
  /// other side's do.
  std::optional<Finding> find_shift() const {
    struct Trial {
      int rank;
      Which side;
      const Node* maker;
      std::vector<int> nodes;
      std::int64_t last;
      std::int64_t offset;
    };
    std::vector<Trial> trials;
    std::int64_t longest = 1;
    for (const Which side : both_sides) {
      for (const auto& [node, numbers] : indexes_[side]) longest = std::max(longest, std::ssize(numbers));
    }
    for (const Which side : {Which::right, Which::left}) {
      std::map<const Node*, std::vector<int>> makers;
      for (const auto& [node, numbers] : indexes_[side]) makers[&maker_of(side, node)].push_back(node);
      int lateness = 0;
      for (const auto& [maker, nodes] : std::views::reverse(makers)) {
        const auto last = static_cast<std::int64_t>(indexes_[side].at(nodes[0]).back());
        std::vector<std::int64_t> offsets;
        const auto add = [&](std::int64_t offset) {
          if (std::abs(offset) <= longest && std::ranges::count(offsets, offset) == 0) offsets.push_back(offset);
        };
        for (const auto& [node, theirs] :
             std::views::reverse(indexes_[opposite(side)]) | std::views::take(latest_indexes))
          add(static_cast<std::int64_t>(theirs.back()) - last);
        add(-1);
        add(1);
        // Numbers that end as some of the other side's do are least likely to be wrong.
        int rank = std::erase(offsets, 0) > 0 ? most_shifts + lateness++ : lateness++;
        for (const std::int64_t offset : offsets) trials.push_back({rank++, side, maker, nodes, last, offset});
      }
    }
    std::ranges::stable_sort(trials, {}, &Trial::rank);
    for (const Trial& trial : trials | std::views::take(most_shifts)) {
      if (!is_mended_by_shift(trial.side, trial.nodes, trial.offset)) continue;
      OtherIndex index{{trial.last, trial.last}};
      index.last[opposite(trial.side)] += trial.offset;
      Both<Lines> lines;
      lines[trial.side] = site_of(*trial.maker).lines;
      return place(index, trial.side, lines, trial.maker).finding;
    }
    return std::nullopt;
  }

  bool computes(Which side, int node) const {
    const Node& own = traces_[side][node];
    return own.op && !payload_of(own).is_view && is_real(traces_[side], node) && payload_of(own).outputs.size() == 1 &&
           own.shape.count() > 0;
  }

  std::map<int, Rows> rows_of_ops(Which side) const {
    Shadow::Request request;
    for (int node = 0; node < traces_[side].size(); ++node) {
      if (computes(side, node)) request.rows.push_back({node});
    }
    Shadow::Reply reply = shadow(side).run(traces_[side], request);
    std::map<int, Rows> found;
    for (std::size_t place = 0; place < request.rows.size(); ++place)
      found[request.rows[place].node] = std::move(reply.rows.at(place));
    return found;
  }

  /// For the side with the smaller tensors, the ops that lead to the output and whose rows the other lacks. For the
  /// other, all that follow from what those are given.
  Both<std::vector<int>> ops_apart() const {
    const Both<std::map<int, Rows>> rows{rows_of_ops(Which::left), rows_of_ops(Which::right)};
    const auto latest_size = [&](Which side) {
      std::int64_t size = 0;
      for (const auto& [node, own] : std::views::reverse(rows[side]) | std::views::take(most_suspect_lines))
        size += std::ssize(own.rows);
      return size;
    };
    const Which small = latest_size(Which::left) < latest_size(Which::right) ? Which::left : Which::right;
    const Which large = opposite(small);
    RowIndex index;
    for (const auto& [node, own] : std::views::reverse(rows[large])) {
      for (const Rows::Row& row : own.rows) index.add(row, own.width(), {node, 0});
    }
    Both<std::vector<int>> ops;
    std::vector<bool> follows(traces_[large].nodes.size());
    std::vector<bool> reached(traces_[small].nodes.size());
    reached[end(small).node] = true;
    int last_shared = none;
    for (int node = end(small).node; node >= 0; --node) {
      if (!reached[node]) continue;
      if (computes(small, node)) {
        const Rows& own = rows[small].at(node);
        const auto holder = [&](const Rows::Row& row) { return index.find(row, own.width(), Tolerance::same_row); };
        if (std::ranges::all_of(own.rows, [&](const Rows::Row& row) { return holder(row).has_value(); })) {
          last_shared = std::max(last_shared, holder(own.rows.back())->owner);
          continue;
        }
        ops[small].insert(ops[small].begin(), node);
      }
      for (const Value input : traces_[small][node].inputs) reached[input.node] = true;
    }
    for (int node = 0; node < traces_[large].size(); ++node) {
      follows[node] =
          node == last_shared || last_shared == none ||
          std::ranges::any_of(traces_[large][node].inputs, [&](Value input) -> bool { return follows[input.node]; });
      if (follows[node] && node != last_shared && computes(large, node)) ops[large].push_back(node);
    }
    return ops;
  }

  Nodes nodes_at(Which side, const std::vector<int>& numbers) const {
    Nodes nodes(numbers.size());
    std::ranges::transform(numbers, nodes.begin(), [&](int node) { return &traces_[side][node]; });
    return nodes;
  }

  /// The ops of the side's first suspect lines, wherever those run, since a slip there spoils them alike.
  std::vector<int> suspects(Which side, const std::vector<int>& ops, const Excerpt& excerpt) const {
    Lines lines;
    for (const int node : ops)
      append(lines, lines.size() < most_suspect_lines ? Lines{innermost(site_of(traces_[side][node]).lines)} : Lines());
    std::vector<int> found;
    for (int node = 0; node < traces_[side].size(); ++node) {
      if (traces_[side][node].op && !is_stop(traces_[side][node]) && !traces_[side][node].op->name.starts_with('@') &&
          std::ranges::count(lines, innermost(site_of(traces_[side][node]).lines)) > 0)
        found.push_back(excerpt.place_of(side, node));
    }
    return found;
  }

  Proposal find_parting() const {
    const Both<std::vector<int>> ops = ops_apart();
    Focus focus{.own = {nodes_at(Which::left, ops.left), nodes_at(Which::right, ops.right)}, .is_stretch = true};
    Both<std::vector<int>> all;
    for (const Which side : both_sides) {
      focus.user[side] = &traces_[side][end(side).node];
      for (int node = 0; node <= end(side).node; ++node) all[side].push_back(node);
    }
    Excerpt excerpt(shadow(Which::right), {&traces_.left, &traces_.right}, all);
    std::optional<Remedy> remedy;
    for (const Which side : {Which::right, Which::left}) {
      const Goal goal{excerpt.place_of(side, end(side).node), wanted_[side], within_, true};
      const std::optional<Repairs> repairs =
          remedy ? std::nullopt
                 : find_repairs(excerpt, suspects(side, ops[side], excerpt),
                                suspects(opposite(side), ops[opposite(side)], excerpt), goal);
      if (!repairs) continue;
      std::vector<int> mended(repairs->nodes.size());
      std::ranges::transform(repairs->nodes, mended.begin(), [&](int node) { return excerpt.origin(node).node; });
      if (!is_one_place(nodes_at(side, mended))) continue;
      focus.own[side] = nodes_at(side, {mended.front()});
      remedy = {repairs->kind, side, called_name(*focus.own[side][0])};
    }
    Finding finding = other_ops(scripts_, focus)->finding;
    const Both<Lines> lines{lines_of(focus.own.left), lines_of(focus.own.right)};
    const auto is_narrow = [&](Which side) { return !focus.own[side].empty() && is_one_place(focus.own[side]); };
    finding.remedy = remedy;
    finding.stretch = lines;
    finding.is_unlocated = !is_narrow(Which::left) && !is_narrow(Which::right);
    // The first line of a longer stretch is no more likely than its others.
    for (const Which side : both_sides) {
      if (!is_narrow(side) && !finding.is_unlocated) finding.sources[side] = {};
    }
    const Which first = remedy                                               ? remedy->side
                        : is_narrow(Which::left) && !is_narrow(Which::right) ? Which::left
                                                                             : Which::right;
    finding.first_source = finding.sources[first];
    return {{finding}, tried(remedy ? Evidence::replay : Evidence::measurement, Outcome::apart, Outcome::together)};
  }

  const Scripts& scripts_;
  /// What leads to the output, and the other side's value of it.
  Both<Trace> traces_;
  Both<Sketch> wanted_;
  double within_ = 0;
  Both<std::map<int, std::vector<double>>> indexes_;
};

/// Up to a step.
std::vector<Shape> shapes_of_calls(const Step& step, std::int64_t last) {
  std::vector<Shape> shapes;
  for (const Output& output : step.outputs) {
    if (output.role == Output::Role::result && output.step <= last) shapes.push_back(output.real.whole.shape);
  }
  return shapes;
}

}  // namespace

Proposals propose_for_batching(const Scripts& scripts, Tolerance& tolerance) {
  if (!scripts[Which::left].predicts()) return {};
  const StepPair& step = tolerance.step();
  Comparison comparison = compare_replays(step.left.after, step.right.after, step.selection);
  tolerance.excuse(comparison);
  const auto result = std::ranges::find_if(scripts.results, [&](const Result& each) {
    return comparison.find(each.key) != nullptr && comparison.find(each.key)->diverged();
  });
  if (result == scripts.results.end()) return {};
  const auto rows_of_calls = [&](Which side) {
    std::set<std::int64_t> counts;
    for (const Shape& shape : shapes_of_calls(scripts[side], result->places[side].first))
      counts.insert(shape.rank() == 0 ? 1 : shape.count() / std::max<std::int64_t>(shape[shape.rank() - 1], 1));
    return counts;
  };
  const auto is_selected = [&](Which side) {
    const Node& node = scripts[side].trace[result->values[side][0].node];
    return node.op && node.op->name == select_op;
  };
  if (rows_of_calls(Which::left) == rows_of_calls(Which::right) &&
      is_selected(Which::left) == is_selected(Which::right))
    return {};
  return {{Batching(scripts, tolerance, result->key).propose()}};
}

}  // namespace lockstep::parity::script
