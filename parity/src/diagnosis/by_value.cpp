#include "diagnosis/by_value.hpp"

#include <algorithm>
#include <cmath>

#include "diagnosis/crossing.hpp"
#include "diagnosis/proof.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

/// Far above what f64 loses in a step, and far below any fault that f32 could show.
constexpr double equal_within = 1e-10;
constexpr int most_patches = 24;

bool same_tensors(const Summary& left, const Summary& right, std::int64_t count) {
  const double size = std::sqrt(left.squares / static_cast<double>(std::max<std::int64_t>(count, 1)));
  return same_elements(left, right, count) && std::abs(left.projection - right.projection) <= 10 * equal_within * size;
}

/// These come about in many ways, so they do not show which nodes belong together.
bool is_zeros_or_ones(const Summary& summary, std::int64_t count) {
  return summary.squares == 0 || (summary.sum == static_cast<double>(count) && summary.squares == summary.sum);
}

bool is_given(const Node& node) { return !node.op || node.inputs.empty(); }

/// The same mistake in later layers is patched at once. An origin alone is too little to go by for that, since it is
/// only one side's line.
void add_to_its_like(std::vector<Suspect>& suspects, const Suspect& suspect) {
  const auto like = std::ranges::find_if(suspects, [&](const Suspect& other) {
    return other.origins == suspect.origins && other.finding.sources == suspect.finding.sources;
  });
  if (like == suspects.end()) return suspects.push_back(suspect);
  like->edits.insert(like->edits.end(), suspect.edits.begin(), suspect.edits.end());
  like->finding.other_sites.push_back(suspect.finding.site);
  std::ranges::copy(suspect.finding.other_sites, std::back_inserter(like->finding.other_sites));
}

class Search {
 public:
  Search(Tolerance& tolerance, const ValueSearch& search)
      : tolerance_(tolerance),
        search_(search),
        traces_{&tolerance.step().left.trace(), &tolerance.step().right.trace()} {
    for (const Which side : both_sides) {
      const Trace& trace = *traces_[side];
      picked_[side].resize(trace.nodes.size());
      for (const Node& node : trace.nodes) {
        if (node.op && node.op->find("output") != nullptr && node.inputs.size() == 1)
          picked_[side][node.inputs[0].node].insert(*node.op->find("output"));
      }
    }
    Summarised left = search.summarise(*traces_.left);
    values_.left.summaries = std::move(left.summaries);
    inner_.left = std::move(left.inner);
    for (int node = 0; node < traces_.left->size(); ++node) {
      if (is_known(Which::left, node)) by_size_.emplace(values_.left.summaries[node].squares, node);
    }
    Summarised right = search.summarise(*traces_.right);
    values_.right.summaries = std::move(right.summaries);
    inner_.right = std::move(right.inner);
    note_results(right.results);
  }

  /// The experiment holds on to the search.
  static Proposals propose(const std::shared_ptr<Search>& search) {
    for (int patch = 0; patch < most_patches && !search->apart_.empty(); ++patch) {
      if (!search->patch_earliest()) break;
    }
    if (search->causes_.empty()) return {};
    Proposal proposal = by_splicing(search->alignment_, group_by_origin(search->causes_),
                                    [search](const Trace& patched) { return search->tolerance_.agrees(patched); });
    // A splice of one stretch alone may not run. A graft that has mended the losses there is the same trial.
    const auto grafted = std::ranges::find_if(proposal.hypotheses, [&](const Finding& each) {
      return search->last_cause_ && each.sources == search->last_cause_->finding.sources;
    });
    proposal.experiment.leaving =
        [by_splice = proposal.experiment.leaving,
         grafted = Subset{static_cast<std::size_t>(grafted - proposal.hypotheses.begin())}](const Subset& left_in) {
          try {
            return by_splice(left_in);
          } catch (const Error&) {
            return left_in == grafted ? Outcome::apart : Outcome::unclear;
          }
        };
    return {{std::move(proposal)}, search->apart_.empty()};
  }

 private:
  bool is_known(Which side, int node) const {
    return values_[side].summaries[node].known && picked_[side][node].empty() &&
           (*traces_[side])[node].kind != Node::Kind::result;
  }

  /// As `1 * x`, whose number may be just what differs.
  bool is_neutral_number(Which side, int index) const {
    const Node& node = (*traces_[side])[index];
    if (!node.op || node.inputs.size() != 1 || node.op->attributes.empty() || !is_known(side, node.inputs[0].node))
      return false;
    const auto is_real = [](const Attribute& attribute) { return std::holds_alternative<double>(attribute.value); };
    const std::vector<Summary>& summaries = values_[side].summaries;
    return std::ranges::all_of(node.op->attributes, is_real) &&
           same_tensors(summaries[index], summaries[node.inputs[0].node], node.shape.count());
  }

