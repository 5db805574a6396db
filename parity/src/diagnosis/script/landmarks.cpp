#include "diagnosis/script/landmarks.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "diagnosis/script/open_nodes.hpp"
#include "pairing/rows.hpp"

namespace lockstep::parity::script {
namespace {

/// Smaller tensors are constants, such as the means of three colours.
constexpr std::int64_t least_weights = 8;

/// What a weight is applied to. Weights are known by their count and their sum of squares, in any layout.
struct Use {
  std::pair<std::int64_t, float> weight;
  int operand = none;
  Rows rows;

  /// The name of an op with several matrices. It may do more to its operand, such as a norm, before it uses this one.
  std::string_view fused;

  auto kind() const { return std::tuple(weight, rows.width(), fused); }
};

int before_moves(const Trace& trace, int node) {
  while (!trace[node].inputs.empty() && (only_moves(trace[node]) || !trace[node].op))
    node = trace[node].inputs.back().node;
  return node;
}

std::vector<Use> uses_of_weights(const Trace& trace, const Shadow& shadow) {
  Shadow::Request request;
  std::map<int, std::size_t> places;
  std::vector<int> weights;
  std::vector<std::string_view> fused;
  for (const Node& node : trace.nodes) {
    int weight = none;
    int operand = none;
    for (const Value input : node.op && !only_moves(node) ? node.inputs : std::vector<Value>()) {
      if (!is_float(trace, {input.node})) continue;
      const int root = before_moves(trace, input.node);
      if (trace[root].op) {
        operand = operand == none ? input.node : operand;
      } else if (weight == none || trace[root].shape.count() > trace[weight].shape.count()) {
        weight = root;
      }
    }
    if (weight == none || operand == none || trace[weight].shape.count() < least_weights) continue;
    const auto counts =
        node.inputs | std::views::transform([&](Value input) { return trace[input.node].shape.count(); });
    const bool only_joins = std::accumulate(counts.begin(), counts.end(), std::int64_t{0}) == node.shape.count();
    if (only_joins) continue;
    // Such an op works on the weight itself, as when a norm is folded into it.
    if (node.shape == trace[weight].shape && trace[operand].shape.count() <= node.shape.count() &&
        site_of(node).layer == nullptr)
      continue;
    if (places.emplace(weight, places.size()).second) request.sketched.push_back({weight});
    request.rows.push_back({operand});
    weights.push_back(weight);
    const auto is_matrix = [&](Value input) {
      return trace[input.node].shape.rank() == 2 && !trace[before_moves(trace, input.node)].op;
    };
    fused.push_back(std::ranges::count_if(node.inputs, is_matrix) > 2 ? node.op->name : "");
  }
  Shadow::Reply reply = shadow.run(trace, request);
  std::vector<Use> uses;
  for (std::size_t place = 0; place < weights.size(); ++place) {
    const Sketch& weight = reply.sketches.at(places.at(weights[place]));
    if (!is_uniform(weight))
      uses.push_back({{weight.shape.count(), static_cast<float>(weight.squares)},
                      request.rows[place].node,
                      std::move(reply.rows.at(place)),
                      fused[place]});
  }
  return uses;
}

/// Looks for the rows of one side's uses among the other's, up to the first use that has a row of its own.
class Containment {
 public:
  Containment(const Both<std::vector<Use>>& uses, Which small, double within) : small_(small), within_(within) {
    for (const Use& use : uses[opposite(small)]) holders_[use.kind()].emplace_back(use);
    std::map<decltype(Use().kind()), const Use*> latest;
    // By use: whether all its rows are found, and whether some are.
    std::map<const Use*, std::pair<bool, bool>> outcomes;
    for (const Use& use : uses[small]) {
      if (!holders_.contains(use.kind())) continue;
      // A longer call that begins as the one before has computed its rows again.
      const Use* before = std::exchange(latest[use.kind()], &use);
      if (before != nullptr && !before->rows.rows.empty() && use.rows.rows.size() > before->rows.rows.size() &&
          gap_between(use.rows.rows[0], before->rows.rows[0], use.rows.width()) <= within) {
        recomputes_ = true;
        for (Holder& holder : holders_.at(use.kind())) holder = Holder(*holder.use);
      }
      std::vector<Claim> claims;
      const auto is_found = [&](const Rows::Row& row) { return claim(use, row, claims); };
      const bool agrees = std::ranges::count_if(use.rows.rows, is_found) == std::ssize(use.rows.rows);
      // Rows of zeros, as after a ReLU, are found anywhere.
      const auto tells = [](const Claim& each) { return each.first->use->rows.rows[each.second][1] > 0; };
      outcomes[&use] = {agrees, std::ranges::any_of(claims, tells)};
      if (!agrees) continue;
      for (const auto& [holder, row] : claims) holder->claimed.insert(row);
      if (outcomes[&use].second) agreed_.emplace(use.operand, claims.back().first->use->operand);
    }
    // If the last agrees, what differs before it has no effect, as in padding that both sides have.
    const bool ends_well = !outcomes.empty() && outcomes.rbegin()->second.first;
    for (const auto& [use, outcome] : outcomes) {
      if (outcome.first) {
        weights_.insert(use->weight);
      } else if (!ends_well) {
        std::tie(end_, some_rows_agree_) = std::pair(use, outcome.second);
        break;
      }
    }
  }

