#include "pairing/leftovers.hpp"

#include <algorithm>

namespace lockstep::parity::script {
namespace {

class Leftovers {
 public:
  Leftovers(const Both<const Script*>& scripts, Both<StateTensors> free, Matches& matches)
      : scripts_(scripts), free_(std::move(free)), matches_(matches) {
    for (const Which side : both_sides) {
      for (const StateTensor& tensor : step(side).kept) free_[side].push_back(&tensor);
    }
  }

  void pair() {
    pair_if([&](Which side, const StateTensor& own, const StateTensor& other) {
      return alike(sketch(side, own.after), sketch(opposite(side), other.after));
    });
    // Zeros say nothing of whose they are, so tensors that began so go last.
    for (const bool uniform : {false, true}) {
      pair_if([&](Which side, const StateTensor& own, const StateTensor& other) {
        const std::optional<Value> start = other.changed ? other.lineage.earlier : other.after;
        return own.lineage.earlier && start && is_uniform(sketch(side, *own.lineage.earlier)) == uniform &&
               (other.changed || !uniform || own.lineage.is_average) && is_comparable(side, own) &&
               alike(sketch(side, *own.lineage.earlier), sketch(opposite(side), *start));
      });
    }
    for (const Which side : both_sides)
      std::erase_if(free_[side], [&](const StateTensor* own) { return own->lineage.feeds || finds_twin(side, *own); });
    regroup_averages();
    for (const Which side : both_sides) {
      for (const StateTensor* own : free_[side]) leave(side, *own);
    }
  }

 private:
  const Step& step(Which side) const { return scripts_[side]->step(); }
  const Sketch& sketch(Which side, Value value) const { return scripts_[side]->sketch(value); }

  /// Counters and running sums for a log may differ without any fault, and so may the statistics of a split batch.
  bool is_comparable(Which side, const StateTensor& tensor) const {
    const bool same_batches = step(Which::left).losses.size() == step(Which::right).losses.size();
    return !tensor.lineage.feeds && is_float(step(side).trace, tensor.after) &&
           sketch(side, tensor.after).shape.count() > 1 &&
           (same_batches || tensor.lineage.is_average || tensor.layer != nullptr);
  }

  void add(Which side, const StateTensor& own, std::vector<Value> others, const StateTensor* other = nullptr) {
    const StateTensor& named = other != nullptr && own.layer == nullptr ? *other : own;
    Result& result = matches_.results.emplace_back(Result{{Group::state, named.name, ++counts_[named.name]}});
    std::tie(result.values[side], result.tensors[side]) = std::pair(std::vector{own.after}, &own);
    std::tie(result.values[opposite(side)], result.tensors[opposite(side)]) = std::pair(std::move(others), other);
    result.is_average = own.lineage.is_average;
  }

  template <class Condition>
  void pair_if(const Condition& condition) {
    for (const Which side : both_sides) {
      StateTensors& others = free_[opposite(side)];
      std::erase_if(free_[side], [&](const StateTensor* own) {
        if (!own->changed) return false;
        const auto other =
            std::ranges::find_if(others, [&](const StateTensor* each) { return condition(side, *own, *each); });
        if (other == others.end()) return false;
        if (is_comparable(side, *own) && !(*other)->lineage.feeds) add(side, *own, {(*other)->after}, *other);
        others.erase(other);
        return true;
      });
    }
  }

  /// The other side may have made its twin in this turn, or have failed to change it, so that no flow shows it as
  /// state.
  bool finds_twin(Which side, const StateTensor& own) {
    if (!own.changed || !is_comparable(side, own)) return false;
    const Script& other = *scripts_[opposite(side)];
    std::vector<Value> values;
    for (const auto& [reference, value] : other.step().alive) {
      if (shape_of(other.step().trace, value) == sketch(side, own.after).shape) values.push_back(value);
    }
    other.look_at(values);
    auto twin =
        std::ranges::find_if(values, [&](Value each) { return alike(sketch(side, own.after), other.sketch(each)); });
    if (twin != values.end()) return true;
    if (!own.lineage.is_average || !own.lineage.earlier || is_uniform(sketch(side, *own.lineage.earlier))) return false;
    twin = std::ranges::find_if(
        values, [&](Value each) { return alike(sketch(side, *own.lineage.earlier), other.sketch(each)); });
    if (twin != values.end()) add(side, own, {*twin});
    return twin != values.end();
  }

  /// Averages of weights that the sides group differently.
  void regroup_averages() {
    const auto is_average = [](const StateTensor* each) { return each->lineage.is_average; };
    Result result{.key = {Group::state, std::string(regrouped_path)}, .is_average = true};
    Both<std::int64_t> counts{};
    for (const Which side : both_sides) {
      for (const StateTensor* own : free_[side]) {
        if (is_average(own)) result.values[side].push_back(own->after);
        counts[side] += is_average(own) ? sketch(side, own->after).shape.count() : 0;
      }
    }
    // Single numbers alone are sums for a log.
    if (counts.left != counts.right || counts.left == std::ssize(result.values.left)) return;
    matches_.results.push_back(std::move(result));
    for (const Which side : both_sides) std::erase_if(free_[side], is_average);
  }

  /// An average of the weights, or a trained model's statistics, is what the training is for: it must not be lacking.
  void leave(Which side, const StateTensor& own) {
    // An optimizer's count of steps shows in its updates, and each rank has counts of its own.
    const Node& node = step(side).trace[own.after.node];
    if (step(side).is_tail() || (site_of(node).stage == Stage::update && node.shape.count() == 1)) return;
    const bool is_statistic = !own.is_parameter && is_in_trained_model(step(side), own);
    if (own.changed && is_comparable(side, own) &&
        (is_statistic || (own.lineage.is_average && own.lineage.is_steady))) {
      add(side, own, {});
    } else if (own.changed || is_in_trained_model(step(side), own)) {
      matches_.uncompared[side].insert(own.name);
    }
  }

  Both<const Script*> scripts_;
  Both<StateTensors> free_;
  Matches& matches_;
  std::map<std::string, int> counts_;
};

}  // namespace

void pair_leftovers(const Both<const Script*>& scripts, Both<StateTensors> free, Matches& matches) {
  Leftovers(scripts, std::move(free), matches).pair();
}

}  // namespace lockstep::parity::script