  void note_results(const Values& patched) {
    Comparison comparison = compare_replays(tolerance_.step().left.after, patched, tolerance_.step().selection);
    tolerance_.excuse(comparison);
    apart_.clear();
    for (const Gap& gap : comparison.gaps()) {
      if (gap.diverged()) apart_.insert(gap.key);
    }
  }

  /// Nodes of one code are paired first, since many values, such as zeros, come more than once.
  EqualNodes match_values() {
    const auto& [left, right] = traces_;
    for (const Which side : both_sides) {
      values_[side].matched.assign(traces_[side]->nodes.size(), false);
      values_[side].equal = values_[side].matched;
    }
    std::vector<std::pair<int, Both<int>>> candidates;
    for (int theirs = 0; theirs < right->size(); ++theirs) {
      if (!is_known(Which::right, theirs)) continue;
      const Summary& summary = values_.right.summaries[theirs];
      const Node& node = (*right)[theirs];
      const auto last = by_size_.upper_bound(summary.squares * (1 + 4 * equal_within));
      for (auto entry = by_size_.lower_bound(summary.squares * (1 - 4 * equal_within)); entry != last; ++entry) {
        const int ours = entry->second;
        const Node& other = (*left)[ours];
        if (other.shape.count() != node.shape.count() ||
            !same_elements(values_.left.summaries[ours], summary, node.shape.count()))
          continue;
        const bool says_little = is_zeros_or_ones(summary, node.shape.count()) ||
                                 is_neutral_number(Which::left, ours) || is_neutral_number(Which::right, theirs);
        if (says_little && !(is_given(other) && is_given(node))) continue;
        values_.left.matched[ours] = values_.right.matched[theirs] = true;
        if (other.shape != node.shape || !same_tensors(values_.left.summaries[ours], summary, node.shape.count()))
          continue;
        values_.left.equal[ours] = values_.right.equal[theirs] = true;
        const bool same_op = other.kind == node.kind && (!node.op || other.op->name == node.op->name);
        const bool same_variable = node.variable && other.variable ? node.variable->key == other.variable->key
                                                                   : node.variable == other.variable;
        if (same_variable && !spliced_.contains(ours) && (!says_little || node.variable))
          candidates.push_back({(same_op ? 0 : 2) + (other.place.path == node.place.path ? 0 : 1), {ours, theirs}});
      }
    }
    for (const Which side : both_sides) match_inner_values(side);
    std::ranges::sort(candidates);
    EqualNodes equal;
    for (const auto& [rank, nodes] : candidates) equal.push_back(nodes);
    for (const int node : spliced_) values_.left.equal[node] = values_.left.matched[node] = true;
    return equal;
  }

  /// Code that does by hand what the other side has fused is right as far as it gives the values inside the fused op.
  void match_inner_values(Which side) {
    const Trace& trace = *traces_[side];
    std::vector<bool> is_right(trace.nodes.size());
    for (int node = trace.size() - 1; node >= 0; --node) {
      const auto is_same = [&](const auto& inner) {
        return inner.first == trace[node].shape.count() &&
               same_elements(values_[side].summaries[node], inner.second, inner.first);
      };
      is_right[node] = is_right[node] || (is_known(side, node) && std::ranges::any_of(inner_[opposite(side)], is_same));
      if (values_[side].equal[node] || !is_right[node]) continue;
      values_[side].matched[node] = true;
      for (const Value input : trace[node].inputs) is_right[input.node] = true;
    }
  }

  /// Those with other first values are still counterparts, whatever ops use them.
  void pair_parameters() {
    std::map<Key, int> unpaired;
    for (const Which side : both_sides) {
      for (int node = 0; node < traces_[side]->size(); ++node) {
        if (alignment_[side][node].kind != Node::Kind::read || alignment_[side].partners[node] != none) continue;
        const Key& key = alignment_[side][node].variable->key;
        if (side == Which::left) {
          if (!spliced_.contains(node)) unpaired.emplace(key, node);
        } else if (const auto ours = unpaired.extract(key)) {
          alignment_.left.partners[ours.mapped()] = node;
          alignment_.right.partners[node] = ours.mapped();
        }
      }
    }
  }

