#include "diagnosis/script/rank_trials.hpp"

#include <algorithm>

#include "compare/replicas.hpp"
#include "compare/tolerance.hpp"
#include "diagnosis/script/open_nodes.hpp"

namespace lockstep::parity::script {
namespace {

std::optional<Value> value_in(Group group, const StateTensor& tensor) {
  return group == Group::grad ? tensor.gradient : tensor.after;
}

/// The losses of parts may each be a share of the whole, or an estimate of it, or a copy.
double gap_of_losses(double total, double wanted, std::int64_t count) {
  double gap = INFINITY;
  for (std::int64_t divisor = 1; divisor <= count; ++divisor) {
    for (const double factor : {static_cast<double>(divisor), 1 / static_cast<double>(divisor)})
      gap = count % divisor == 0 ? std::min(gap, std::abs(factor * total / wanted - 1)) : gap;
  }
  return gap;
}

}  // namespace

RankTrials::RankTrials(const Scripts& scripts, Which side, std::optional<Group> group)
    : script_(*scripts.sides[side]), side_(side) {
  const Step& step = script_.step();
  const Script& other = *scripts.sides[opposite(side)];
  // The values of each target, and then all others that must be found again.
  std::vector<std::vector<Value>> values;
  const auto aim = [&](const Key& key, std::vector<Value> own, Tensor wanted) {
    targets_.push_back({key, {}, std::move(wanted)});
    values.push_back(std::move(own));
  };
  if (group == Group::loss) {
    double total = 0;
    for (const Loss& loss : other.step().losses) total += other.sketch(loss.value).sum;
    aim({Group::loss, "loss", static_cast<int>(step.losses.size() * other.step().losses.size())}, {},
        scalar(total, DType::f64));
    for (const Loss& loss : step.losses) values.back().push_back(loss.value);
  }
  std::map<const StateTensor*, const Result*> results;
  for (const Result& result : scripts.results) {
    if (result.key.group != group || group == Group::loss) continue;
    std::vector<Sketch> sketches;
    for (const Value value : result.values[opposite(side)]) sketches.push_back(other.sketch(value));
    aim(result.key, result.values[side], result_of(result.key, sketches));
    results[result.tensors[side]] = &result;
  }
  for (const Replica* replica : drifting_replicas(script_)) {
    const StateTensor& first = step.state[replica->original];
    if (!group) aim({Group::param, first.name}, {first.after, replica->tensor.after}, {});
    const std::optional<Value> own = group ? value_in(*group, replica->tensor) : std::nullopt;
    if (own && results.contains(&first))
      aim(results[&first]->key, {*own}, other.sketch(results[&first]->values[opposite(side)][0]).values);
  }
  values.emplace_back();
  for (const Loss& loss : group == Group::loss ? std::vector<Loss>() : step.losses) {
    for (const Gradient& gradient : loss.gradients) {
      if (gradient.is_leaf && gradient.value) values.back().push_back(*gradient.value);
    }
  }
  for (const StateTensor& shard : step.shards) {
    if (shard.gradient && group != Group::loss) values.back().push_back(*shard.gradient);
  }

  std::vector<Result> all(values.size());
  for (std::size_t place = 0; place < values.size(); ++place) all[place].values[side] = values[place];
  trace_ = for_alignment(script_, all, side);
  auto result = std::ranges::find(trace_.nodes, Node::Kind::result, &Node::kind);
  Shadow::Request request;
  for (std::size_t place = 0; place < values.size() && !values[place].empty(); ++place, ++result) {
    for (std::size_t slot = 0; slot < values[place].size(); ++slot) {
      nodes_[values[place][slot]] = result->inputs[slot].node;
      if (place == targets_.size()) continue;
      targets_[place].nodes.push_back(result->inputs[slot].node);
      request.sketched.push_back(result->inputs[slot]);
    }
  }
  std::erase_if(trace_.nodes, [](const Node& node) { return node.kind == Node::Kind::result; });
  const Shadow::Reply reply = script_.shadow().run(trace_, request);
  for (std::size_t place = 0; place < request.sketched.size(); ++place)
    unchanged_.emplace(request.sketched[place].node, reply.sketches[place]);
  const double gap = miss_of(unchanged_).gap;
  within_ = std::isfinite(gap) && gap > Tolerance::mended_gap(gap) / Tolerance::mended_share / 2
                ? Tolerance::mended_gap(gap)
                : 0;
}

int RankTrials::gradient_of(const StateTensor& shard, bool at_update) const {
  std::optional<Value> value = at_update ? shard.gradient : std::nullopt;
  int count = 0;
  for (const Loss& loss : script_.step().losses) {
    for (const Gradient& gradient : loss.gradients) {
      if (at_update || loss.rank != shard.rank || gradient.parameter != shard.local_name) continue;
      value = ++count == 1 ? gradient.value : std::nullopt;
    }
  }
  return value && nodes_.contains(*value) ? nodes_.at(*value) : none;
}

const std::vector<Summary>& RankTrials::summaries() {
  if (!summaries_.empty()) return summaries_;
  Shadow::Request request{.summaries = true};
  for (const auto& [node, sketch] : unchanged_) request.sketched.push_back({node});
  return summaries_ = script_.shadow().run(trace_, request).summaries;
}

void RankTrials::confine_to(const std::vector<int>& nodes) {
  std::vector<Value> ends;
  ends.reserve(unchanged_.size());
  for (const auto& [node, sketch] : unchanged_) ends.push_back({node});
  const std::vector<bool> needed = ancestors_of(trace_, ends);
  std::vector<bool> reached(trace_.nodes.size());
  for (const int node : nodes) {
    reached[node] = true;
    // One of an op's several values cannot be had without that op.
    if (is_stop(trace_[node])) reached[trace_[node].inputs[0].node] = true;
  }
  Both<std::vector<int>> own;
  for (int node = 0; node < trace_.size(); ++node) {
    reached[node] = reached[node] || (needed[node] && takes_marked(trace_[node], reached));
    if (reached[node]) own[side_].push_back(node);
  }
  excerpt_.emplace(script_.shadow(), Both<const Trace*>{&trace_, &trace_}, own);
}

Miss RankTrials::miss(const Excerpt::Variation& variation) {
  std::vector<int> nodes;
  std::vector<int> places;
  for (const auto& [node, sketch] : unchanged_) {
    if (place_of(node) == none || !excerpt_->is_own(place_of(node))) continue;
    nodes.push_back(node);
    places.push_back(place_of(node));
  }
  const std::optional<std::vector<Sketch>> found = excerpt_->sketch(places, variation);
  if (!found) return {};
  std::map<int, Sketch> sketches = unchanged_;
  for (std::size_t place = 0; place < nodes.size(); ++place) sketches.at(nodes[place]) = (*found)[place];
  return miss_of(sketches);
}

Miss RankTrials::miss_of(const std::map<int, Sketch>& sketches) const {
  std::vector<Both<Tensor>> pairs;
  double largest = 0;
  for (const auto& [key, nodes, wanted] : targets_) {
    std::vector<Sketch> own;
    double total = 0;
    for (const int node : nodes) total += own.emplace_back(sketches.at(node)).sum;
    if (key.group == Group::loss) return {gap_of_losses(total, wanted.item(), key.occurrence)};
    pairs.push_back({wanted.defined() ? wanted : own.at(1).values, result_of(key, own)});
    largest = std::max(largest, root_mean_square(pairs.back().left));
  }
  Miss miss{0};
  for (const auto& [wanted, found] : pairs) {
    if (wanted.shape() != found.shape()) return {};
    const double size = std::max(root_mean_square(wanted), Tolerance::mended_share * largest);
    const double gap = distance(wanted, found).rms / size;
    if (std::isnan(gap)) return {};
    miss.gap = std::max(miss.gap, gap);
    std::ranges::transform(wanted.values<double>(), found.values<double>(), std::back_inserter(miss.errors),
                           std::minus());
  }
  return miss;
}

std::optional<std::pair<std::vector<int>, Remedy>> RankTrials::repair(const std::vector<int>& nodes) {
  std::vector<int> ops(nodes.size());
  std::ranges::transform(nodes, ops.begin(), [&](int node) { return place_of(node); });
  std::optional<Repairs> repairs =
      find_repairs(*excerpt_, ops, {}, {std::bind_front(&RankTrials::miss, this), within_});
  if (!repairs) return std::nullopt;
  const Remedy remedy = repairs->remedy(*excerpt_);
  for (int& node : repairs->nodes) node = excerpt_->origin(node).node;
  return std::pair(repairs->nodes, remedy);
}

}  // namespace lockstep::parity::script
