#include "diagnosis/courses.hpp"

#include <algorithm>
#include <limits>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

Turn steered(Turn turn, const std::vector<Decision>& decisions) {
  turn.made_trace = std::make_shared<const Trace>(turn.trace().steered(decisions));
  return turn;
}

/// How much must change to make one trace the other, leaving their conditions aside.
std::size_t unlikeness(const Trace& left, const Trace& right) {
  const auto without_tests = [](const Trace& trace) {
    std::vector<Node> nodes = trace.nodes;
    for (Node& node : nodes) {
      if (node.kind == Node::Kind::result && is_test(*node.key)) node.kind = Node::Kind::op;
    }
    Trace rest = in_flow_order(std::move(nodes));
    rest.calls = trace.calls;
    return rest;
  };
  const Both<Trace> bare{without_tests(left), without_tests(right)};
  std::size_t total = 0;
  for (const Change& change : changes_between(align(bare.left, bare.right))) {
    for (const Edit& edit : change) total += 1 + edit.left_span.size() + edit.right_span.size();
  }
  return total;
}

/// The same with one side on another course, or the most there is if it cannot go that way.
std::size_t unlikeness_if(Which side, const std::vector<Decision>& told, const StepPair& step) {
  try {
    const Trace other = step[side].trace().steered(told);
    return side == Which::left ? unlikeness(other, step.right.trace()) : unlikeness(step.left.trace(), other);
  } catch (const Error&) {
    return std::numeric_limits<std::size_t>::max();
  }
}

using ByPath = std::map<std::string_view, const Decision*>;

ByPath by_path(const Trace& trace) {
  ByPath found;
  for (const Decision& decision : trace.decisions) found.emplace(decision.path, &decision);
  return found;
}

/// Both halves of the `cond` that `decision` is one of, the other way round.
std::vector<Decision> turned(const Trace& trace, const Decision& decision) {
  const auto around = [](std::string_view path) { return path.substr(0, path.rfind('/')); };
  std::vector<Decision> halves;
  for (const Decision& half : trace.decisions) {
    if (half.is_branch && half.place.source == decision.place.source && around(half.path) == around(decision.path))
      halves.emplace_back(half).rounds = 1 - half.rounds;
  }
  return halves;
}

