#include "diagnosis/script/port.hpp"

#include <algorithm>
#include <cmath>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

/// Each costs a replay for every candidate on the other side.
constexpr std::size_t most_constants = 8;

/// Gives the port's nodes an attribute, or another value for one.
struct Patch {
  std::vector<int> nodes;
  std::string_view attribute;
  double value = 0;
};

struct Difference {
  Finding finding;
  std::vector<Patch> patches;
};

/// A number that the user wrote: in their own code, or for a layer without weights.
struct Constant {
  double value;
  Source source;
  std::string owner;
  std::string_view attribute;
};

class PortProposer {
 public:
  PortProposer(const Scripts& scripts, Which original, Tolerance& tolerance)
      : scripts_(scripts.sides),
        original_(original),
        port_(opposite(original)),
        results_(scripts.results),
        tolerance_(tolerance),
        trace_(tolerance.step()[port_].trace()) {
    for (const Result& result : results_) {
      if (result.tensors.left != nullptr && result.tensors.right != nullptr && result.key.group != Group::grad)
        compare_owners(result.tensors);
    }
    if (loss_distance(replay(differences_)) > 0) match_constants();
    patched_ = replay(differences_);
    left_apart_ = apart(patched_);
  }

  static Proposals propose(const std::shared_ptr<const PortProposer>& port) {
    Proposal settings{.experiment = {Evidence::replay, std::bind_front(&PortProposer::leaving, port)}};
    for (const Difference& difference : port->differences_) settings.hypotheses.push_back(difference.finding);
    Proposals proposals{{settings}, port->left_apart_.empty()};
    if (!proposals.leave_nothing) proposals.all.push_back({port->name_the_rest()});
    return proposals;
  }

 private:
  /// Results that no setting mends do not count. One that only moves those may or may not be a cause.
  Outcome leaving(const Subset& left_in) const {
    if (left_in.empty()) return Outcome::together;
    std::vector<Difference> others;
    for (std::size_t number = 0; number < differences_.size(); ++number) {
      if (std::ranges::count(left_in, number) == 0) others.push_back(differences_[number]);
    }
    const Values results = replay(others);
    if (!std::ranges::includes(left_apart_, apart(results))) return Outcome::apart;
    return !left_apart_.empty() && diverged(patched_, results) ? Outcome::unclear : Outcome::together;
  }

  Trace with(const std::vector<Difference>& differences) const {
    Trace trace = trace_;
    for (const Difference& difference : differences) {
      for (const Patch& patch : difference.patches) {
        for (const int index : patch.nodes) {
          OpInfo op = *trace[index].op;
          std::erase_if(op.attributes, [&](const Attribute& attribute) { return attribute.name == patch.attribute; });
          op.attributes.push_back({patch.attribute, patch.value});
          trace.nodes[index].op = std::make_shared<const OpInfo>(std::move(op));
        }
      }
    }
    return trace;
  }

  Values replay(const std::vector<Difference>& differences) const {
    return scripts_[port_]->shadow().replay(with(differences), {});
  }

  std::set<Key> apart(const Values& results) const {
    Comparison comparison = compare_replays(tolerance_.step()[original_].after, results, tolerance_.step().selection);
    tolerance_.excuse(comparison);
    std::set<Key> keys;
    for (const Gap& gap : comparison.gaps()) {
      if (gap.diverged()) keys.insert(gap.key);
    }
    return keys;
  }

  bool diverged(const Values& one, const Values& other) const {
    Comparison comparison = compare_replays(one, other, tolerance_.step().selection);
    tolerance_.excuse(comparison);
    return comparison.diverged();
  }

  /// Zero where the losses agree.
  double loss_distance(const Values& results) const {
    double total = 0;
    for (const Key& key : apart(results)) {
      const Tensor* theirs = find(tolerance_.step()[original_].after, key);
      if (key.group == Group::loss && theirs != nullptr && results.contains(key))
        total += distance(*theirs, results.at(key)).rms;
    }
    return total;
  }

  template <class Condition>
  std::vector<int> nodes_where(const Condition& condition) const {
    std::vector<int> nodes;
    for (int index = 0; index < trace_.size(); ++index) {
      if (trace_[index].op && condition(trace_[index])) nodes.push_back(index);
    }
    return nodes;
  }

  Finding finding_of(Disagreement what, const std::string& site, const Both<Source>& sources) const {
    return {.what = std::move(what), .site = site, .sources = sources, .first_source = sources[port_]};
  }

