#include <algorithm>
#include <cmath>
#include <map>

#include "diagnosis/declared/diagnosis.hpp"

namespace lockstep::parity::declared {
namespace {

using Kind = Declared::Kind;

/// The nth call of one layer on both sides.
struct Pair {
  const LayerCall& left;
  const LayerCall& right;

  Both<Source> sources() const { return {left.source, right.source}; }
};

std::vector<Pair> pair_calls(const Divergence& divergence) {
  std::multimap<std::string, const LayerCall*> waiting;
  for (const LayerCall& call : divergence.right.says.layers) waiting.emplace(call.path, &call);
  std::vector<Pair> pairs;
  for (const LayerCall& call : divergence.left.says.layers) {
    const auto other = waiting.lower_bound(call.path);
    if (other == waiting.end() || other->first != call.path) continue;
    pairs.push_back({call, *other->second});
    waiting.erase(other);
  }
  return pairs;
}

bool has_outputs(const Pair& pair) { return pair.left.output && pair.right.output; }

/// A batch norm's output, on the guess that its input is the output of the call before it.
Numbers normalized(const Side& side, const LayerCall& call, bool eval, double epsilon) {
  if (call.kind != "batch_norm" || &call == side.says.layers.data()) return {};
  const auto variable = [&](Group group, const char* name) {
    return numbers_of(side.before, {group, call.path + name});
  };
  Numbers x = numbers_of(side.after, (&call - 1)->output.value_or(Key()));
  Numbers mean = variable(Group::state, "/moving_mean");
  Numbers variance = variable(Group::state, "/moving_variance");
  const Numbers gamma = variable(Group::param, "/gamma");
  const Numbers beta = variable(Group::param, "/beta");
  const std::size_t channels = mean.size();
  if (channels == 0 || variance.size() != channels || x.size() % channels != 0) return {};
  if (!eval) {
    const double share = static_cast<double>(channels) / static_cast<double>(x.size());
    mean = variance = Numbers(channels);
    for (std::size_t index = 0; index < x.size(); ++index) mean[index % channels] += share * x[index];
    for (std::size_t index = 0; index < x.size(); ++index) {
      variance[index % channels] += share * std::pow(x[index] - mean[index % channels], 2);
    }
  }
  for (std::size_t index = 0; index < x.size(); ++index) {
    const std::size_t channel = index % channels;
    x[index] = (x[index] - mean[channel]) / std::sqrt(variance[channel] + epsilon);
    x[index] = x[index] * (channel < gamma.size() ? gamma[channel] : 1) + (channel < beta.size() ? beta[channel] : 0);
  }
  return x;
}

/// Whether each side's output fits its own phase or epsilon, and not the other side's.
bool recomputed(const Divergence& divergence, const Pair& pair, bool swap_phase) {
  const auto fits = [&](const Side& side, const LayerCall& own, const LayerCall& other) {
    const double epsilon = setting(own.settings, "epsilon").number;
    const bool eval = own.phase == "eval";
    return decides(numbers_of(side.after, own.output.value_or(Key())), normalized(side, own, eval, epsilon),
                   swap_phase ? normalized(side, own, !eval, epsilon)
                              : normalized(side, own, eval, setting(other.settings, "epsilon").number));
  };
  return fits(divergence.left, pair.left, pair.right) && fits(divergence.right, pair.right, pair.left);
}

bool drops(const LayerCall& call) {
  return call.kind == "dropout" && call.phase == "train" && setting(call.settings, "rate").number > 0;
}

bool phases_compute_differently(const Pair& pair) {
  if (pair.left.phase.empty() || pair.right.phase.empty()) return false;
  if (pair.left.kind == "dropout") return pair.left.phase != pair.right.phase && drops(pair.left) != drops(pair.right);
  return (pair.left.phase == "eval") != (pair.right.phase == "eval");
}

/// Adds the layer's causes and says whether it has any. Padding can be spelt in ways that come to the same, so it
/// counts only where it is `suspect`.
bool blame_settings(Divergence& divergence, const Pair& pair, bool suspect) {
  if (pair.left.kind != pair.right.kind) return false;
  bool blamed = phases_compute_differently(pair);
  if (blamed) {
    const auto line = [](const LayerCall& call) { return call.phase_source ? call.phase_source : call.source; };
    divergence.add({.kind = Kind::phase, .owner = pair.left.kind, .values = {{pair.left.phase}, {pair.right.phase}}},
                   pair.left.path, {line(pair.left), line(pair.right)}, recomputed(divergence, pair, true));
  }
  for (const std::string& key : differing(pair.left.settings, pair.right.settings)) {
    if (key == "momentum" || key == "stored_variance" || (key == "padding" && !suspect)) continue;
    if (key == "rate" && pair.left.phase == "eval" && pair.right.phase == "eval") continue;
    divergence.add(setting_of(pair.left.kind, key, pair.left.settings, pair.right.settings), pair.left.path,
                   pair.sources(), key == "epsilon" && recomputed(divergence, pair, false));
    blamed = true;
  }
  return blamed;
}

/// The first layer that differs declares nothing that would explain it.
Declared unexplained(const Divergence& divergence, const Pair& pair, const std::vector<std::string>& previous) {
  if (drops(pair.left) && drops(pair.right)) return {Kind::dropout_mask};
  const Both<DeclaredValue> kinds{{pair.left.kind}, {pair.right.kind}};
  if (pair.left.kind != pair.right.kind && divergence.left.framework == divergence.right.framework)
    return {.kind = Kind::layer, .values = kinds};
  const std::int64_t flattened =
      pair.left.flattened == pair.right.flattened ? 0 : std::max(pair.left.flattened, pair.right.flattened);
  return {.kind = Kind::output, .owner = pair.left.path, .values = kinds, .names = previous, .flattened = flattened};
}

Note where_outputs_agree(const Divergence& divergence, const std::vector<Pair>& pairs) {
  if (std::ranges::none_of(pairs, has_outputs)) return note::Hint::no_layer_outputs;
  return divergence.in(Group::loss) ? note::Hint::outputs_agree_loss_differs
                                    : note::Hint::outputs_agree_gradients_differ;
}

}  // namespace

void examine_layers(Divergence& divergence) {
  const std::vector<Pair> pairs = pair_calls(divergence);
  if (pairs.empty() || !divergence.flow_diverged()) return;
  const auto differs = [&](const Pair& pair) {
    return has_outputs(pair) && divergence.diverged.contains(*pair.left.output);
  };
  const auto first = std::ranges::find_if(pairs, differs);
  divergence.found.notes.push_back(first == pairs.end() ? where_outputs_agree(divergence, pairs)
                                                        : note::FirstOutput{first->left.path});
  if (first == pairs.end() && std::ranges::any_of(pairs, has_outputs)) return;

  // A small effect, such as an epsilon's, may pass for rounding at its own layer and show only later.
  bool explained = false;
  std::vector<std::string> previous;
  for (auto pair = pairs.begin(); pair != pairs.end(); ++pair) {
    explained = blame_settings(divergence, *pair, pair == first || first == pairs.end()) || explained;
    if (pair == first && !explained)
      divergence.add(unexplained(divergence, *pair, previous), pair->left.path, pair->sources());
    if (has_outputs(*pair)) previous = {pair->left.path};
  }
}

}  // namespace lockstep::parity::declared
