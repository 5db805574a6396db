#include "diagnosis/script/parting.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "diagnosis/script/landmark_goal.hpp"
#include "diagnosis/script/open_nodes.hpp"
#include "diagnosis/script/repair.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

/// What two sides have in common if they run the same code: a built-in layer, or a line's text.
std::string code_of(const Node& node) {
  const Site& site = site_of(node);
  if (!in_built_in_layer(site)) return std::string(site.text);
  return site.layer->type + site.layer->path.substr(std::min(site.layer->path.find('/'), site.layer->path.size()));
}

/// Keeps only such nodes, if there are any.
void prefer(std::vector<int>& nodes, const std::function<bool(int)>& is_likely) {
  if (std::ranges::any_of(nodes, is_likely)) std::erase_if(nodes, std::not_fn(is_likely));
}

class Parting {
 public:
  explicit Parting(const OutputPair& pair)
      : pair_(pair),

        marks_(find_landmarks(pair)),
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
      std::optional<Repairs> repairs =
          find_repairs(excerpt_, suspects(side), suspects(opposite(side)), goal_at(marks_, side, pair_, excerpt_));
      if (!repairs) continue;
      const auto is_shared = [&](int node) { return !is_own_code(node); };
      // The other side does well with that line as it is, so what only this side gives it is more likely at fault.
      if (repairs->kind == Remedy::Kind::exchanged && std::ranges::all_of(repairs->nodes, is_shared) &&
          !blamed[side].empty() && std::ranges::none_of(blamed[side], is_shared))
        break;
      prefer(repairs->nodes, [&](int node) { return is_own_code(node); });
      prefer(repairs->nodes, [&](int node) { return !has_twin(node); });
      // Floats that the small side takes from elsewhere are likely to be some of the large side's.
      const bool is_too_easy = side == marks_.small && repairs->kind == Remedy::Kind::other_part &&
                               is_real(excerpt_.trace(), repairs->nodes[0]);
      if ((is_too_easy || !is_narrow(repairs->nodes)) && !keep_those_that_mend_the_output(side, repairs->nodes) &&
          is_too_easy)
        continue;
      if (repairs->kind == Remedy::Kind::other_factor) repairs->nodes = {place_for_factor(repairs->nodes)};
      std::ranges::sort(blamed[side] = repairs->nodes);
      if (!is_narrow(blamed[side])) break;
      remedy = {repairs->kind, side, repairs->call ? "call" : called_name(excerpt_[blamed[side].front()])};
      call = repairs->call;
      break;
    }
    for (const Which side : both_sides) {
      for (const int node : blamed[side])
        detail::log_debug(detail::text("the rows may part in ", excerpt_[node].op->name, " at ", line(node)));
    }
    const bool is_measured = is_narrow(blamed.left) && is_narrow(blamed.right) && !marks_.may_be_padding &&
                             !(blamed.left.empty() && blamed.right.empty());
    Finding finding = describe(blamed, remedy);
    if (call) finding.first_source = finding.sources[remedy->side] = call;
    const bool is_one_layer = finding.as<OtherPhase>() != nullptr && parts_in_shared_code() && !marks_.may_be_padding;
    finding.is_unlocated = !remedy && !is_measured && !is_one_layer;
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
                    gap_between(other.second.whole, rows_.at(node).whole, true) <= marks_.within;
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
    const auto place_of = [&](int node) {
      return std::tuple(site_of(excerpt_[node]).lines, site_of(excerpt_[node]).layer, excerpt_[node].op->name);
    };
    std::set<decltype(place_of(0))> differing;
    const int end = excerpt_.place_of(marks_.small, marks_.ends[marks_.small]);
    for (const int node : nodes_[marks_.small] | std::views::filter(has_rows)) {
      const Rows& own = rows_.at(node);
      const auto is_theirs = [&](const Rows::Row& row) {
        return theirs.find(row, own.width(), marks_.within).has_value();
      };
      // An end that only has another token's rows does not agree.
      const bool is_end =
          marks_.is_stale && rows_.contains(end) && gap_between(own.whole, rows_.at(end).whole, false) <= marks_.within;
      if (is_end || !std::ranges::all_of(own.rows, is_theirs)) {
        differing.insert(place_of(node));
      } else {
        agreeing.push_back({node});
      }
    }
    // One op of the large side does the work of all the calls, and the longest example may have no padding to spoil it.
    for (const Value value : agreeing) {
      const Rows& own = rows_.at(value.node);
      if (!differing.contains(place_of(value.node)) && !last_rows.find(own.rows.back(), own.width(), marks_.within))
        last_rows.add(own.rows.back(), own.width(), {value.node, 0});
    }
    RowIndex unmade = last_rows;
    for (const int node : nodes_[large] | std::views::filter(has_rows)) {
      const Rows& own = rows_.at(node);
      const auto is_theirs = [&](const Rows::Row& row) {
        return last_rows.find(row, own.width(), marks_.within).has_value();
      };
      const auto is_new = [&](const Rows::Row& row) {
        return unmade.take(row, own.width(), marks_.within).has_value();
      };
      if (std::ranges::none_of(own.rows, is_theirs)) continue;
      agreeing.push_back({node});
      if (std::ranges::count_if(own.rows, is_new) == 0) passing_on_.insert(node);
    }
    std::vector<Value> whole;
    for (const Which side : both_sides) add_those_with_other_layouts(side, whole);
    is_cleared_ = ancestors_of(excerpt_.trace(), whole);
    std::ranges::copy(whole, std::back_inserter(agreeing));
    is_vouched_ = ancestors_of(excerpt_.trace(), agreeing);
    for (const auto& [node, rows] : rows_) {
      if (is_vouched_[node] && computes(node) && is_own_code(node))
        agreeing_calls_.insert(site_of(excerpt_[node]).lines);
    }
  }

  /// Where both sides take the same batch, a tensor's sums show it in any layout, and inside a fused op too.
  void add_those_with_other_layouts(Which side, std::vector<Value>& agreeing) const {
    const Which other = opposite(side);
    const Shadow::Request request{.sketched = {{marks_.ends[other]}}, .summaries = true};
    std::vector<Sketch> theirs;
    for (const auto& [count, summary] : pair_.shadow(other).run(pair_.traces[other], request).inner)
      theirs.push_back({{count}, summary.sum, summary.squares});
    for (const int node : nodes_[other]) {
      if (computes(node)) theirs.push_back(rows_.at(node).whole);
    }
    for (const int node : nodes_[side]) {
      const auto is_same = [&](const Sketch& each) {
        return gap_between(rows_.at(node).whole, each, false) <= Tolerance::mended_gap(0);
      };
      // Any two normalized tensors have the same sums, and those are about zero.
      const auto says_much = [](const Sketch& own) {
        return !is_uniform(own) && own.sum * own.sum > Tolerance::same_row * own.squares;
      };
      if (computes(node) && says_much(rows_.at(node).whole) && std::ranges::any_of(theirs, is_same))
        agreeing.push_back({node});
    }
  }

  /// Rows can be right and yet in the wrong place, so nothing vouches for what moves them, or for indexes and masks.
  std::vector<int> suspects(Which side) const {
    std::vector<int> found;
    std::ranges::copy_if(nodes_[side], std::back_inserter(found), [&](int node) {
      const Node& own = excerpt_[node];
      const bool makes_floats = computes(node) || (has_several_values(own) && !only_moves(own));
      return own.op && !own.op->name.starts_with('@') &&
             (!makes_floats || !is_vouched_[node] || passing_on_.contains(node));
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

  bool parts_in_shared_code() const {
    const Both<std::vector<int>> first{first_apart(Which::left), first_apart(Which::right)};
    return !first.left.empty() && !first.right.empty() &&
           code_of(excerpt_[first.left[0]]) == code_of(excerpt_[first.right[0]]);
  }

  /// Whether it joins rows as they are, after an op whose rows differ already.
  bool only_collects(int node, int first) const {
    const std::vector<Value>& inputs = excerpt_[node].inputs;
    return inputs.size() > 1 && std::ranges::max(inputs).node >= first && rows_.contains(node) && rearranges(node) &&
           rows_.at(node).width() == rows_.at(inputs[0].node).width();
  }

  /// Those, and all that only this side runs and that may be at fault. Where the rows part in code that both sides
  /// have, nothing after it is.
  std::vector<int> to_blame(Which side) const {
    const std::vector<int> first = first_apart(side);
    const bool is_shared = parts_in_shared_code();
    const std::vector<bool> matters =
        ancestors_of(excerpt_.trace(), {{is_shared ? first.back() : nodes_[side].back()}});
    std::vector<int> found;
    for (const int node : suspects(side)) {
      const Node& own = excerpt_[node];
      const bool selects =
          only_moves(own) && !is_given_[node] && own.shape.count() < excerpt_[own.inputs[0].node].shape.count();
      if (!first.empty() && only_collects(node, first[0])) continue;
      const bool is_first = !first.empty() && code_of(own) == code_of(excerpt_[first[0]]) && !is_vouched_[node];
      if (is_first || (is_own_code(node) && ((selects && !is_cleared_[node]) || !is_vouched_[node]) && matters[node]))
        found.push_back(node);
    }
    // The same code gives other rows only if it is given something else.
    if (is_shared) prefer(found, [&](int node) { return is_own_code(node); });
    std::ranges::stable_partition(found, [&](int node) { return computes(node); });
    return found;
  }

  /// Its own, or its caller's if the function has given the right rows when it was called from elsewhere.
  Source line(int node) const {
    const Lines& own = site_of(excerpt_[node]).lines;
    if (own.empty() || agreeing_calls_.contains(own) || is_vouched_[node]) return innermost(own);
    std::ptrdiff_t common = 0;
    for (const Lines& other : agreeing_calls_)
      common = std::max(common, std::ranges::mismatch(own, other).in1 - own.begin());
    return own[std::min<std::size_t>(common, own.size() - 1)];
  }

  bool is_narrow(const std::vector<int>& nodes) const {
    std::set<std::string> layers;
    for (const int node : nodes) {
      if (line(node) != line(nodes[0])) return false;
      if (in_built_in_layer(site_of(excerpt_[node]))) layers.insert(code_of(excerpt_[node]));
    }
    return layers.size() <= 1 || side_of(nodes[0]) == Which::left;
  }

  /// A factor does the same wherever it stands in a product. People write it at a sum, or else where the product
  /// begins.
  int place_for_factor(const std::vector<int>& nodes) const {
    const auto is_unary = [&](int node) { return excerpt_[node].inputs.size() == 1; };
    const auto operand = [&](int node) { return excerpt_[node].inputs[0].node; };
    const auto sum = std::ranges::find_if(nodes, [&](int node) {
      return is_unary(node) && excerpt_[node].shape.count() < excerpt_[operand(node)].shape.count();
    });
    if (sum != nodes.end()) return *sum;
    const int first = std::ranges::min(nodes);
    int maker = operand(first);
    while (excerpt_.is_own(maker) && only_moves(excerpt_[maker])) maker = operand(maker);
    const bool is_product = computes(maker) && excerpt_[maker].inputs.size() == 2 && is_own_code(maker) &&
                            !in_built_in_layer(site_of(excerpt_[maker]));
    return is_unary(first) && is_product ? maker : first;
  }

  /// A change may give the small side other rows of the large one, which only the output shows. False if none mends
  /// that.
  bool keep_those_that_mend_the_output(Which side, std::vector<int>& nodes) const {
    if (marks_.places.empty()) return true;
    const Trace& trace = pair_.traces[side];
    const auto is_same_place = [](const Node& one, const Node& other) {
      return one.op && one.op->name == other.op->name &&
             innermost(site_of(one).lines) == innermost(site_of(other).lines);
    };
    Both<std::vector<int>> all;
    all[side].resize(output_of(trace).node + 1);
    std::iota(all[side].begin(), all[side].end(), 0);
    Excerpt whole(pair_.shadow(side), {&pair_.traces.left, &pair_.traces.right}, all);
    std::vector<int> ops;
    std::ranges::copy_if(all[side], std::back_inserter(ops), [&](int node) {
      return std::ranges::any_of(nodes, [&](int own) { return is_same_place(trace[node], excerpt_[own]); });
    });
    const auto repairs =
        find_repairs(whole, ops, {}, goal_of(whole, all[side].back(), pair_.wanted[side], pair_.within, true));
    prefer(nodes, [&](int own) {
      return repairs &&
             std::ranges::any_of(repairs->nodes, [&](int node) { return is_same_place(whole[node], excerpt_[own]); });
    });
    return repairs.has_value();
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
      for (const int node : blamed[side]) append(finding.stretch[side], {line(node)});
      if (blamed[side].empty()) continue;
      // A layer that both sides have is not at fault where it was made.
      if (!is_own_code(blamed[side][0]) || !in_built_in_layer(site_of(excerpt_[blamed[side][0]])))
        finding.sources[side] = finding.stretch[side][0];
      // The first line of a longer stretch is no more likely than its others.
      if (remedy && !is_narrow(blamed[side])) finding.sources[side] = {};
    }
    finding.first_source = finding.sources[remedy ? remedy->side : blamed.right.empty() ? Which::left : Which::right];
    return finding;
  }

  const OutputPair& pair_;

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
  /// Whether that is so of a whole tensor, in which no row can have been picked wrongly.
  std::vector<bool> is_cleared_;
  /// Ops of the large side that pass agreeing rows on. They may still spoil the padding beside them.
  std::set<int> passing_on_;
  /// The lines of the ops that are vouched for, in code that only one side has.
  std::set<Lines> agreeing_calls_;
};

}  // namespace

Proposal propose_parting(const OutputPair& pair) { return Parting(pair).propose(); }

}  // namespace lockstep::parity::script
