#include "diagnosis/script/stretch.hpp"

#include <algorithm>
#include <ranges>

#include "diagnosis/script/open_nodes.hpp"
#include "diagnosis/script/repair.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

constexpr std::size_t witnesses_per_graft = 10;

class StretchSearch {
 public:
  StretchSearch(const Scripts& scripts, const Round& round, Vouching vouching)
      : shadow_(scripts.sides.right->shadow()),
        round_(round),
        results_(leading_results(round.apart)),
        open_{{scripts, *round.traces.left, round.values.left, results_, vouching},
              {scripts, *round.traces.right, round.values.right, results_, vouching}},
        excerpt_(shadow_, round.traces, {open_.left.nodes, open_.right.nodes}) {}

  std::optional<Stretch> run() {
    if (!look_at_all()) return std::nullopt;
    std::optional<Both<int>> ends = first_graft(guesses());
    const auto before = [&](Which side) { return ends ? with_inputs(cone_of((*ends)[side])) : valued_[side]; };
    if (const std::optional<Both<int>> earlier = first_graft(pairs_among({before(Which::left), before(Which::right)})))
      ends = earlier;
    return ends ? std::optional(describe(*ends)) : std::nullopt;
  }

 private:
  /// Where a loss differs, all else follows from that.
  static std::set<Key> leading_results(std::set<Key> apart) {
    for (const Group group : {Group::loss, Group::grad, Group::output}) {
      const auto is_other = [&](const Key& key) { return key.group != group; };
      if (!std::ranges::all_of(apart, is_other)) std::erase_if(apart, is_other);
    }
    return apart;
  }

  Which side_of(int node) const { return excerpt_.origin(node).side; }
  const Node& original(int node) const { return (*round_.traces[side_of(node)])[excerpt_.origin(node).node]; }
  bool is_witness(int node) const { return open_[side_of(node)].is_witness[excerpt_.origin(node).node]; }

  std::vector<Sketch> results_of(Which side, const Trace& trace, std::map<Value, Value> given = {}) const {
    Shadow::Request request{.given = std::move(given)};
    std::map<Key, Value> values;
    for (const Node& node : round_.traces[side]->nodes) {
      if (node.kind == Node::Kind::result && results_.contains(*node.key)) values[*node.key] = node.inputs[0];
    }
    for (const auto& [key, value] : values)
      request.sketched.push_back(request.given.contains(value) ? request.given.at(value) : value);
    return shadow_.run(trace, request).sketches;
  }

  static double largest_gap(const std::vector<Sketch>& left, const std::vector<Sketch>& right) {
    double gap = left.size() == right.size() ? 0 : INFINITY;
    for (std::size_t place = 0; place < std::min(left.size(), right.size()); ++place)
      gap = std::max(gap, gap_between(left[place], right[place], true));
    return gap;
  }

  bool look_at_all() {
    wanted_ = results_of(Which::left, *round_.traces.left);
    within_ = Tolerance::mended_gap(largest_gap(wanted_, results_of(Which::right, *round_.traces.right)));
    std::vector<int> all;
    for (int node = 0; node < excerpt_.trace().size(); ++node) {
      const auto [side, index] = excerpt_.origin(node);
      is_changed_.push_back(round_.changed[side].contains(index) || takes_marked(excerpt_[node], is_changed_));
      is_blamed_.push_back(excerpt_.is_own(node));
      if (has_several_values(excerpt_[node])) continue;
      valued_[side].push_back(node);
      all.push_back(node);
    }
    const std::optional<std::vector<Sketch>> sketches = excerpt_.sketch(all);
    for (std::size_t place = 0; sketches && place < all.size(); ++place)
      sketches_.emplace(all[place], (*sketches)[place]);
    if (sketches) clear_rounded_twins();
    return sketches.has_value();
  }