/// The rounds that make a side more like the other than it is, if any do.
std::optional<std::int64_t> rounds_more_alike(Which side, const Decision& decision, std::size_t as_run,
                                              const StepPair& step) {
  if (decision.is_branch) {
    const bool is_closer = unlikeness_if(side, turned(step[side].trace(), decision), step) < as_run;
    return is_closer ? std::optional(1 - decision.rounds) : std::nullopt;
  }
  for (const int way : {1, -1}) {
    Decision other = decision;
    other.rounds += way;
    if (other.rounds >= 0 && unlikeness_if(side, {other}, step) < as_run) return other.rounds;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Parting> first_parting(const StepPair& step) {
  const ByPath on_right = by_path(step.right.trace());
  std::vector<Decision> told = step.left.trace().decisions;
  std::set<Source> kept;
  for (;;) {
    const auto parts = [&](const Decision& ours) {
      const auto theirs = on_right.find(ours.path);
      return !ours.scans_backwards && theirs != on_right.end() && theirs->second->rounds != ours.rounds;
    };
    const auto open = std::ranges::find_if(
        told, [&](const Decision& ours) { return parts(ours) && ours.is_branch && !kept.contains(ours.place.source); });
    if (open == told.end()) {
      const auto first = std::ranges::find_if(told, parts);
      if (first == told.end()) return std::nullopt;
      return Parting{{*first, *on_right.at(first->path)}, told};
    }
    // With the opposite condition and its branches exchanged, a `cond` does the same by always going the other way.
    const auto is_of_line = [&](const Decision& ours) { return ours.place.source == open->place.source; };
    const auto agrees = [&](const Decision& ours) {
      return is_of_line(ours) && on_right.contains(ours.path) && !parts(ours);
    };
    std::vector<Decision> others = told;
    std::erase_if(others, is_of_line);
    const auto is_more_alike = [&] {
      const std::size_t steered = unlikeness_if(Which::right, told, step);
      return steered != std::numeric_limits<std::size_t>::max() && unlikeness_if(Which::right, others, step) < steered;
    };
    if (std::ranges::none_of(told, agrees) && is_more_alike()) {
      told = std::move(others);
    } else {
      kept.insert(open->place.source);
    }
  }
}

std::optional<Finding> parting_from_host_code(const StepPair& step) {
  constexpr int most_tries = 32;
  std::optional<std::size_t> as_run;
  int tries = 0;
  for (const Which side : both_sides) {
    const ByPath theirs = by_path(step[opposite(side)].trace());
    for (const Decision& decision : step[side].trace().decisions) {
      if (decision.scans_backwards || theirs.contains(decision.path) || ++tries > most_tries) continue;
      if (!as_run) as_run = unlikeness(step.left.trace(), step.right.trace());
      const std::optional<std::int64_t> rounds = rounds_more_alike(side, decision, *as_run, step);
      if (!rounds) continue;
      Both<Decision> parting{decision, decision};
      parting[opposite(side)].rounds = *rounds;
      Finding finding = other_course(parting, step[side].trace());
      std::get<OtherCourse>(finding.what).in_host_code = opposite(side);
      return finding;
    }
  }
  return std::nullopt;
}

std::unique_ptr<SameCourse> SameCourse::of(const StepPair& step) {
  const std::optional<Parting> parting = first_parting(step);
  try {
    return parting ? std::make_unique<SameCourse>(step, *parting) : nullptr;
  } catch (const Error& error) {
    detail::log_info(detail::text("the right cannot be put on the left's course: ", error.what()));
    return nullptr;
  }
}

SameCourse::SameCourse(const StepPair& step, const Parting& first)
    : parting(first.at),
      turns{steered(step.left, first.course), steered(step.right, first.course)},
      tolerance({turns.left, turns.right, step.leader, step.shared, step.same_bits,
                 [selection = step.selection](const Key& key) { return !is_test(key) && selection(key); }}) {}

Finding other_course(const Both<Decision>& parting, const Trace& left) {
  const Place& place = parting.left.place;
  Finding finding{
      OtherCourse{place.function, parting.left.is_branch, {parting.left.rounds, parting.right.rounds}, place.source},
      left.site_of({.place = place, .step_name = parting.left.step_name}),
      {place.source, parting.right.place.source}};
  finding.round = place.round;
  return finding;
}

std::optional<Suspect> describe_scan(const Alignment& alignment, const Change& change) {
  const ByPath on_right = by_path(alignment.right.trace);
  for (const Decision& ours : alignment.left.trace.decisions) {
    const auto found = ours.scans_backwards ? on_right.find(ours.path) : on_right.end();
    if (found == on_right.end()) continue;
    const Both<Decision> scans{ours, *found->second};
    const bool opposed = scans.left.scans_backwards != scans.right.scans_backwards;
    if (!opposed && scans.left.rounds == scans.right.rounds) continue;
    const auto follows_on = [&](Which side, const Edit& edit) {
      const AlignedSide& own = alignment[side];
      const Place& scan = scans[side].place;
      const auto is_extra = [&](int node) {
        return own[node].place.round.loop == scan.source && own[node].place.round.number > scans[opposite(side)].rounds;
      };
      const auto is_scans_own = [&](int node) {
        return own[node].place.source == scan.source && own[node].place.function == scan.function;
      };
      if (!opposed) return std::ranges::any_of(edit.span(side), is_extra);
      return edit.part == Edit::Part::operand &&
             (is_scans_own(edit.node(side)) || is_scans_own(own[edit.node(side)].inputs[edit.slot].node));
    };
    const auto follows = [&](const Edit& edit) {
      return follows_on(Which::left, edit) || follows_on(Which::right, edit);
    };
    if (std::ranges::none_of(change, follows)) continue;
    Finding finding = other_course(scans, alignment.left.trace);
    std::get<OtherCourse>(finding.what).backwards = {*scans.left.scans_backwards, *scans.right.scans_backwards};
    return Suspect{finding, {{Origin::Topic::ops, finding.sources}}};
  }
  return std::nullopt;
}

bool decides_as_left(const SameCourse& course, const Alignment& alignment, const std::vector<Edit>& edits) {
  const auto& [ours, theirs] = course.parting;
  const std::int64_t done = std::min(ours.rounds, theirs.rounds);
  const Key key = test_key(ours.path, done);
  const Turn& right = course.turns.right;
  try {
    const Values tests = right.replayer->replay(splice(alignment, edits), {.dtype = right.precision.dtype,
                                                                           .gradients = course.tolerance.gradients(),
                                                                           .wanted = std::set{key},
                                                                           .whole = true});
    return tests.contains(key) && (tests.at(key).item() != 0) == (ours.rounds > done);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::parity
