#include "diagnosis/script/parting.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "diagnosis/script/landmarks.hpp"
#include "diagnosis/script/open_nodes.hpp"
#include "diagnosis/script/repair.hpp"
#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

/// Of an end's rows, so many are held against the other side's in each trial.
constexpr std::size_t most_probed_rows = 64;

/// What two sides have in common if they run the same code: a built-in layer, or a line's text.
std::string code_of(const Node& node) {
  const Site& site = site_of(node);
  if (!in_built_in_layer(site)) return std::string(site.text);
  return site.layer->type + site.layer->path.substr(std::min(site.layer->path.find('/'), site.layer->path.size()));
}

/// How far each of `own` is from the nearest of `others`.
Miss miss_among(const std::vector<Rows::Row>& own, const std::vector<Rows::Row>& others, std::int64_t width) {
  if (others.empty()) return {};
  Miss miss{.gap = 0};
  const std::size_t stride = 1 + own.size() / most_probed_rows;
  for (std::size_t place = (own.size() - 1) % stride; place < own.size(); place += stride) {
    const auto gap = [&](const Rows::Row& other) { return gap_between(own[place], other, width); };
    const Rows::Row& nearest = *std::ranges::min_element(others, {}, gap);
    miss.gap = gap(nearest) <= miss.gap ? miss.gap : gap(nearest);
    miss.errors.insert(miss.errors.end(),
                       {own[place][0] - nearest[0], own[place][2] - nearest[2], own[place][3] - nearest[3]});
  }
  return miss;
}

/// Keeps only such nodes, if there are any.
void prefer(std::vector<int>& nodes, const std::function<bool(int)>& is_likely) {
  if (std::ranges::any_of(nodes, is_likely)) std::erase_if(nodes, std::not_fn(is_likely));
}

class Parting {
 public:
  explicit Parting(const OutputPair& pair)
      : pair_(pair),
        within_(std::max(pair.within, std::min(pair.gap / 100, Tolerance::same_row))),
        marks_(find_landmarks(pair, within_)),
        excerpt_(pair.shadow(Which::right), {&pair.traces.left, &pair.traces.right}, marks_.between) {
    for (const Which side : both_sides) {
      for (const Node& node : pair.traces[side].nodes) code_[side].insert(node.op ? code_of(node) : "");
      for (const int node : marks_.between[side]) nodes_[side].push_back(excerpt_.place_of(side, node));
    }
    look_at_rows();
    find_agreeing_ops();
  }

  Proposal propose() {
    Both<std::vector<int>> blamed{to_blame(Which::left), to_blame(Which::right)};
    std::optional<Remedy> remedy;
    Source call;
    for (const Which side : {Which::right, Which::left}) {
      std::optional<Repairs> repairs = find_repairs(excerpt_, suspects(side), suspects(opposite(side)), goal(side));
      if (!repairs) continue;
      prefer(repairs->nodes, [&](int node) { return is_own_code(node); });
      prefer(repairs->nodes, [&](int node) { return !has_twin(node); });
      // A factor does the same wherever it stands in a product.
      if (repairs->kind == Remedy::Kind::other_factor) repairs->nodes.resize(1);
      std::ranges::sort(blamed[side] = repairs->nodes);
      if (!is_narrow(blamed[side])) break;
      remedy = {repairs->kind, side, repairs->call ? "call" : called_name(excerpt_[blamed[side].front()])};
      call = repairs->call;
      break;
    }
    const bool is_measured = is_narrow(blamed.left) && is_narrow(blamed.right) && !marks_.some_rows_agree &&
                             !(blamed.left.empty() && blamed.right.empty());
    Finding finding = describe(blamed, remedy);
    if (call) finding.first_source = finding.sources[remedy->side] = call;
    finding.is_unlocated = !remedy && !is_measured;
    finding.mends_output = remedy && marks_.places.empty();
    return {{finding}, tried(remedy ? Evidence::replay : Evidence::measurement, Outcome::apart, Outcome::together)};
  }

 private:
  Which side_of(int node) const { return excerpt_.origin(node).side; }
  bool is_own_code(int node) const { return !code_[opposite(side_of(node))].contains(code_of(excerpt_[node])); }

  /// Whether the other side has the very same tensor.
  bool has_twin(int node) const {
    return rows_.contains(node) && std::ranges::any_of(rows_, [&](const auto& other) {
             return side_of(other.first) != side_of(node) &&
                    gap_between(other.second.whole, rows_.at(node).whole, true) <= within_;
           });
  }