  void compare_owners(const Both<const StateTensor*>& tensors) {
    const StateTensor& own = *tensors[port_];
    if (tensors.left->layer != nullptr && tensors.right->layer != nullptr && seen_.insert(own.layer.get()).second) {
      compare_conventions({tensors.left->layer->conventions, tensors.right->layer->conventions}, own.layer->type,
                          own.layer->path,
                          {innermost(tensors.left->layer->made), innermost(tensors.right->layer->made)},
                          nodes_where([&](const Node& node) { return site_of(node).layer == own.layer; }));
    }
    if (tensors.left->update != nullptr && tensors.right->update != nullptr && seen_.insert(own.update.get()).second) {
      compare_conventions({tensors.left->conventions, tensors.right->conventions}, own.update->type, own.update->type,
                          {innermost(tensors.left->update->made), innermost(tensors.right->update->made)},
                          nodes_where([&](const Node& node) {
                            return site_of(node).stage == Stage::update &&
                                   site_of(node).lines == own.update->site->lines;
                          }));
    }
  }

  /// One setting of one kind of layer is one difference, however many layers have it.
  void compare_conventions(const Both<Conventions>& conventions, const std::string& owner, const std::string& site,
                           const Both<Source>& sources, const std::vector<int>& nodes) {
    for (const auto& [name, ours] : conventions.left) {
      const auto theirs = conventions.right.find(name);
      if (theirs == conventions.right.end() ||
          std::abs(ours.first - theirs->second.first) <= 1e-12 * std::abs(ours.first))
        continue;
      const NamedValues setting{name, {ours.second, theirs->second.second}};
      const auto [known, is_new] = by_setting_.try_emplace({owner, name, setting.values}, differences_.size());
      if (is_new)
        differences_.push_back(
            {finding_of(OtherSetting{owner, {setting}, OtherSetting::Role::convention}, site, sources)});
      Difference& difference = differences_[known->second];
      if (!is_new) difference.finding.other_sites.push_back(site);
      difference.patches.push_back({nodes, detail::intern('@' + name), conventions[original_].at(name).first});
    }
  }

  static Source source_of_constant(const Node& node, const std::set<const Layer*>& with_weights) {
    const Site& site = site_of(node);
    if (site.stage == Stage::update) return {};
    if (site.layer == nullptr || !site.layer->built_in) return innermost(site.lines);
    return with_weights.contains(site.layer.get()) ? Source() : innermost(site.layer->made);
  }

  std::set<const Layer*> layers_with_weights(Which side) const {
    std::set<const Layer*> layers;
    for (const StateTensor& tensor : scripts_[side]->step().state) layers.insert(tensor.layer.get());
    return layers;
  }

  std::vector<Constant> constants(Which side) const {
    const std::set<const Layer*> with_weights = layers_with_weights(side);
    std::vector<Constant> found;
    for (const Node& node : tolerance_.step()[side].trace().nodes) {
      const Source source = node.op && !node.inputs.empty() ? source_of_constant(node, with_weights) : Source();
      if (!source || site_of(node).stage != Stage::forward) continue;
      for (const auto& [name, value] : node.op->attributes) {
        const auto* real = std::get_if<double>(&value);
        if (real == nullptr || std::ranges::any_of(found, [&](const Constant& each) {
              return each.value == *real && each.source == source;
            }))
          continue;
        const Site& site = site_of(node);
        found.push_back({*real, source, std::string(site.function.empty() ? node.op->name : site.function), name});
      }
    }
    return found;
  }

  /// A backward pass may know the number by another name.
  std::vector<Patch> patches_for(const Constant& own, double value) const {
    const std::set<const Layer*> with_weights = layers_with_weights(port_);
    std::vector<Patch> patches;
    for (const int index : nodes_where([&](const Node& node) {
           return !node.inputs.empty() && source_of_constant(node, with_weights) == own.source;
         })) {
      for (const auto& [name, given] : trace_[index].op->attributes) {
        if (given == AttributeValue(own.value)) patches.push_back({{index}, name, value});
      }
    }
    return patches;
  }

  /// Each number that only the original has is tried in the place of each that only the port has.
  void match_constants() {
    Both<std::vector<Constant>> own{constants(Which::left), constants(Which::right)};
    const Both<std::vector<Constant>> all = own;
    for (const Which side : both_sides) {
      // A factor of one may be all that stands for the other side's weight.
      std::erase_if(own[side], [&](const Constant& constant) {
        return constant.value != 1 && std::ranges::count(all[opposite(side)], constant.value, &Constant::value) > 0;
      });
      std::ranges::stable_partition(own[side], [](const Constant& constant) { return constant.value != 1; });
      own[side].resize(std::min(own[side].size(), most_constants));
    }
    for (double gap = loss_distance(replay(differences_)); gap > 0;) {
      std::optional<Difference> best;
      std::size_t taken = 0;
      for (std::size_t place = 0; place < own[port_].size(); ++place) {
        for (const Constant& theirs : own[original_]) {
          Both<Constant> pair{theirs, theirs};
          pair[port_] = own[port_][place];
          if (pair.left.value == pair.right.value) continue;
          std::vector<Difference> tried = differences_;
          tried.push_back(difference_of(pair));
          const double left_over = loss_distance(replay(tried));
          if (left_over < gap / 2) std::tie(gap, best, taken) = std::tuple(left_over, tried.back(), place);
        }
      }
      if (!best) return;
      differences_.push_back(*best);
      own[port_].erase(own[port_].begin() + static_cast<std::ptrdiff_t>(taken));
    }
  }

