#include "diagnosis/equivalence.hpp"

#include <algorithm>
#include <set>

#include "diagnosis/changes.hpp"

namespace lockstep::parity {
namespace {

using Pairs = std::vector<std::pair<int, int>>;

/// Of each span, since every one is held against every other and all their values are kept.
constexpr std::size_t most_probes = 32;
constexpr double closeness = 1e-4;

void pair(Alignment& alignment, int left, int right) {
  if (alignment.left.partners[left] != none || alignment.right.partners[right] != none) return;
  alignment.left.partners[left] = right;
  alignment.right.partners[right] = left;
}

/// Ops can be paired by their names alone where a formula is rewritten. That shows as operands that differ in several
/// places at once, and then all the ops of those lines are in doubt.
Pairs part_doubtful_pairs(Alignment& alignment) {
  std::set<std::uint64_t> lines;
  for (const Change& change : changes_between(alignment)) {
    const auto rewires = [&](const Edit& edit) {
      return edit.part == Edit::Part::operand && alignment.left[edit.left].op;
    };
    if (std::ranges::count_if(change, rewires) < 2) continue;
    for (const Edit& edit : change) {
      if (rewires(edit)) lines.insert(alignment.left.signatures[edit.left].place);
    }
  }
  Pairs doubtful;
  for (int left = 0; left < alignment.left.trace.size(); ++left) {
    const int right = alignment.left.partners[left];
    if (right == none || alignment.equal[right] || !alignment.left[left].op ||
        !lines.contains(alignment.left.signatures[left].place))
      continue;
    doubtful.emplace_back(left, right);
    alignment.left.partners[left] = alignment.right.partners[right] = none;
  }
  return doubtful;
}

/// Only an op with one output can stand in for any other.
std::vector<bool> replaceable(const AlignedSide& side) {
  std::vector<bool> fit;
  for (const Node& node : side.trace.nodes) {
    fit.push_back(node.op && is_floating(node.dtype) && side.signatures[fit.size()].sources != 0);
    for (const Value input : node.inputs) fit[input.node] = fit[input.node] && input.output == 0;
  }
  return fit;
}

std::vector<int> probes_in(std::vector<int> span, const std::vector<bool>& fit) {
  std::erase_if(span, [&](int node) { return !fit[node]; });
  span.resize(std::min(span.size(), most_probes));
  return span;
}

/// For each edit, the pairs that are worth trying, the latest first.
std::vector<Pairs> candidates_in(const Alignment& alignment) {
  const std::vector<bool> on_left = replaceable(alignment.left);
  const std::vector<bool> on_right = replaceable(alignment.right);
  std::vector<Pairs> all;
  for (const Change& change : changes_between(alignment)) {
    for (const Edit& edit : change) {
      Pairs pairs;
      for (const int left : probes_in(edit.left_span, on_left)) {
        for (const int right : probes_in(edit.right_span, on_right)) {
          if (alignment.left[left].shape == alignment.right[right].shape) pairs.emplace_back(left, right);
        }
      }
      if (!pairs.empty()) all.push_back(std::move(pairs));
    }
  }
  return all;
}

bool pair_by_values(Alignment& alignment, const Replayer& replayer, const Values& gradients) {
  const std::vector<Pairs> candidates = candidates_in(alignment);
  if (candidates.empty()) return false;
  std::set<int> on_left;
  std::set<int> on_right;
  for (const Pairs& pairs : candidates) {
    for (const auto& [left, right] : pairs) {
      on_left.insert(left);
      on_right.insert(right);
    }
  }
  Values values;
  try {
    values = replayer.replay(side_by_side(alignment, on_left, on_right), {.dtype = DType::f32, .gradients = gradients});
  } catch (const Error&) {
    return false;
  }
  bool paired = false;
  for (const Pairs& pairs : candidates) {
    const auto equal = std::ranges::find_if(pairs, [&](const auto& nodes) {
      const Tensor& ours = values.at(probe_key(Which::left, nodes.first));
      const Tensor& theirs = values.at(probe_key(Which::right, nodes.second));
      return ours.shape() == theirs.shape() && distance(ours, theirs).rms < closeness * root_mean_square(ours);
    });
    if (equal == pairs.end()) continue;
    pair(alignment, equal->first, equal->second);
    paired = true;
  }
  return paired;
}

}  // namespace

bool pair_equivalents(Alignment& alignment, const Replayer& replayer, const Values& gradients) {
  const Pairs doubtful = part_doubtful_pairs(alignment);
  const bool paired = pair_by_values(alignment, replayer, gradients);
  for (const auto& [left, right] : doubtful) pair(alignment, left, right);
  return paired;
}

}  // namespace lockstep::parity
