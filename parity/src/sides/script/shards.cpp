#include "sides/script/shards.hpp"

#include <algorithm>
#include <set>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep::parity::script {
namespace {

class ShardJoiner {
 public:
  ShardJoiner(Step& step, const std::function<std::int64_t(Value)>& real_bits) : step_(step), real_bits_(real_bits) {
    step_.shards = std::exchange(step_.state, {});
    for (const StateTensor& tensor : step_.shards) by_name_[{tensor.local_name, tensor.rank}] = &tensor;
    for (const Node& node : step_.trace.nodes) {
      for (const Value input : node.inputs) read_.insert(input.node);
    }
  }

  void run() {
    std::map<int, std::vector<StateTensor>> by_rank;
    for (const StateTensor& tensor : step_.shards) {
      const auto placement = tensor.placements.find("");
      if (placement == tensor.placements.end() || placement->second.ranks.front() == tensor.rank)
        by_rank[tensor.rank].push_back(joined(tensor));
    }
    for (auto& [rank, tensors] : by_rank) sort_in(std::move(tensors));
    // The other side may go on from them.
    for (const auto& [place, value] : wholes_) {
      if (lasting_.contains(value)) step_.alive[{-1, value.node, 0}] = value;
    }
    std::set<std::int64_t> seen;
    std::erase_if(step_.kept, [&](const StateTensor& tensor) {
      const bool is_new = seen.insert(real_bits_(tensor.after)).second;
      return tensor.rank > 0 && !(step_.is_sharded && is_new);
    });
  }

 private:
  using Pick = std::function<std::optional<Value>(const StateTensor&)>;

  /// `part` is the key of the placements that say where the values lie.
  std::optional<Value> whole_of(const StateTensor& own, const std::string& part, const Pick& pick) {
    const auto placement_of = [&](const StateTensor& tensor) -> const Placement& {
      return tensor.placements.at(tensor.placements.contains(part) ? part : "");
    };
    if (!own.placements.contains("")) return pick(own);
    const Placement& first = placement_of(own);
    std::vector<Value> values;
    std::vector<std::int64_t> starts;
    for (const StateTensor* holder : holders(own, first)) {
      const std::optional<Value> value = pick(*holder);
      if (!value) continue;
      values.push_back(*value);
      std::ranges::copy(placement_of(*holder).start, std::back_inserter(starts));
    }
    if (values.empty()) return std::nullopt;
    if (first.ranks.size() == 1 && !first.is_flat) return values.front();
    step_.is_sharded = true;
    const auto [known, is_new] = wholes_.try_emplace(values);
    if (!is_new) return known->second;
    const std::vector<std::int64_t> size(first.whole.begin(), first.whole.end());
    return known->second = append_op(
               step_.trace, whole_op, values,
               {{"size", size}, {"starts", starts}, {"flat", first.is_flat}, {"divisor", first.divisor}}, first.whole);
  }

  std::vector<const StateTensor*> holders(const StateTensor& own, const Placement& placement) const {
    std::vector<const StateTensor*> found;
    for (const int rank : placement.ranks) {
      const auto holder = by_name_.find({own.local_name, rank});
      if (holder == by_name_.end() || !holder->second->placements.contains(""))
        throw Error(detail::text("rank ", rank, " lacks its shard of ", own.local_name));
      found.push_back(holder->second);
    }
    return found;
  }

  StateTensor joined(const StateTensor& own) {
    StateTensor whole = own;
    if (!own.placements.contains("")) return whole;
    whole.start = 0;
    for (const StateTensor* holder : holders(own, own.placements.at(""))) {
      whole.changed = whole.changed || holder->changed;
      whole.start += holder->start;
      whole.slots.insert(holder->slots.begin(), holder->slots.end());
      if (whole.update == nullptr) take_update(whole, *holder);
    }
    whole.after = whole_of(own, "", &StateTensor::after).value_or(own.after);
    lasting_.insert(whole.after);
    whole.lineage.earlier = whole_of(own, "", [](const StateTensor& each) { return each.lineage.earlier; });
    if (whole.update == nullptr) return whole;
    const auto before = [](const StateTensor& each) { return each.update != nullptr ? each.before : each.after; };
    whole.before = whole_of(own, "", before).value_or(own.before);
    whole.gradient = whole_of(own, "gradient", &StateTensor::gradient);
    for (auto& [name, slot] : whole.slots) {
      const auto pick = [&key = name](const StateTensor& each) {
        return each.slots.contains(key) ? std::optional(each.slots.at(key)) : std::nullopt;
      };
      lasting_.insert(slot = whole_of(own, "slots/" + name, pick).value_or(slot));
    }
    return whole;
  }