  /// A table that one side has worked out in f32 is the other's but for rounding, and so is all that follows from it.
  void clear_rounded_twins() {
    for (const int ours : valued_.left) {
      for (const int theirs : valued_.right) {
        const Sketch& sketch = sketches_.at(ours);
        if (is_blamed_[ours] + is_blamed_[theirs] == 0 || (sketch.shape.count() > 1 && is_uniform(sketch)) ||
            sketch.shape != sketches_.at(theirs).shape || gap_between(sketch, sketches_.at(theirs), false) > within_ ||
            gap_between(sketch, sketches_.at(theirs), true) > within_)
          continue;
        for (const int twin : {ours, theirs}) {
          for (const int node : cone_of(twin)) is_blamed_[node] = false;
        }
      }
    }
  }

  /// It and what it is made from, as far as they are open, in order.
  std::vector<int> cone_of(int end) const {
    std::vector<bool> reached(end + 1);
    reached[end] = true;
    std::vector<int> cone;
    for (int node = end; node >= 0; --node) {
      if (!reached[node] || !is_blamed_[node]) continue;
      cone.push_back(node);
      for (const Value input : excerpt_[node].inputs) reached[input.node] = true;
    }
    std::ranges::reverse(cone);
    return cone;
  }

  std::vector<int> with_inputs(const std::vector<int>& nodes) const {
    std::set<int> all(nodes.begin(), nodes.end());
    for (const int node : nodes) {
      for (const Value input : excerpt_[node].inputs) all.insert(input.node);
    }
    std::erase_if(all, [&](int node) { return !sketches_.contains(node); });
    return {all.begin(), all.end()};
  }

  /// Where the alignment has the sides meet again.
  std::vector<Both<int>> guesses() const {
    std::vector<Both<int>> found;
    for (const auto& [ours, theirs] : round_.meetings) {
      const Both<int> ends{excerpt_.place_of(Which::left, ours), excerpt_.place_of(Which::right, theirs)};
      if (sketches_.contains(ends.left) && sketches_.contains(ends.right) && may_be_ends(ends)) found.push_back(ends);
    }
    return found;
  }

  bool may_be_ends(const Both<int>& ends) const {
    const Sketch& ours = sketches_.at(ends.left);
    const Sketch& theirs = sketches_.at(ends.right);
    const auto is_due = [&](int node) { return is_blamed_[node] && is_changed_[node]; };
    return ours.shape == theirs.shape && (is_due(ends.left) || is_due(ends.right)) &&
           gap_between(ours, theirs, true) > within_;
  }

  /// Those with the least before them first.
  std::vector<Both<int>> pairs_among(const Both<std::vector<int>>& nodes) const {
    std::map<int, std::size_t> sizes;
    for (const Which side : both_sides) {
      for (const int node : nodes[side]) sizes[node] = cone_of(node).size();
    }
    std::vector<Both<int>> pairs;
    for (const int ours : nodes.left) {
      for (const int theirs : nodes.right) {
        if (may_be_ends({ours, theirs})) pairs.push_back({ours, theirs});
      }
    }
    std::ranges::stable_sort(pairs, {}, [&](const Both<int>& ends) { return sizes[ends.left] + sizes[ends.right]; });
    return pairs;
  }

  /// The first that are made from it, with what follows them, since one side may add a bias in an op of its own. Itself
  /// if there is none.
  std::vector<int> witnesses_after(int start) const {
    std::vector<bool> reached(excerpt_.trace().nodes.size());
    reached[start] = true;
    std::vector<bool> is_past(reached.size());
    std::vector<int> found;
    for (int node = start + 1; node < excerpt_.trace().size() && found.size() < witnesses_per_graft; ++node) {
      reached[node] = takes_marked(excerpt_[node], reached);
      is_past[node] = reached[node] && (is_witness(node) || takes_marked(excerpt_[node], is_past));
      if (is_past[node] && is_blamed_[node] && sketches_.contains(node) && !payload_of(excerpt_[node]).is_view)
        found.push_back(node);
    }
    return found.empty() && is_witness(start) ? std::vector{start} : found;
  }

