#include "diagnosis/script/rank_search.hpp"

#include <algorithm>
#include <ranges>

#include "compare/replicas.hpp"
#include "compare/tolerance.hpp"
#include "diagnosis/alignment.hpp"
#include "diagnosis/script/open_nodes.hpp"
#include "diagnosis/script/rank_places.hpp"
#include "diagnosis/script/rank_trials.hpp"
#include "diagnosis/script/rearrangements.hpp"
#include "diagnosis/script/region.hpp"
#include "diagnosis/script/split_batch.hpp"
#include "sides/script/shards.hpp"

namespace lockstep::parity::script {
namespace {

using Fault = RankFault::Kind;
/// The ranks fall into groups of `size`, whose members are `stride` apart, as along one axis of a mesh.
struct Grouping {
  int size;
  int stride;

  int group_of(int rank) const { return rank - rank / stride % size * stride; }
};

enum class Combining { sum, mean, norm };
/// Has each node give what its group's nodes give together.
void combine(Trace& trace, const std::vector<int>& group, Combining how) {
  std::vector<Value> terms;
  for (const int node : group) {
    trace.nodes.push_back(trace[node]);
    const Value own{trace.size() - 1};
    terms.push_back(how == Combining::norm ? append_op(trace, power_op, {own}, {{"exponent", 2.0}}) : own);
  }
  Value total = append_op(trace, sum_op, terms);
  if (how == Combining::norm) total = append_op(trace, power_op, {total}, {{"exponent", 0.5}});
  const double factor = how == Combining::mean ? 1 / static_cast<double>(group.size()) : 1;
  for (const int node : group) pass_on(trace, node, append_op(trace, scale_op, {total}, {{"factor", factor}}));
}

class RankSearch {
 public:
  RankSearch(const Scripts& scripts, Which side, std::optional<Group> group)
      : scripts_(scripts), step_(scripts[side]), side_(side), group_(group), trials_(scripts, side, group) {
    for (const Node& node : scripts[opposite(side)].trace.nodes) other_code_.insert(site_of(node).text);
    for (int size = step_.ranks; size > 1; --size) {
      for (int stride = 1; size * stride <= step_.ranks; ++stride) {
        if (step_.ranks % (size * stride) == 0) groupings_.push_back({size, stride});
      }
    }
  }

  /// From the most telling to the least: averaging at some later point can make up for many an earlier fault.
  std::optional<Finding> run() {
    for (const auto search : {&RankSearch::at_old_gradient, &RankSearch::at_own_reduction, &RankSearch::at_norm,
                              &RankSearch::at_odd_rank, &RankSearch::at_replicas, &RankSearch::in_own_code,
                              &RankSearch::at_partial_result, &RankSearch::at_library_reduction}) {
      if (std::optional<Finding> found = trials_.is_apart() ? (this->*search)() : std::nullopt) return found;
    }
    return std::nullopt;
  }

 private:
  bool mends(const Instances& place, const std::function<void(Trace&, int)>& change) {
    return trials_.is_mended_by([&](Trace& trace) {
      for (const int node : nodes_of({place})) change(trace, trials_.place_of(node));
    });
  }

  Finding at(RankFault fault, int node) const {
    Both<Lines> leads;
    leads[side_] = site_of(trace_[node]).lines;
    if (fault.op.empty()) fault.op = called_name(trace_[node]);
    return place(std::move(fault), side_, leads, &trace_[node]).finding;
  }

  /// A library reduces gradients from within the backward pass, on no line of its own.
  bool is_on_own_line(int node) const {
    const Site& site = site_of(trace_[node]);
    const auto starts_pass = [&](const Loss& loss) { return innermost(loss.site->lines) == innermost(site.lines); };
    return site.custom || (site.stage != Stage::backward && std::ranges::none_of(step_.losses, starts_pass)) ||
           (site.lines.size() > 1 && site.stage == Stage::backward && !other_code_.contains(site.text));
  }

  std::optional<Finding> at_old_gradient() {
    const auto is_old = [&](Value value) {
      // Gradients may share one buffer, into which the others have been added already.
      while (only_moves(trace_[value.node]) || (trace_[value.node].op && trace_[value.node].op->name == "assign"))
        value = trace_[value.node].inputs[0];
      return is_from_earlier_turn(trace_[value.node]);
    };
    std::vector<int> sums;
    for (int node = 0; node < trace_.size() && group_ == Group::grad; ++node) {
      const Node& own = trace_[node];
      if (own.op && places_.is_backward(node) && own.op->name.starts_with("add") && own.inputs.size() == 2 &&
          is_old(own.inputs[0]) && trace_[own.inputs[1].node].shape == own.shape)
        sums.push_back(node);
    }
    if (sums.empty()) return std::nullopt;
    trials_.confine_to(sums);
    const bool is_mended = trials_.is_mended_by([&](Trace& trace) {
      for (const int node : sums) pass_on(trace, trials_.place_of(node), trace[trials_.place_of(node)].inputs[1]);
    });
    return is_mended ? std::optional(piled_gradient(scripts_, side_, trace_[sums.front()]).finding) : std::nullopt;
  }

