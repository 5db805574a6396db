#include "diagnosis/script/region.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "diagnosis/script/open_nodes.hpp"
#include "pairing/rows.hpp"

namespace lockstep::parity::script {

std::string shared_name(const Node& node) {
  const Site& site = site_of(node);
  if (!in_built_in_layer(site)) return std::string(site.text);
  return site.layer->type + site.layer->path.substr(std::min(site.layer->path.find('/'), site.layer->path.size()));
}

void prefer(std::vector<int>& nodes, const std::function<bool(int)>& is_likely) {
  if (std::ranges::any_of(nodes, is_likely)) std::erase_if(nodes, std::not_fn(is_likely));
}

Region::Region(const OutputPair& pair)
    : pair_(pair),
      marks_(find_landmarks(pair)),
      excerpt_(pair.shadow(Which::right), {&pair.traces.left, &pair.traces.right}, marks_.between) {
  for (const Which side : both_sides) {
    for (const Node& node : pair.traces[side].nodes) code_[side].insert(node.op ? shared_name(node) : "");
    for (const int node : marks_.between[side]) nodes_[side].push_back(excerpt_.place_of(side, node));
  }
  look_at_rows();
  find_agreeing_ops();
}

Which Region::side_of(int node) const { return excerpt_.origin(node).side; }
bool Region::is_own_code(int node) const {
  return !code_[opposite(side_of(node))].contains(shared_name(excerpt_[node]));
}

bool Region::has_twin(int node) const {
  return rows_.contains(node) && std::ranges::any_of(rows_, [&](const auto& other) {
           return side_of(other.first) != side_of(node) &&
                  gap_between(other.second.whole, rows_.at(node).whole, true) <= marks_.within;
         });
}

void Region::look_at_rows() {
  std::vector<int> nodes;
  is_given_.resize(excerpt_.trace().nodes.size());
  for (int node = 0; node < excerpt_.trace().size(); ++node) {
    const Node& own = excerpt_[node];
    const bool is_data = !pair_.traces[side_of(node)][excerpt_.origin(node).node].op;
    is_given_[node] = is_data || (excerpt_.is_own(node) && only_moves(own) && is_given_[own.inputs.back().node]);
    if (!is_given_[node] && !has_several_values(own) && is_float(excerpt_.trace(), {node}) && own.shape.count() > 0)
      nodes.push_back(node);
  }
  std::optional<std::vector<Rows>> rows = excerpt_.rows(nodes);
  for (std::size_t place = 0; rows && place < nodes.size(); ++place) rows_[nodes[place]] = std::move((*rows)[place]);
}

bool Region::rearranges(int node) const {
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

bool Region::computes(int node) const {
  const Node& own = excerpt_[node];
  if (!rows_.contains(node) || !excerpt_.is_own(node) || own.op->name == select_op) return false;
  if (is_stop(own))
    return has_several_values(excerpt_[own.inputs[0].node]) && !only_moves(excerpt_[own.inputs[0].node]);
  return !only_moves(own) && !rearranges(node);
}

void Region::find_agreeing_ops() {
  const Which large = opposite(marks_.small);
  const auto tells = [&](int node) { return computes(node) && !is_uniform(rows_.at(node).whole); };
  RowIndex theirs;
  for (const int node : nodes_[large] | std::views::filter(tells)) {
    for (const Rows::Row& row : rows_.at(node).rows) theirs.add(row, rows_.at(node).width(), {node, 0});
  }
  std::vector<Value> agreeing;
  RowIndex last_rows;
  const auto place_of = [&](int node) {
    return std::tuple(site_of(excerpt_[node]).lines, site_of(excerpt_[node]).layer, excerpt_[node].op->name);
  };
  std::set<decltype(place_of(0))> differing;
  const int end = excerpt_.place_of(marks_.small, marks_.ends[marks_.small]);
  for (const int node : nodes_[marks_.small] | std::views::filter(tells)) {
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
  for (const int node : nodes_[large] | std::views::filter(tells)) {
    const Rows& own = rows_.at(node);
    const auto is_theirs = [&](const Rows::Row& row) {
      return last_rows.find(row, own.width(), marks_.within).has_value();
    };
    const auto is_new = [&](const Rows::Row& row) { return unmade.take(row, own.width(), marks_.within).has_value(); };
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
    if (is_vouched_[node] && computes(node) && is_own_code(node)) agreeing_calls_.insert(site_of(excerpt_[node]).lines);
  }
}

void Region::add_those_with_other_layouts(Which side, std::vector<Value>& agreeing) const {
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

std::vector<int> Region::suspects(Which side) const {
  std::vector<int> found;
  std::ranges::copy_if(nodes_[side], std::back_inserter(found), [&](int node) {
    const Node& own = excerpt_[node];
    const bool makes_floats = computes(node) || (has_several_values(own) && !only_moves(own));
    return own.op && !own.op->name.starts_with('@') &&
           (!makes_floats || !is_vouched_[node] || passing_on_.contains(node));
  });
  return found;
}

std::vector<int> Region::first_apart(Which side) const {
  std::vector<int> found;
  for (const int node : nodes_[side]) {
    if (!computes(node) || is_vouched_[node] || is_uniform(rows_.at(node).whole)) continue;
    if (!found.empty() && shared_name(excerpt_[node]) != shared_name(excerpt_[found[0]])) break;
    found.push_back(node);
  }
  return found;
}

bool Region::parts_in_shared_code() const {
  const Both<std::vector<int>> first{first_apart(Which::left), first_apart(Which::right)};
  return !first.left.empty() && !first.right.empty() &&
         shared_name(excerpt_[first.left[0]]) == shared_name(excerpt_[first.right[0]]);
}

bool Region::only_collects(int node, int first) const {
  const std::vector<Value>& inputs = excerpt_[node].inputs;
  return inputs.size() > 1 && std::ranges::max(inputs).node >= first && rows_.contains(node) && rearranges(node) &&
         rows_.at(node).width() == rows_.at(inputs[0].node).width();
}

Source Region::line(int node) const {
  const Lines& own = site_of(excerpt_[node]).lines;
  if (own.empty() || agreeing_calls_.contains(own) || is_vouched_[node]) return innermost(own);
  std::ptrdiff_t common = 0;
  for (const Lines& other : agreeing_calls_)
    common = std::max(common, std::ranges::mismatch(own, other).in1 - own.begin());
  return own[std::min<std::size_t>(common, own.size() - 1)];
}

std::vector<int> Region::to_blame(Which side) const {
  const std::vector<int> first = first_apart(side);
  const bool is_shared = parts_in_shared_code();
  const std::vector<bool> matters = ancestors_of(excerpt_.trace(), {{is_shared ? first.back() : nodes_[side].back()}});
  std::vector<int> found;
  for (const int node : suspects(side)) {
    const Node& own = excerpt_[node];
    const bool selects =
        only_moves(own) && !is_given_[node] && own.shape.count() < excerpt_[own.inputs[0].node].shape.count();
    if (!first.empty() && only_collects(node, first[0])) continue;
    const bool is_first = !first.empty() && shared_name(own) == shared_name(excerpt_[first[0]]) && !is_vouched_[node];
    if (is_first || (is_own_code(node) && ((selects && !is_cleared_[node]) || !is_vouched_[node]) && matters[node]))
      found.push_back(node);
  }
  // The same code gives other rows only if it is given something else.
  if (is_shared) prefer(found, [&](int node) { return is_own_code(node); });
  std::ranges::stable_partition(found, [&](int node) { return computes(node); });
  return found;
}

}  // namespace lockstep::parity::script