  bool recomputes() const { return recomputes_; }
  std::size_t agreed_weights() const { return weights_.size(); }

  Landmarks landmarks(const Both<Trace>& traces) const {
    const Which large = opposite(small_);
    Landmarks found{
        .small = small_, .within = within_, .ends = {output_of(traces.left).node, output_of(traces.right).node}};
    if (end_ != nullptr) found.ends[small_] = end_->operand;
    const std::vector<bool> leads = ancestors_of(traces[small_], {{found.ends[small_]}});
    Both<std::vector<Value>> agreed;
    for (const auto& [own, holder] : agreed_) {
      if (!leads[own]) continue;
      agreed[small_].push_back({own});
      agreed[large].push_back({holder});
    }
    const Both<std::vector<bool>> is_before{ancestors_of(traces.left, agreed.left),
                                            ancestors_of(traces.right, agreed.right)};
    if (end_ != nullptr) {
      const std::vector<Holder>& holders = holders_.at(end_->kind());
      const Holder& holder = *std::find_if(holders.begin(), holders.end() - 1, [&](const Holder& each) {
        return !is_before[large][each.use->operand] && each.claimed.size() < each.use->rows.rows.size();
      });
      found.ends[large] = holder.use->operand;
      found.rows[small_] = end_->rows.rows;
      const Shape& output = shape_of(traces[small_], output_of(traces[small_]));
      const bool all_are_output =
          output.rank() > 1 && output.count() == std::ssize(end_->rows.rows) * output[output.rank() - 1];
      found.may_be_padding = some_rows_agree_ && !all_are_output;
      for (std::int64_t row = 0; row < std::ssize(holder.use->rows.rows); ++row) {
        if (holder.claimed.contains(row)) {
          found.is_stale = found.is_stale || gap_between(end_->rows.rows.back(), holder.use->rows.rows[row],
                                                         end_->rows.width()) <= within_;
          continue;
        }
        found.rows[large].push_back(holder.use->rows.rows[row]);
        found.places.push_back(row);
      }
    }
    for (const Which side : both_sides)
      found.between[side] = nodes_between(traces[side], is_before[side], found.ends[side]);
    return found;
  }

 private:
  struct Holder {
    explicit Holder(const Use& own) : use(&own) {
      for (std::int64_t row = 0; row < std::ssize(own.rows.rows); ++row)
        index.add(own.rows.rows[row], own.rows.width(), {0, row});
    }

    const Use* use;
    RowIndex index;
    std::set<std::int64_t> claimed;
  };
  using Claim = std::pair<Holder*, std::int64_t>;

  /// A row stands for one row only, or a token that is given its predecessor's values would agree. It does so in each
  /// longer call too, since that has computed the prefix again.
  bool claim(const Use& use, const Rows::Row& row, std::vector<Claim>& claims) {
    std::size_t shortest = 0;
    for (Holder& holder : holders_.at(use.kind())) {
      const auto place =
          holder.use->rows.rows.size() > shortest ? holder.index.take(row, use.rows.width(), within_) : std::nullopt;
      if (!place) continue;
      // The first holder stays last, as the one that vouches.
      claims.emplace(shortest == 0 ? claims.end() : claims.end() - 1, &holder, place->row);
      shortest = shortest == 0 ? holder.use->rows.rows.size() : shortest;
    }
    return shortest > 0;
  }

  static std::vector<int> nodes_between(const Trace& trace, const std::vector<bool>& is_before, int end) {
    std::vector<bool> reached(trace.nodes.size());
    reached[end] = true;
    std::vector<int> nodes;
    for (int node = end; node >= 0; --node) {
      if (!reached[node]) continue;
      nodes.push_back(node);
      for (const Value input : trace[node].inputs)
        reached[input.node] = reached[input.node] || !is_before[input.node] || has_several_values(trace[input.node]);
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  Which small_;
  double within_;
  std::map<decltype(Use().kind()), std::vector<Holder>> holders_;
  /// The operands that agree, each with the other side's.
  std::map<int, int> agreed_;
  std::set<decltype(Use::weight)> weights_;
  const Use* end_ = nullptr;
  bool some_rows_agree_ = false;
  bool recomputes_ = false;
};

}  // namespace

Landmarks find_landmarks(const OutputPair& pair) {
  const double within = std::max(pair.within, std::min(pair.gap / 100, Tolerance::same_row));
  const Both<std::vector<Use>> uses{uses_of_weights(pair.traces.left, pair.shadow(Which::left)),
                                    uses_of_weights(pair.traces.right, pair.shadow(Which::right))};
  const Both<Containment> tried{{uses, Which::left, within}, {uses, Which::right, within}};
  const auto fit = [&](Which side) {
    std::int64_t elements = 0;
    for (const Node& node : pair.traces[side].nodes) {
      if (node.op && !only_moves(node)) elements = std::max(elements, node.shape.count());
    }
    return std::tuple(tried[side].agreed_weights(), !tried[side].recomputes(), -elements);
  };
  return tried[std::ranges::max(both_sides, {}, fit)].landmarks(pair.traces);
}

}  // namespace lockstep::parity::script