  void look_at_rows() {
    std::vector<int> nodes;
    is_given_.resize(excerpt_.trace().nodes.size());
    for (int node = 0; node < excerpt_.trace().size(); ++node) {
      const Node& own = excerpt_[node];
      const bool is_data = !pair_.traces[side_of(node)][excerpt_.origin(node).node].op;
      is_given_[node] = is_data || (excerpt_.is_own(node) && only_moves(own) && is_given_[own.inputs.back().node]);
      if (!is_given_[node] && !has_several_values(own) && is_real(excerpt_.trace(), node) && own.shape.count() > 0)
        nodes.push_back(node);
    }
    std::optional<std::vector<Rows>> rows = excerpt_.rows(nodes);
    for (std::size_t place = 0; rows && place < nodes.size(); ++place) rows_[nodes[place]] = std::move((*rows)[place]);
  }

  /// Whether it has its inputs' elements, each equally often, as after joining, flipping or repeating them.
  bool rearranges(int node) const {
    double squares = 0;
    std::int64_t count = 0;
    for (const Value input : excerpt_[node].inputs) {
      if (!rows_.contains(input.node)) return false;
      squares += rows_.at(input.node).whole.squares;
      count += excerpt_[input.node].shape.count();
    }
    const Sketch& own = rows_.at(node).whole;
    return count > 0 && own.shape.count() % count == 0 &&
           std::abs(own.squares * static_cast<double>(count) / static_cast<double>(own.shape.count()) - squares) <=
               Tolerance::mended_gap(0) * squares;
  }

  /// Whether it makes floats of its own, or picks them from an op that has made several tensors.
  bool computes(int node) const {
    const Node& own = excerpt_[node];
    if (!rows_.contains(node) || !excerpt_.is_own(node) || own.op->name == select_op) return false;
    if (is_stop(own))
      return has_several_values(excerpt_[own.inputs[0].node]) && !only_moves(excerpt_[own.inputs[0].node]);
    return !only_moves(own) && !rearranges(node);
  }

  void find_agreeing_ops() {
    const Which large = opposite(marks_.small);
    const auto has_rows = [&](int node) { return computes(node) && !is_uniform(rows_.at(node).whole); };
    RowIndex theirs;
    for (const int node : nodes_[large] | std::views::filter(has_rows)) {
      for (const Rows::Row& row : rows_.at(node).rows) theirs.add(row, rows_.at(node).width(), {node, 0});
    }
    std::vector<Value> agreeing;
    RowIndex last_rows;
    const int end = excerpt_.place_of(marks_.small, marks_.ends[marks_.small]);
    for (const int node : nodes_[marks_.small] | std::views::filter(has_rows)) {
      const Rows& own = rows_.at(node);
      const auto is_theirs = [&](const Rows::Row& row) { return theirs.find(row, own.width(), within_).has_value(); };
      // An end that only has another token's rows does not agree.
      const bool is_end =
          marks_.is_stale && rows_.contains(end) && gap_between(own.whole, rows_.at(end).whole, false) <= within_;
      if (is_end || !std::ranges::all_of(own.rows, is_theirs)) continue;
      agreeing.push_back({node});
      last_rows.add(own.rows.back(), own.width(), {node, 0});
    }
    for (const int node : nodes_[large] | std::views::filter(has_rows)) {
      const Rows& own = rows_.at(node);
      const auto is_theirs = [&](const Rows::Row& row) {
        return last_rows.find(row, own.width(), within_).has_value();
      };
      if (std::ranges::any_of(own.rows, is_theirs)) agreeing.push_back({node});
    }
    is_vouched_ = ancestors_of(excerpt_.trace(), agreeing);
  }

  /// Rows can be right and yet in the wrong place, so nothing vouches for what moves them, or for indexes and masks.
  std::vector<int> suspects(Which side) const {
    std::vector<int> found;
    std::ranges::copy_if(nodes_[side], std::back_inserter(found), [&](int node) {
      const Node& own = excerpt_[node];
      const bool makes_floats = computes(node) || (has_several_values(own) && !only_moves(own));
      return own.op && !own.op->name.starts_with('@') && !(makes_floats && is_vouched_[node]);
    });
    return found;
  }

  /// The first ops in a row of one piece of code whose rows differ.
  std::vector<int> first_apart(Which side) const {
    std::vector<int> found;
    for (const int node : nodes_[side]) {
      if (!computes(node) || is_vouched_[node] || is_uniform(rows_.at(node).whole)) continue;
      if (!found.empty() && code_of(excerpt_[node]) != code_of(excerpt_[found[0]])) break;
      found.push_back(node);
    }
    return found;
  }