  /// Ops that only share a name would be patched piece by piece, and each piece would look like a cause.
  void keep_sure_pairs() {
    for (int theirs = 0; theirs < alignment_.right.trace.size(); ++theirs) {
      int& ours = alignment_.right.partners[theirs];
      if (ours != none && !alignment_.equal[theirs] && !is_sure_pair(ours, theirs))
        alignment_.left.partners[std::exchange(ours, none)] = none;
    }
  }

  bool is_sure_pair(int ours, int theirs) const {
    const Node& node = alignment_.right[theirs];
    if (node.kind == Node::Kind::read) return alignment_.left[ours].shape == node.shape;
    // Data that the left has for another purpose is not wrong itself, so the edit belongs to the op that uses it.
    if (!node.op) return node.kind != Node::Kind::data || !values_.right.equal[theirs] || values_.left.equal[ours];
    // An op that is told to leave out an output cannot stand in for one that gives it.
    return alignment_.left.signatures[ours].label == alignment_.right.signatures[theirs].label &&
           (picked_.left[ours] == picked_.right[theirs] ||
            differing_attributes(*alignment_.left[ours].op, *node.op).empty());
  }

  /// A value that the forward pass only saves for the backward pass has its effect there.
  void find_times(Which side) {
    const Trace& trace = *traces_[side];
    std::vector<int>& times = values_[side].times;
    times.assign(trace.nodes.size(), NodeValues::never);
    std::vector<bool> direct(trace.nodes.size());
    // Where the gradients agree, it does not matter by what other ways the sides have come to them.
    const bool loss_matters = std::ranges::any_of(
        apart_, [](const Key& key) { return key.group == Group::loss || key.group == Group::grad; });
    int last_loss = none;
    for (const Node& node : trace.nodes)
      last_loss = std::max(last_loss, node.in(Group::loss) ? node.inputs[0].node : none);
    for (int index = trace.size() - 1; index >= 0; --index) {
      const Node& node = trace[index];
      if (node.kind == Node::Kind::result && (apart_.contains(*node.key) || (loss_matters && node.in(Group::loss)))) {
        times[index] = std::ranges::max(node.inputs, {}, &Value::node).node + 1;
        direct[index] = node.in(Group::loss) || node.in(Group::output) || node.in(Group::state);
      }
      if (values_[side].equal[index]) times[index] = NodeValues::never;
      if (times[index] == NodeValues::never) continue;
      if (node.kind != Node::Kind::result && (direct[index] || index > last_loss)) times[index] = index;
      for (const Value input : node.inputs) {
        times[input.node] = std::min(times[input.node], times[index]);
        direct[input.node] = direct[input.node] || direct[index];
      }
    }
  }

  int time_of(const Edit& edit) const {
    if (edit.part == Edit::Part::presence) {
      const Node& result = edit.left != none ? alignment_.left[edit.left] : alignment_.right[edit.right];
      return apart_.contains(*result.key) ? NodeValues::never - 1 : NodeValues::never;
    }
    if (applied_.contains(identity_of(edit))) return NodeValues::never;
    const Node& node = alignment_.right[edit.right];
    if (node.kind == Node::Kind::result && !apart_.contains(*node.key)) return NodeValues::never;
    if (edit.part == Edit::Part::operand) {
      const int ours = alignment_.left[edit.left].inputs[edit.slot].node;
      const int theirs = node.inputs[edit.slot].node;
      const Shape& shape = alignment_.right[theirs].shape;
      if (is_known(Which::left, ours) && is_known(Which::right, theirs) && alignment_.left[ours].shape == shape &&
          same_tensors(values_.left.summaries[ours], values_.right.summaries[theirs], shape.count()))
        return NodeValues::never;
    }
    return values_.right.times[edit.right];
  }

  using EditIdentity = std::tuple<Edit::Part, int, int, std::size_t, std::vector<std::string_view>>;
  static EditIdentity identity_of(const Edit& edit) {
    return {edit.part, edit.left, edit.right, edit.slot, edit.attributes};
  }

  /// The changes that can still matter, the earliest first.
  std::vector<Described> describe_changes() {
    std::vector<std::pair<int, Change>> timed;
    for (Change& change : changes_between(alignment_)) {
      std::erase_if(change, [&](const Edit& edit) { return applied_.contains(identity_of(edit)); });
      std::ranges::stable_sort(change, {}, [&](const Edit& edit) { return time_of(edit); });
      if (!change.empty() && time_of(change.front()) != NodeValues::never)
        timed.emplace_back(time_of(change.front()), std::move(change));
    }
    std::ranges::stable_sort(timed, {}, [](const auto& entry) { return entry.first; });
    std::vector<Change> changes;
    changes.reserve(timed.size());
    for (auto& [time, change] : timed) changes.push_back(std::move(change));
    return search_.describe(alignment_, values_, std::move(changes));
  }