  /// For two values that were `gap` apart before a trial.
  double near_enough(double gap) const { return std::min(within_, Tolerance::mended_gap(gap)); }

  /// The sums of any two normalized tensors are nearly equal, so only a gap that has shrunk counts.
  bool closes_gap(const Sketch& wanted, const Sketch& before, const Sketch& after) const {
    return std::ranges::any_of(std::array{true, false}, [&](bool in_order) {
      const double gap = gap_between(wanted, before, in_order);
      return gap > Tolerance::mended_gap(gap) && gap_between(wanted, after, in_order) <= near_enough(gap);
    });
  }

  std::optional<Both<int>> first_graft(const std::vector<Both<int>>& pairs) {
    for (const auto& [ours, theirs] : pairs) {
      if (excerpt_.is_spent()) break;
      const std::vector<int> wanted = witnesses_after(ours);
      const std::vector<int> asked = witnesses_after(theirs);
      if (wanted.empty() || asked.empty()) continue;
      const auto graft = [from = ours, to = theirs](Trace& trace) { pass_on(trace, to, {from}); };
      const std::optional<std::vector<Sketch>> found = excerpt_.sketch(asked, graft);
      for (std::size_t place = 0; found && place < asked.size(); ++place) {
        const auto is_reached = [&](int node) {
          return closes_gap(sketches_.at(node), sketches_.at(asked[place]), (*found)[place]);
        };
        if (std::ranges::any_of(wanted, is_reached)) return Both<int>{ours, theirs};
      }
    }
    return std::nullopt;
  }

  bool mends_losses(const Both<int>& ends) const {
    if (results_.begin()->group != Group::loss && results_.begin()->group != Group::output) return false;
    Trace trace = *round_.traces.right;
    trace.nodes.push_back(excerpt_.saved(ends.left));
    const Value end{excerpt_.origin(ends.right).node};
    return largest_gap(wanted_, results_of(Which::right, trace, {{end, {trace.size() - 1}}})) <= within_;
  }

  /// Of a cone: those that could be at fault, or else all.
  Both<std::vector<int>> telling_nodes(const Both<std::vector<int>>& cones) const {
    Both<std::vector<int>> telling;
    for (const Which side : both_sides) {
      std::ranges::copy_if(cones[side], std::back_inserter(telling[side]), [&](int node) {
        const bool is_filled = excerpt_[node].inputs.empty() && sketches_.contains(node) &&
                               sketches_.at(node).shape.count() > 1 && is_uniform(sketches_.at(node));
        const int index = excerpt_.origin(node).node;
        // Elements that the other side has too may be in the wrong order.
        const bool is_matched =
            round_.values[side].matched[index] && (open_[side].is_weight[index] || !only_moves(excerpt_[node]));
        return !is_stop(excerpt_[node]) && !is_matched && (!is_filled || cones[side].size() == 1);
      });
    }
    return telling.left.empty() && telling.right.empty() ? cones : telling;
  }

  /// If not, the other side has not left the cone out, but has made a value that is right for another purpose.
  bool takes_value(const std::vector<int>& cone, int value) const {
    return std::ranges::any_of(with_inputs(cone), [&](int node) {
      return gap_between(sketches_.at(value), sketches_.at(node), false) <= within_;
    });
  }

  Nodes originals(const std::vector<int>& nodes) const {
    Nodes found;
    for (const int node : nodes) found.push_back(&original(node));
    return found;
  }

