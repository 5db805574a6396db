#include "diagnosis/script/shifts.hpp"

#include <algorithm>
#include <ranges>

#include "diagnosis/changes.hpp"
#include "diagnosis/script/excerpt.hpp"

namespace lockstep::parity::script {
namespace {

/// Each trial is a replay of the whole model. A small one gets more of them, up to so many nodes in all.
constexpr int least_trials = 16;
constexpr int most_replayed = 12'000;
constexpr int latest_indexes = 8;
constexpr std::int64_t most_indexes = 4096;

class ShiftSearch {
 public:
  explicit ShiftSearch(const OutputPair& pair) : pair_(pair) {
    for (const Which side : both_sides) {
      const Shadow::Request request{.rows = indexes(side)};
      const Shadow::Reply reply = pair.shadow(side).run(pair.traces[side], request);
      for (std::size_t place = 0; place < request.rows.size(); ++place) {
        indexes_[side][request.rows[place].node] = reply.rows.at(place).elements;
        longest_ = std::max(longest_, std::ssize(reply.rows[place].elements));
      }
    }
  }

  std::optional<Finding> run() const {
    std::vector<Trial> trials = trials_for(Which::right);
    std::ranges::copy(trials_for(Which::left), std::back_inserter(trials));
    std::ranges::stable_sort(trials, {}, &Trial::rank);
    const int most = std::max(least_trials, most_replayed / pair_.traces.right.size());
    trials.resize(std::min<std::size_t>(trials.size(), most));
    // Positions that are off on one side are so on the other too, and it is the right that is to be mended.
    if (most > least_trials)
      std::ranges::stable_partition(trials, [](const Trial& each) { return each.side == Which::right; });
    const auto trial = std::ranges::find_if(trials, [&](const Trial& each) { return mends(each); });
    if (trial == trials.end()) return std::nullopt;
    OtherIndex index{{trial->last, trial->last}};
    index.last[opposite(trial->side)] += trial->offset;
    Both<Lines> lines;
    lines[trial->side] = site_of(*trial->maker).lines;
    Finding finding = place(index, trial->side, lines, trial->maker).finding;
    finding.mends_output = true;
    return finding;
  }

 private:
  struct Trial {
    int rank = 0;
    Which side = Which::right;
    const Node* maker = nullptr;
    std::vector<int> nodes;
    std::int64_t last = 0;
    std::int64_t offset = 0;
  };

  /// The whole numbers that floats are made from, such as positions and tokens.
  std::vector<Value> indexes(Which side) const {
    const Trace& trace = pair_.traces[side];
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
    const Trace& trace = pair_.traces[side];
    while (!trace[node].inputs.empty() && (site_of(trace[node]).library || payload_of(trace[node]).is_view) &&
           is_whole(trace, trace[node].inputs[0].node))
      node = trace[node].inputs[0].node;
    return trace[node];
  }

  /// The latest numbers first, since the earlier steps have agreed. They are moved by one, or to end where some of the
  /// other side's do.
  std::vector<Trial> trials_for(Which side) const {
    std::map<const Node*, std::vector<int>> makers;
    for (const auto& [node, numbers] : indexes_[side]) makers[&maker_of(side, node)].push_back(node);
    std::vector<Trial> trials;
    int lateness = 0;
    for (const auto& [maker, nodes] : std::views::reverse(makers)) {
      const auto last = static_cast<std::int64_t>(indexes_[side].at(nodes[0]).back());
      std::vector<std::int64_t> offsets;
      const auto add = [&](std::int64_t offset) {
        if (std::abs(offset) <= longest_ && std::ranges::count(offsets, offset) == 0) offsets.push_back(offset);
      };
      for (const auto& [node, theirs] :
           std::views::reverse(indexes_[opposite(side)]) | std::views::take(latest_indexes))
        add(static_cast<std::int64_t>(theirs.back()) - last);
      add(-1);
      add(1);
      // Numbers that end as some of the other side's do are least likely to be wrong.
      int rank = std::erase(offsets, 0) > 0 ? least_trials + lateness++ : lateness++;
      for (const std::int64_t offset : offsets) trials.push_back({rank++, side, maker, nodes, last, offset});
    }
    return trials;
  }

  bool mends(const Trial& trial) const {
    const Trace& original = pair_.traces[trial.side];
    Trace trace = original;
    for (const int node : trial.nodes) {
      const Value shifted = append_op(trace, shift_op, {{node}}, {{"offset", trial.offset}});
      for (Node& user : std::span(trace.nodes).first(original.nodes.size()))
        std::ranges::replace(user.inputs, Value{node}, shifted);
    }
    try {
      trace = in_flow_order(std::move(trace.nodes));
      const Sketch result = pair_.shadow(trial.side).run(trace, {.sketched = {output_of(trace)}}).sketches.at(0);
      return gap_between(pair_.wanted[trial.side], result, true) <= pair_.within;
    } catch (const Error&) {
      return false;
    }
  }

  const OutputPair& pair_;
  Both<std::map<int, std::vector<double>>> indexes_;
  std::int64_t longest_ = 1;
};

}  // namespace

std::optional<Finding> find_shift(const OutputPair& pair) { return ShiftSearch(pair).run(); }

}  // namespace lockstep::parity::script