  static void take_update(StateTensor& tensor, const StateTensor& from) {
    std::tie(tensor.update, tensor.before, tensor.gradient, tensor.settings, tensor.conventions) =
        std::tie(from.update, from.before, from.gradient, from.settings, from.conventions);
  }

  /// The first in the state with the tensor's name and shape, of which the condition holds.
  template <class Condition>
  std::optional<std::size_t> namesake(const StateTensor& own, const Condition& condition) const {
    const auto [first, last] = places_.equal_range(own.local_name);
    for (auto place = first; place != last; ++place) {
      const StateTensor& other = step_.state[place->second];
      if (shape_of(step_.trace, other.after) == shape_of(step_.trace, own.after) && condition(other))
        return place->second;
    }
    return std::nullopt;
  }

  static std::optional<int> mesh_of(const StateTensor& tensor) {
    return tensor.placements.contains("") ? tensor.placements.at("").mesh : std::nullopt;
  }

  /// Stages of a pipeline, and shards that a script has cut by hand, may have the names that replicas have. Their first
  /// values tell them apart. Ones and zeros do not, so those go with the rest of their layer and their rank.
  void sort_in(std::vector<StateTensor> tensors) {
    std::vector<std::optional<std::size_t>> originals;
    std::set<const Layer*> own_layers;
    std::set<int> kin;
    for (const StateTensor& own : tensors) {
      originals.push_back(namesake(own, [&](const StateTensor& other) {
        return (own.start != 0 && own.start == other.start) || (mesh_of(own) && mesh_of(own) == mesh_of(other));
      }));
      if (originals.back()) kin.insert(step_.state[*originals.back()].rank);
      if (!originals.back() && own.start != 0) own_layers.insert(own.layer.get());
    }
    for (std::size_t place = 0; place < tensors.size(); ++place) {
      StateTensor& own = tensors[place];
      const bool goes_along = !step_.has_stages && !own_layers.contains(own.layer.get());
      const auto is_copied = [&](const StateTensor& other) {
        return (goes_along && (kin.contains(other.rank) || own_layers.empty())) || is_idle(own) || is_idle(other) ||
               (real_bits_(own.after) != 0 && real_bits_(own.after) == real_bits_(other.after));
      };
      if (!originals[place] && own.start == 0) originals[place] = namesake(own, is_copied);
      if (originals[place]) {
        add_replica(*originals[place], std::move(own));
        continue;
      }
      step_.is_sharded = step_.is_sharded || (own.rank > 0 && own.is_parameter);
      if (!places_.contains(own.local_name)) own.name = own.local_name;
      places_.emplace(own.local_name, step_.state.size());
      step_.state.push_back(std::move(own));
    }
  }

  /// Each stage of a pipeline may build the whole model, and then leave the other stages' layers lying.
  bool is_idle(const StateTensor& tensor) const {
    return !tensor.changed && tensor.update == nullptr && !tensor.placements.contains("") &&
           !read_.contains(tensor.after.node);
  }

  /// Each rank may keep the optimizer's state for only some weights. Moving statistics are each rank's own.
  void add_replica(std::size_t original, StateTensor replica) {
    StateTensor& first = step_.state[original];
    if (is_idle(first) || is_idle(replica)) {
      step_.is_sharded = step_.is_sharded || is_idle(first) != is_idle(replica);
      replica.name = first.name;
      if (!is_idle(replica)) first = std::move(replica);
      return;
    }
    if (first.update == nullptr) take_update(first, replica);
    first.slots.insert(replica.slots.begin(), replica.slots.end());
    if (replica.is_parameter) step_.replicas.push_back({original, std::move(replica)});
  }

  Step& step_;
  const std::function<std::int64_t(Value)>& real_bits_;
  std::map<std::pair<std::string, int>, const StateTensor*> by_name_;
  std::multimap<std::string, std::size_t> places_;
  /// By their shards.
  std::map<std::vector<Value>, Value> wholes_;
  std::set<Value> lasting_;
  /// The nodes that some op takes.
  std::set<int> read_;
};

}  // namespace

void join_shards(Step& step, const std::function<std::int64_t(Value)>& real_bits) {
  if (step.ranks > 1) ShardJoiner(step, real_bits).run();
}

}  // namespace lockstep::parity::script