  /// Replays the right side with all patches so far and `edits`. False if that cannot run.
  bool try_patch(const std::vector<Edit>& edits) {
    std::vector<Edit> all = edits;
    for (const Suspect& cause : causes_) all.insert(all.end(), cause.edits.begin(), cause.edits.end());
    try {
      std::vector<int> places;
      Trace trace = splice(alignment_, all, &places);
      Summarised patched = search_.summarise(trace);
      for (int node = 0; node < traces_.right->size(); ++node)
        values_.right.summaries[node] = places[node] == none ? Summary() : patched.summaries[places[node]];
      spliced_.clear();
      for (int node = 0; node < traces_.left->size(); ++node) {
        if (places[traces_.right->size() + node] != none) spliced_.insert(node);
      }
      inner_.right = patched.inner;
      note_results(patched.results);
      patched_ = {std::move(trace), std::move(patched.summaries), std::move(places)};
      return true;
    } catch (const Error& error) {
      detail::log_debug(detail::text("a patch does not run: ", error.what()));
      return false;
    }
  }

  Round round_of(const std::vector<Edit>& change) const {
    Round round{{traces_.left, patched_ ? &patched_->trace : traces_.right}, values_, apart_};
    const auto place_of = [&](Which side, int node) {
      return side == Which::left || !patched_ || node == none ? node : patched_->places[node];
    };
    if (patched_) {
      const std::vector<bool> spliced(patched_->summaries.size(), true);
      round.values.right = {patched_->summaries, spliced, spliced};
      for (int node = 0; node < traces_.right->size(); ++node) {
        if (patched_->places[node] == none) continue;
        round.values.right.matched[patched_->places[node]] = values_.right.matched[node];
        round.values.right.equal[patched_->places[node]] = values_.right.equal[node];
      }
    }
    for (const Edit& edit : change) {
      if (edit.part == Edit::Part::presence) continue;
      Both<int> ends{};
      for (const Which side : both_sides) {
        const int node = edit.node(side);
        ends[side] =
            place_of(side, edit.part == Edit::Part::operand ? alignment_[side][node].inputs[edit.slot].node : node);
        round.changed[side].insert(ends[side]);
        for (const int each : edit.span(side)) round.changed[side].insert(place_of(side, each));
      }
      round.meetings.push_back(ends);
    }
    return round;
  }

  /// Once the last cause of the forward pass is known, what else differs there is only written otherwise.
  void settle(Described& front) {
    // Code that was patched in one place differs in its gradients too, and in whatever else it was written otherwise.
    const auto is_rewritten = [&](const Source& line) { return rewritten_.contains(line); };
    front.may_follow = front.may_follow || std::ranges::any_of(front.lines, is_rewritten);
    if (!front.is_doubtful || front.may_follow) return;
    const bool losses_differ = std::ranges::any_of(
        apart_, [](const Key& key) { return key.group == Group::loss || key.group == Group::output; });
    if (last_cause_ && losses_differ) {
      front.suspect = {last_cause_->finding, last_cause_->origins, std::move(front.suspect.edits)};
    } else if (std::optional<Described> refined = search_.refine(round_of(front.suspect.edits), front)) {
      if (refined->mends_losses) last_cause_ = refined->suspect;
      front.suspect = {refined->suspect.finding, refined->suspect.origins, std::move(front.suspect.edits)};
      front.may_follow =
          std::ranges::any_of(refined->lines, [&](const Source& line) { return stretched_.contains(line); });
      stretched_.merge(refined->lines);
    }
    rewritten_.insert(front.lines.begin(), front.lines.end());
  }