  std::optional<Finding> at_own_reduction() { return at_reduction(true); }
  std::optional<Finding> at_library_reduction() { return at_reduction(false); }

  /// Of two reductions in a row either can go, and the later is more likely the one too many.
  std::optional<Finding> at_reduction(bool on_own_line) {
    const std::vector<Instances> places = places_.where(
        [&](int node) {
          const std::string_view kind = collective_of(trace_[node]);
          return (kind == "sum" || kind == "avg") && is_on_own_line(node) == on_own_line;
        },
        Grain::line);
    trials_.confine_to(nodes_of(places));
    for (const Instances& place : std::views::reverse(places)) {
      const int first = first_of(place);
      const bool is_sum = collective_of(trace_[first]) == "sum";
      const auto leave_out = [](Trace& trace, int node) {
        const auto is_own = [&](Value input) { return rank_of(trace[input.node]) == rank_of(trace[node]); };
        const auto own = std::ranges::find_if(trace[node].inputs, is_own);
        if (own != trace[node].inputs.end() && trace[own->node].shape == trace[node].shape) pass_on(trace, node, *own);
      };
      const auto exchange = [&](Trace& trace, int node) {
        trace.nodes[node].set_attribute("collective", std::string(is_sum ? "avg" : "sum"));
      };
      const bool is_spare = mends(place, leave_out);
      if (!is_spare && !mends(place, exchange)) continue;
      const Fault kind = is_spare ? Fault::spare_reduction : is_sum ? Fault::sum_for_mean : Fault::mean_for_sum;
      Finding finding = at({kind, std::string(trace_[first].op->name)}, first);
      finding.is_unlocated = !on_own_line;
      return finding;
    }
    return std::nullopt;
  }

  /// The groups of an instance whose members have other values.
  std::vector<std::vector<int>> groups_of(const Instance& instance, const Grouping& grouping) {
    std::map<int, std::vector<int>> groups;
    for (const auto& [rank, node] : instance) groups[grouping.group_of(rank)].push_back(node);
    const std::vector<Summary>& summaries = trials_.summaries();
    std::vector<std::vector<int>> found;
    for (const std::vector<int>& group : std::views::values(groups)) {
      const auto fits = [&](int node) { return trace_[node].shape == trace_[group[0]].shape; };
      const auto differs = [&](int node) {
        return std::abs(summaries[node].squares - summaries[group[0]].squares) >
               Tolerance::shadow_gap * summaries[node].squares;
      };
      if (std::ssize(group) == grouping.size && std::ranges::all_of(group, fits) && std::ranges::any_of(group, differs))
        found.push_back(group);
    }
    return found;
  }

  bool is_mended_by_combining(const Instances& place, Combining how) {
    return std::ranges::any_of(groupings_, [&](const Grouping& grouping) {
      std::vector<std::vector<int>> groups;
      for (const Instance& instance : place)
        std::ranges::move(groups_of(instance, grouping), std::back_inserter(groups));
      for (int& node : std::views::join(groups)) node = trials_.place_of(node);
      return !groups.empty() && trials_.is_mended_by([&](Trace& trace) {
        for (const std::vector<int>& group : groups) combine(trace, group, how);
      });
    });
  }

  bool computes_floats(int node) const {
    return !has_several_values(trace_[node]) && is_float(trace_, {node}) && !payload_of(trace_[node]).is_view &&
           !trace_[node].inputs.empty();
  }

  /// Where some weights are split and others are copied, no reduction gives the total. Of all that the other side
  /// works out so, that is the largest.
  bool is_mended_by_other_total(const Instance& totals) {
    if (groups_of(totals, groupings_.front()).empty()) return false;
    const Script& other = *scripts_.sides[opposite(side_)];
    const Trace& theirs = other.step().trace;
    std::vector<Value> values;
    for (int node = other.step().losses.empty() ? 0 : other.step().losses.back().root.node + 1; node < theirs.size();
         ++node) {
      if (theirs[node].op && theirs[node].op->name == op_of(trace_[totals.begin()->second]) &&
          theirs[node].shape.count() == 1)
        values.push_back({node});
    }
    other.look_at(values);
    double largest = 0;
    for (const Value value : values) largest = std::max(largest, other.sketch(value).sum);
    return largest > 0 && trials_.is_mended_by([&, &own = trials_.summaries()](Trace& trace) {
      for (const int node : std::views::values(totals))
        follow_with(trace, trials_.place_of(node), scale_op, {{"factor", largest / own[node].sum}});
    });
  }

