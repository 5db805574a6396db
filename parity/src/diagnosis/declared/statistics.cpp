#include <algorithm>
#include <cmath>
#include <numeric>

#include "diagnosis/declared/diagnosis.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::declared {
namespace {

using detail::text;
using Kind = Declared::Kind;

/// One side's batch norm over the step.
struct Norm {
  Norm(const Side& recorded, const std::string& layer_path) : side(recorded), path(layer_path) {
    for (const LayerCall& call : side.says.layers) {
      if (call.path != path) continue;
      if (layer.path.empty()) layer = call;
      phases.insert(call.phase);
      writes += call.phase == "train" ? 1 : 0;
    }
  }

  Key key(const char* statistic) const { return {Group::state, text(path, '/', statistic)}; }
  Numbers before(const char* statistic) const { return numbers_of(side.before, key(statistic)); }
  Numbers after(const char* statistic) const { return numbers_of(side.after, key(statistic)); }
  bool moved() const {
    return before("moving_mean") != after("moving_mean") || before("moving_variance") != after("moving_variance");
  }
  /// The share of the statistics that the whole step keeps.
  double kept() const { return std::pow(setting(layer.settings, "momentum").number, std::max(writes, 1)); }

  /// The batch's statistic, worked back from the update.
  Numbers batch(const char* statistic) const {
    return blend(-kept() / (1 - kept()), before(statistic), after(statistic));
  }
  Numbers updated_with(const char* statistic, const Numbers& batch) const {
    return blend(kept(), before(statistic), batch);
  }

  static Numbers blend(double share, Numbers first, const Numbers& second) {
    if (first.size() != second.size()) return {};
    for (std::size_t index = 0; index < first.size(); ++index) {
      first[index] = share * first[index] + (1 - share) * second[index];
    }
    return first;
  }

  const Side& side;
  std::string path;
  LayerCall layer;
  std::set<std::string> phases;
  int writes = 0;
};

bool momentum_fits(const Norm& left, const Norm& right, const char* statistic) {
  return decides(right.after(statistic), right.updated_with(statistic, left.batch(statistic)), left.after(statistic));
}

/// Whether the one side's batch variance is n / (n - 1) times the other's.
bool correction_fits(const Divergence& divergence, const Norm& corrected, const Norm& biased) {
  const Numbers larger = corrected.batch("moving_variance");
  const Numbers smaller = biased.batch("moving_variance");
  double ratio = std::reduce(larger.begin(), larger.end()) / std::reduce(smaller.begin(), smaller.end());
  if (const Tensor* output = find(corrected.side.after, corrected.layer.output.value_or(Key()))) {
    const double count = static_cast<double>(output->count()) / static_cast<double>(larger.size());
    ratio = count / (count - 1);
  } else if (divergence.flow_diverged() || ratio <= 1) {
    return false;
  }
  return decides(larger, Norm::blend(ratio, smaller, Numbers(smaller.size())), smaller);
}

void examine(Divergence& divergence, const Norm& left, const Norm& right) {
  const bool phases_known = !left.layer.phase.empty() && !right.layer.phase.empty();
  if (phases_known && left.phases.contains("eval") != right.phases.contains("eval")) return;
  const Both<Source> sources{left.layer.source, right.layer.source};
  const auto counts = [](Kind kind, int ours, int theirs) {
    return Declared{.kind = kind, .values = {{"", 1.0 * ours}, {"", 1.0 * theirs}}};
  };
  if (left.moved() != right.moved()) {
    Declared what = counts(Kind::statistics_moved, left.moved(), right.moved());
    if ((left.moved() ? right : left).kept() == 1) what.setting = "momentum";
    return divergence.add(what, left.path, sources, true);
  }
  if (phases_known && left.writes != right.writes)
    return divergence.add(counts(Kind::statistics_updates, left.writes, right.writes), left.path, sources);

  const std::vector<std::string> keys = differing(left.layer.settings, right.layer.settings);
  const auto add = [&](const std::string& key, bool confirmed) {
    divergence.add(setting_of("batch_norm", key, left.layer.settings, right.layer.settings), left.path, sources,
                   confirmed);
  };
  const bool momentum = std::ranges::count(keys, "momentum") > 0;
  if (momentum) {
    add("momentum", momentum_fits(left, right, "moving_mean") || momentum_fits(left, right, "moving_variance"));
  }
  if (std::ranges::count(keys, "stored_variance") > 0 && divergence.diverged.contains(left.key("moving_variance"))) {
    const bool left_corrects = setting(left.layer.settings, "stored_variance").text == "corrected";
    const bool fits =
        left_corrects ? correction_fits(divergence, left, right) : correction_fits(divergence, right, left);
    if (fits || (!momentum && !divergence.flow_diverged())) add("stored_variance", fits);
  }
}

}  // namespace

void examine_statistics(Divergence& divergence) {
  std::set<std::string> seen;
  for (const LayerCall& call : divergence.left.says.layers) {
    if (call.kind != "batch_norm" || !seen.insert(call.path).second) continue;
    const Norm left(divergence.left, call.path);
    const Norm right(divergence.right, call.path);
    const auto differs = [&](const char* statistic) {
      return divergence.diverged.contains(left.key(statistic)) && !left.after(statistic).empty() &&
             left.after(statistic).size() == right.after(statistic).size();
    };
    if (differs("moving_mean") || differs("moving_variance")) examine(divergence, left, right);
  }
}

}  // namespace lockstep::parity::declared