  /// False if nothing is left to patch.
  bool patch_earliest() {
    alignment_ = align(*traces_.left, *traces_.right, match_values());
    pair_parameters();
    keep_sure_pairs();
    part_crossing_pairs(alignment_);
    for (const Which side : both_sides) find_times(side);
    std::vector<Described> described = describe_changes();
    if (described.empty()) return false;
    // The backward pass is left until the forward pass agrees and it lines up by value, unless
    // the patch cannot run without it.
    std::vector<Suspect> suspects;
    std::vector<Suspect> followers;
    for (const Described& each : described)
      add_to_its_like(each.in_backward && !described.front().in_backward ? followers : suspects, each.suspect);
    std::ranges::copy(followers, std::back_inserter(suspects));
    // Shapes fit only once all that goes with them is patched, so twice as many suspects are tried each time.
    settle(described.front());
    suspects.front().origins = described.front().suspect.origins;
    std::vector<std::string> sites = std::move(suspects.front().finding.other_sites);
    suspects.front().finding = described.front().suspect.finding;
    suspects.front().finding.other_sites = std::move(sites);
    Suspect earliest = suspects.front();
    for (std::size_t taken = 1; !try_patch(earliest.edits);) {
      if (taken == suspects.size()) {
        causes_.push_back(suspects.front());
        return false;
      }
      for (const std::size_t end = std::min(2 * taken, suspects.size()); taken < end; ++taken)
        earliest.edits.insert(earliest.edits.end(), suspects[taken].edits.begin(), suspects[taken].edits.end());
    }
    detail::log_debug(detail::text("patched ", earliest.edits.size(), " edits at ", earliest.finding.first_source,
                                   ", which leaves ", apart_.size(), " results apart"));
    for (const Edit& edit : earliest.edits) applied_.insert(identity_of(edit));
    if (described.front().may_follow) {
      // Its origins are dropped, since they could join two causes that have nothing to do with each other.
      const auto is_plain_cause = [](const Described& each) { return each.in_backward && !each.may_follow; };
      const auto plain = std::ranges::find_if(described, is_plain_cause);
      const Suspect* cause = cause_behind(earliest);
      if (cause == nullptr && described.front().in_backward && plain != described.end()) cause = &plain->suspect;
      if (cause != nullptr) earliest = {cause->finding, cause->origins, std::move(earliest.edits)};
    }
    causes_.push_back(std::move(earliest));
    return true;
  }

  /// The earlier cause at the same origin, or else the latest that does harm.
  const Suspect* cause_behind(const Suspect& consequence) {
    for (const Suspect& cause : causes_) {
      if (std::ranges::find_first_of(cause.origins, consequence.origins) != cause.origins.end()) return &cause;
    }
    const auto harmful = std::find_if(causes_.rbegin(), causes_.rend(), [&](const Suspect& cause) {
      try {
        return !tolerance_.agrees(splice(alignment_, cause.edits));
      } catch (const Error&) {
        return true;
      }
    });
    return harmful == causes_.rend() ? nullptr : &*harmful;
  }

  Tolerance& tolerance_;
  ValueSearch search_;
  Both<const Trace*> traces_;
  /// A node with several outputs is known by the nodes that pick them out.
  Both<std::vector<std::set<AttributeValue>>> picked_;
  /// The left's nodes by their sums of squares.
  std::multimap<double, int> by_size_;
  Both<NodeValues> values_;
  Both<decltype(Summarised::inner)> inner_;
  /// The results that still differ.
  std::set<Key> apart_;
  Alignment alignment_;
  std::vector<Suspect> causes_;
  std::set<EditIdentity> applied_;
  /// The left's nodes that the patches have brought in. They must not pair with a node that now depends on them.
  std::set<int> spliced_;
  /// The right's trace with all patches so far, and where `splice` has put the nodes.
  struct Patched {
    Trace trace;
    std::vector<Summary> summaries;
    std::vector<int> places;
  };
  std::optional<Patched> patched_;
  std::optional<Suspect> last_cause_;
  /// The lines of the doubtful changes so far, and of the stretches that were found in them.
  std::set<Source> rewritten_;
  std::set<Source> stretched_;
};

}  // namespace

bool same_elements(const Summary& left, const Summary& right, std::int64_t count) {
  return std::abs(left.squares - right.squares) <= 2 * equal_within * left.squares &&
         std::abs(left.sum - right.sum) <= equal_within * std::sqrt(left.squares * static_cast<double>(count));
}

Proposals propose_by_value(Tolerance& tolerance, const ValueSearch& search) {
  return Search::propose(std::make_shared<Search>(tolerance, search));
}

int first_non_finite(const Trace& trace, const std::vector<Summary>& summaries, const Key& key) {
  const auto result = std::ranges::find(trace.nodes, key, &Node::key);
  int found = none;
  for (const Node* node = result == trace.nodes.end() ? nullptr : &*result; node != nullptr;) {
    // A NaN that was made from an infinity, such as a mask's, is the doing of the op that made it.
    const bool wants_nan = found != none && summaries[found].has_nan;
    const auto spoiled = std::ranges::find_if(node->inputs, [&](Value input) {
      return !summaries[input.node].finite && (summaries[input.node].has_nan || !wants_nan);
    });
    if (spoiled == node->inputs.end()) break;
    found = spoiled->node;
    node = &trace[found];
  }
  return found;
}

}  // namespace lockstep::parity