  /// One number that each rank works out from its gradients.
  std::optional<Finding> at_norm() {
    if (group_ == Group::loss) return std::nullopt;
    std::vector<Instances> places = places_.where(
        [&](int node) {
          const Stage stage = site_of(trace_[node]).stage;
          return computes_floats(node) && trace_[node].shape.count() == 1 && stage != Stage::backward;
        },
        Grain::code);
    for (Instances& place : places) {
      // Stages have other numbers of weights, and so of norms before the total.
      for (const Instance& instance : place) {
        for (const auto& [rank, node] : instance) place.front()[rank] = node;
      }
      place.resize(1);
    }
    trials_.confine_to(nodes_of(places));
    for (const Instances& place : places) {
      if (is_mended_by_combining(place, Combining::norm) || is_mended_by_combining(place, Combining::sum) ||
          is_mended_by_other_total(place.front()))
        return at({Fault::norm_of_shard}, first_of(place));
    }
    return std::nullopt;
  }

  /// Ranks that run one op with other numbers.
  std::optional<Finding> at_odd_rank() {
    const auto numbers_apart = [&](int first, int node) {
      std::vector<std::string_view> names;
      if (trace_[first].op->code == trace_[node].op->code)
        names = differing_attributes(*trace_[first].op, *trace_[node].op);
      std::erase_if(
          names, [&](std::string_view name) { return !std::holds_alternative<double>(*trace_[node].op->find(name)); });
      return names;
    };
    // By line: the nodes that differ from the first rank's, each with that.
    std::map<Source, std::map<int, int>> odd;
    for (const Instances& place : places_.where([&](int node) { return !is_stop(trace_[node]); }, Grain::code)) {
      for (const Instance& instance : place) {
        for (const int node : std::views::values(instance)) {
          if (!numbers_apart(instance.begin()->second, node).empty())
            odd[innermost(site_of(trace_[node]).lines)][node] = instance.begin()->second;
        }
      }
    }
    for (const auto& [line, pairs] : odd) {
      const auto nodes = std::views::keys(pairs);
      trials_.confine_to({nodes.begin(), nodes.end()});
      const bool is_mended = trials_.is_mended_by([&, &all = pairs](Trace& trace) {
        for (const auto& [node, first] : all) {
          for (const std::string_view name : numbers_apart(first, node))
            trace.nodes[trials_.place_of(node)].set_attribute(name, *trace_[first].op->find(name));
        }
      });
      const auto [node, first] = *pairs.begin();
      if (!is_mended) continue;
      const std::vector<NamedValues> numbers =
          values_of(numbers_apart(first, node), *trace_[first].op, *trace_[node].op);
      Finding finding = at({Fault::other_number, "", rank_of(trace_[node]), numbers.front().values}, node);
      finding.is_unlocated = site_of(trace_[node]).stage == Stage::update;
      return finding;
    }
    return group_ ? std::nullopt : in_own_code();
  }

  std::optional<Finding> at_replicas() {
    const std::vector<const Replica*> drifting = drifting_replicas(*scripts_.sides[side_]);
    if (drifting.empty() || group_ == Group::loss) return std::nullopt;
    std::set<std::string> names;
    for (const Replica* replica : drifting) names.insert(replica->tensor.local_name);
    for (const bool at_update : {false, true}) {
      std::map<std::string, Instance> gradients;
      for (const StateTensor& shard : step_.shards) {
        const int node = names.contains(shard.local_name) ? trials_.gradient_of(shard, at_update) : none;
        if (node != none) gradients[shard.local_name][shard.rank] = node;
      }
      const auto instances = std::views::values(gradients);
      const Instances place(instances.begin(), instances.end());
      trials_.confine_to(nodes_of({place}));
      if (!is_mended_by_combining(place, Combining::sum) && !is_mended_by_combining(place, Combining::mean)) continue;
      const Replica& replica = *std::ranges::max(drifting, {}, std::bind_front(&RankSearch::turn_of_gradient, this));
      Both<Lines> lines;
      lines[side_] = lines_of_use(replica.tensor);
      const RankFault fault{Fault::drifting_replica, step_.state[replica.original].name, replica.tensor.rank};
      Finding finding = script::place(fault, side_, lines, nullptr).finding;
      finding.site = replica.tensor.layer != nullptr ? replica.tensor.layer->path : "";
      finding.is_unlocated = lines[side_].empty();
      return finding;
    }
    return std::nullopt;
  }