  Difference difference_of(const Both<Constant>& pair) const {
    const Constant& own = pair[port_];
    const NamedValues setting{std::string(own.attribute),
                              {detail::shortest_digits(pair.left.value), detail::shortest_digits(pair.right.value)}};
    return {finding_of(OtherSetting{own.owner, {setting}}, "", {pair.left.source, pair.right.source}),
            patches_for(own, pair[original_].value)};
  }

  /// What no setting mends can only be pointed at: the optimizers, or the first call whose result the original lacks.
  std::vector<Finding> name_the_rest() const {
    const std::set<Key>& keys = left_apart_;
    const auto result = std::ranges::find_if(results_, [&](const Result& each) { return keys.contains(each.key); });
    const bool only_updates = std::ranges::all_of(keys, [](const Key& key) { return key.group == Group::param; });
    if (!only_updates || !result->tensors.left->update || !result->tensors.right->update) return name_first_call();
    const Both<const Update*> updates{result->tensors.left->update.get(), result->tensors.right->update.get()};
    return {finding_of(other_class(OtherOps::Role::optimizer, updates.left->type, updates.right->type), "",
                       {innermost(updates.left->made), innermost(updates.right->made)})};
  }

  std::vector<Finding> name_first_call() const {
    const Trace& original = tolerance_.step()[original_].trace();
    const std::vector<Summary> theirs = scripts_[original_]->shadow().summarise(original).summaries;
    const std::vector<Summary> ours = scripts_[port_]->shadow().summarise(with(differences_)).summaries;
    const auto is_call = [](const Node& node) {
      return node.op && !node.inputs.empty() && site_of(node).stage == Stage::forward;
    };
    const std::vector<int> calls = nodes_where(is_call);
    int matched = none;
    for (std::size_t place = 0; place < calls.size(); ++place) {
      const Node& node = trace_[calls[place]];
      const Site& site = site_of(node);
      const Site* next = place + 1 < calls.size() ? &site_of(trace_[calls[place + 1]]) : nullptr;
      if (next != nullptr && next->layer == site.layer && next->lines == site.lines) continue;
      int equal = original.size() - 1;
      while (equal >= 0 && !(is_call(original[equal]) && theirs[equal].known &&
                             same_elements(theirs[equal], ours[calls[place]], node.shape.count())))
        --equal;
      matched = std::max(matched, equal);
      if (equal >= 0) continue;
      const auto other = std::ranges::find_if(original.nodes.begin() + matched + 1, original.nodes.end(), is_call);
      Both<const Site*> sites{&site, &site};
      if (other != original.nodes.end()) sites[original_] = &site_of(*other);
      return {finding_at(sites)};
    }
    return {};
  }

  Finding finding_at(const Both<const Site*>& sites) const {
    const std::string path = sites[port_]->layer != nullptr ? sites[port_]->layer->path : "";
    const bool phases = sites.left->training && sites.right->training && sites.left->training != sites.right->training;
    const auto phase_of = [](const Site* site) { return site->training == false ? Phase::eval : Phase::train; };
    Disagreement what = OtherOps{{{{sites.left->function}}, {{sites.right->function}}}};
    if (phases) what = OtherPhase{path, {phase_of(sites.left), phase_of(sites.right)}};
    Both<Source> sources;
    for (const Which side : both_sides) {
      const Site& site = *sites[side];

      const bool is_library = site.layer != nullptr && site.layer->built_in;
      sources[side] = innermost(phases && !site.phase_lines.empty() ? site.phase_lines
                                : is_library                        ? site.layer->made
                                                                    : site.lines);
    }
    return finding_of(std::move(what), path, sources);
  }

  Both<const Script*> scripts_;
  Which original_;
  Which port_;
  const std::vector<Result>& results_;
  Tolerance& tolerance_;
  /// The port's.
  const Trace& trace_;
  std::vector<Difference> differences_;
  /// With all of them patched.
  Values patched_;
  std::set<Key> left_apart_;
  std::map<std::tuple<std::string, std::string, Both<AttributeValue>>, std::size_t> by_setting_;
  /// The port's layers and updates that have been compared.
  std::set<const void*> seen_;
};

}  // namespace

Proposals propose_for_port(const Scripts& scripts, Tolerance& tolerance) {
  if (!scripts.original) return {};
  return PortProposer::propose(std::make_shared<const PortProposer>(scripts, *scripts.original, tolerance));
}

}  // namespace lockstep::parity::script