  /// Those, and all that only this side runs and that may be at fault. Where the rows part in code that both sides
  /// have, nothing after it is.
  std::vector<int> to_blame(Which side) const {
    const std::vector<int> first = first_apart(side);
    const std::vector<int> theirs = first_apart(opposite(side));
    const bool is_shared =
        !first.empty() && !theirs.empty() && code_of(excerpt_[first[0]]) == code_of(excerpt_[theirs[0]]);
    const std::vector<bool> matters =
        ancestors_of(excerpt_.trace(), {{is_shared ? first.back() : nodes_[side].back()}});
    std::vector<int> found;
    for (const int node : suspects(side)) {
      const Node& own = excerpt_[node];
      const bool selects =
          only_moves(own) && !is_given_[node] && own.shape.count() < excerpt_[own.inputs[0].node].shape.count();
      const bool is_first = !first.empty() && code_of(own) == code_of(excerpt_[first[0]]) && !is_vouched_[node];
      if (is_first || (is_own_code(node) && (selects || !is_vouched_[node]) && matters[node])) found.push_back(node);
    }
    std::ranges::stable_partition(found, [&](int node) { return !only_moves(excerpt_[node]); });
    return found;
  }

  bool is_narrow(const std::vector<int>& nodes) const {
    const auto line = [&](int node) { return innermost(site_of(excerpt_[node]).lines); };
    std::set<std::string> layers;
    for (const int node : nodes) {
      if (line(node) != line(nodes[0])) return false;
      if (in_built_in_layer(site_of(excerpt_[node]))) layers.insert(code_of(excerpt_[node]));
    }
    return layers.size() <= 1 || side_of(nodes[0]) == Which::left;
  }

  Goal goal(Which side) {
    const int end = excerpt_.place_of(side, marks_.ends[side]);
    if (marks_.places.empty()) return goal_of(excerpt_, end, pair_.wanted[side], pair_.within, true);
    const auto miss = [this, side, end](const Excerpt::Variation& variation) {
      const std::optional<std::vector<Rows>> found = excerpt_.rows({end}, variation);
      if (!found || found->front().whole.shape != excerpt_[end].shape) return Miss();
      const Rows& own = found->front();
      if (side == marks_.small) return miss_among(own.rows, marks_.rows[opposite(side)], own.width());
      std::vector<Rows::Row> open;
      for (const std::int64_t place : marks_.places) open.push_back(own.rows.at(place));
      return miss_among(marks_.rows[marks_.small], open, own.width());
    };
    return {miss, std::min(within_, std::max(miss({}).gap / 100, Tolerance::mended_gap(0)))};
  }

  Finding describe(const Both<std::vector<int>>& blamed, const std::optional<Remedy>& remedy) const {
    Focus focus{.is_stretch = true};
    for (const Which side : both_sides) {
      focus.user[side] = &pair_.traces[side][marks_.ends[side]];
      for (const int node : blamed[side]) focus.own[side].push_back(&excerpt_[node]);
    }
    Focus of_layers = focus;
    // The other side has nothing in the place of what a replay could leave out.
    if (remedy && remedy->kind == Remedy::Kind::left_out) of_layers.own[opposite(remedy->side)].clear();
    for (const auto story : {other_phase, other_layer_setting}) {
      if (const std::optional<Suspect> suspect = story(pair_.scripts, of_layers)) return suspect->finding;
    }
    Finding finding = other_ops(pair_.scripts, focus)->finding;
    finding.remedy = remedy;
    for (const Which side : both_sides) {
      for (const int node : blamed[side]) append(finding.stretch[side], {innermost(site_of(excerpt_[node]).lines)});
      if (blamed[side].empty()) continue;
      // A layer that both sides have is not at fault where it was made.
      if (!is_own_code(blamed[side][0])) finding.sources[side] = finding.stretch[side][0];
      // The first line of a longer stretch is no more likely than its others.
      if (remedy && !is_narrow(blamed[side])) finding.sources[side] = {};
    }
    finding.first_source = finding.sources[remedy ? remedy->side : blamed.right.empty() ? Which::left : Which::right];
    return finding;
  }

  const OutputPair& pair_;
  double within_;
  Landmarks marks_;
  Excerpt excerpt_;
  Both<std::set<std::string>> code_;
  // By the excerpt's numbers.
  Both<std::vector<int>> nodes_;
  std::map<int, Rows> rows_;
  /// Data, and views of it.
  std::vector<bool> is_given_;
  /// Whether it has, or has gone into, rows that the other side has too.
  std::vector<bool> is_vouched_;
};

}  // namespace

Proposal propose_parting(const OutputPair& pair) { return Parting(pair).propose(); }

}  // namespace lockstep::parity::script