  /// Clipping makes all replicas drift once one has another gradient, but only scales theirs.
  double turn_of_gradient(const Replica* replica) const {
    const Both<std::optional<Value>> values{step_.state[replica->original].gradient, replica->tensor.gradient};
    if (!values.left || !values.right) return 0;
    const Script& script = *scripts_.sides[side_];
    script.look_at({*values.left, *values.right});
    const auto direction = [&](Value value) {
      const Tensor& own = script.sketch(value).values;
      return mapped(own, DType::f64, [size = root_mean_square(own)](double each, std::size_t /*index*/) {
        return size > 0 ? each / size : 0;
      });
    };
    return distance(direction(*values.left), direction(*values.right)).rms;
  }

  /// Where the forward pass takes the weight, and where its layer was made.
  Lines lines_of_use(const StateTensor& weight) const {
    Lines lines;
    for (const Node& node : step_.trace.nodes) {
      const Site& site = site_of(node);
      if (node.op && weight.layer != nullptr && site.layer == weight.layer && !site.lines.empty()) {
        append(lines, {line_of(node), site.lines[0]});
        append(lines, weight.layer->made);
        break;
      }
    }
    return lines;
  }

  /// The lines that the other side does not run, or without another side to go by, that only some ranks do.
  std::optional<Finding> in_own_code() {
    std::map<Source, std::set<int>> runners;
    for (const Node& node : trace_.nodes) runners[innermost(site_of(node).lines)].insert(rank_of(node));
    const auto is_odd = [&](int node) {
      return std::ssize(runners[innermost(site_of(trace_[node]).lines)]) < step_.ranks;
    };
    const std::vector<Instances> places = places_.where(
        [&](int node) {
          const Site& site = site_of(trace_[node]);
          return (group_ ? !other_code_.contains(site.text) : is_odd(node)) && site.stage != Stage::update &&
                 computes_floats(node) && !is_stop(trace_[node]) && collective_of(trace_[node]).empty() &&
                 !in_built_in_layer(site);
        },
        Grain::code);
    trials_.confine_to(nodes_of(places));
    std::vector<int> mending;
    std::optional<Remedy> remedy;
    // A factor in a forward pass is one in its backward pass too, and only there does it reach the gradients.
    for (const Instances& place : places) {
      const Node& first = trace_[first_of(place)];
      const auto leave_out = [](Trace& trace, int node) { pass_on(trace, node, trace[node].inputs[0]); };
      if (first.inputs.size() == 1 && trace_[first.inputs[0].node].shape == first.shape && mends(place, leave_out)) {
        mending.push_back(first_of(place));
        remedy = {Remedy::Kind::left_out, side_, called_name(first)};
      }
    }
    if (mending.empty()) {
      const auto repaired = trials_.repair(nodes_of(places));
      if (!repaired) return std::nullopt;
      std::tie(mending, remedy) = *repaired;
    }
    prefer(mending, is_odd);
    const int node = mending.front();
    const bool is_alone = runners[innermost(site_of(trace_[node]).lines)].size() == 1;
    Finding finding = at({Fault::own_line, "", is_alone ? std::optional(rank_of(trace_[node])) : std::nullopt}, node);
    for (const int each : mending) append(finding.stretch[side_], {innermost(site_of(trace_[each]).lines)});
    finding.is_unlocated = finding.stretch[side_].size() > 1;
    if (!finding.is_unlocated) finding.remedy = remedy;
    return finding;
  }

  std::optional<Finding> at_partial_result() {
    std::vector<Instances> places = places_.where(
        [&](int node) { return computes_floats(node) && site_of(trace_[node]).stage != Stage::update; }, Grain::shape);
    trials_.confine_to(nodes_of(places));
    for (const Combining how : {Combining::sum, Combining::mean}) {
      for (const Instances& place : group_ ? places : std::vector<Instances>()) {
        if (is_mended_by_combining(place, how)) return at({Fault::missing_reduction}, first_of(place));
      }
    }
    return std::nullopt;
  }

  const Scripts& scripts_;
  const Step& step_;
  Which side_;
  std::optional<Group> group_;
  RankTrials trials_;
  const Trace& trace_ = trials_.trace();
  RankPlaces places_{trace_, group_ == Group::loss};
  std::set<std::string_view> other_code_;
  std::vector<Grouping> groupings_;
};

}  // namespace

std::optional<Finding> search_ranks(const Scripts& scripts, Which side, std::optional<Group> group) {
  return RankSearch(scripts, side, group).run();
}

}  // namespace lockstep::parity::script