  Stretch describe(const Both<int>& ends) {
    Stretch stretch{.focus = {.is_stretch = true}, .ends = ends, .mends_losses = mends_losses(ends)};
    const Both<std::vector<int>> cones{cone_of(ends.left), cone_of(ends.right)};
    const Both<std::vector<int>> telling = telling_nodes(cones);
    Both<std::vector<int>> ops = cones;
    for (const Which side : both_sides) {
      std::erase_if(ops[side], [&](int node) { return !excerpt_[node].op || is_stop(excerpt_[node]); });
      stretch.focus.own[side] = originals(telling[side]);
      std::ranges::stable_partition(stretch.focus.own[side], [](const Node* node) { return !only_moves(*node); });
      stretch.focus.operand[side] = &original(ends[side]);
      stretch.focus.user[side] = user_of(ends[side]);
    }
    for (const Which side : both_sides) {
      if (cones[side].empty() && !cones[opposite(side)].empty() && original(ends[side]).op &&
          !takes_value(cones[opposite(side)], ends[side]))
        stretch.focus.own[side] = {&original(ends[side])};
    }
    const bool only_order_differs = gap_between(sketches_.at(ends.left), sketches_.at(ends.right), false) <= within_;
    const double gap = gap_between(sketches_.at(ends.left), sketches_.at(ends.right), only_order_differs);
    const Both<Lines> before = stretch.lines();
    for (const Which side : both_sides) {
      const bool is_single = before[side].size() == 1;
      if (ops[side].empty() || before[side].empty() ||
          (is_single && !in_built_in_layer(site_of(*stretch.focus.first(side)))))
        continue;
      const Goal goal =
          goal_of(excerpt_, ends[side], sketches_.at(ends[opposite(side)]), near_enough(gap), only_order_differs);
      const std::optional<Repairs> repairs = find_repairs(excerpt_, ops[side], ops[opposite(side)], goal);
      if (!repairs || (repairs->call && repairs->call != innermost(site_of(excerpt_[repairs->nodes[0]]).lines)))
        continue;
      stretch.is_setting[side] = repairs->kind == Remedy::Kind::other_setting;
      if (is_single) continue;
      const Lines lines = lines_of(originals(repairs->nodes));
      stretch.focus.own[side] = originals(ops[side]);
      std::erase_if(stretch.focus.own[side],
                    [&](const Node* node) { return std::ranges::count(lines, line_of(*node)) == 0; });
      if (lines.size() == 1) stretch.remedy = repairs->remedy(excerpt_);
    }
    detail::log_debug(detail::text("the sides part on ", lines_of(stretch.focus.own.left).size(), " and ",
                                   lines_of(stretch.focus.own.right).size(), " lines"));
    return stretch;
  }

  const Node* user_of(int end) const {
    for (int node = end + 1; node < excerpt_.trace().size(); ++node) {
      if (is_blamed_[node] && std::ranges::count(excerpt_[node].inputs, end, &Value::node) > 0) return &original(node);
    }
    return &original(end);
  }

  const Shadow& shadow_;
  const Round& round_;
  std::set<Key> results_;
  Both<OpenNodes> open_;
  Excerpt excerpt_;
  /// The left's results, and how near a replay must come to a value to give it.
  std::vector<Sketch> wanted_;
  double within_ = 0;
  // By the excerpt's numbers.
  Both<std::vector<int>> valued_;
  std::map<int, Sketch> sketches_;
  std::vector<bool> is_blamed_;
  /// Whether it is, or is made from, a node of the round's change.
  std::vector<bool> is_changed_;
};

}  // namespace

std::optional<Stretch> find_stretch(const Scripts& scripts, const Round& round) {
  try {
    std::optional<Stretch> stretch = StretchSearch(scripts, round, Vouching::off).run();
    if (stretch && (stretch->remedy || stretch->most_lines() <= 1)) return stretch;
    std::optional<Stretch> shorter = StretchSearch(scripts, round, Vouching::on).run();
    return shorter && (!stretch || shorter->remedy || stretch->is_wide()) ? shorter : stretch;
  } catch (const Error& error) {
    detail::log_debug(detail::text("a stretch cannot be replayed: ", error.what()));
    return std::nullopt;
  }
}

}  // namespace lockstep::parity::script
