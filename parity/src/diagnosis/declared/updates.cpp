#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "diagnosis/declared/diagnosis.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::declared {
namespace {

using detail::text;
using Kind = Declared::Kind;

/// A parameter's values under "", and its slots under their names.
using State = std::map<std::string, Numbers>;

constexpr std::array<const char*, 7> state_keys{"", "m", "v", "v_max", "momentum", "square", "mean"};

Key key_in(const std::string& path, const std::string& slot) {
  return slot.empty() ? Key{Group::param, path} : Key{Group::opt, text(path, '/', slot)};
}

State state_of(const Values& tensors, const std::string& path) {
  State state;
  for (const char* key : state_keys) state[key] = numbers_of(tensors, key_in(path, key));
  return state;
}

// Each of these updates the slots, and replaces the gradient by what the learning rate multiplies.

void adam(const Settings& settings, State& state, Numbers& gradient, double step) {
  const double beta1 = setting(settings, "beta1").number;
  const double beta2 = setting(settings, "beta2").number;
  const bool amsgrad = setting(settings, "amsgrad").number != 0;
  const double correction1 = 1 - std::pow(beta1, step);
  const double correction2 = std::sqrt(1 - std::pow(beta2, step));
  const double epsilon =
      setting(settings, "epsilon").number / (setting(settings, "epsilon_place").text == "root" ? correction2 : 1);
  Numbers& m = state["m"];
  Numbers& v = state["v"];
  Numbers& largest = state["v_max"];
  for (std::size_t index = 0; index < gradient.size(); ++index) {
    m[index] = beta1 * m[index] + (1 - beta1) * gradient[index];
    v[index] = beta2 * v[index] + (1 - beta2) * gradient[index] * gradient[index];
    largest[index] = amsgrad ? std::max(largest[index], v[index]) : v[index];
    gradient[index] = m[index] / correction1 / (std::sqrt(largest[index]) / correction2 + epsilon);
  }
}

void sgd(const Settings& settings, State& state, Numbers& gradient) {
  const double momentum = setting(settings, "momentum").number;
  const bool nesterov = setting(settings, "nesterov").number != 0;
  Numbers& sum = state["momentum"];
  // PyTorch does not dampen the first gradient.
  const double taken = sum == Numbers(sum.size()) ? 1 : 1 - setting(settings, "dampening").number;
  for (std::size_t index = 0; index < gradient.size(); ++index) {
    sum[index] = momentum * sum[index] + taken * gradient[index];
    gradient[index] = nesterov ? gradient[index] + momentum * sum[index] : sum[index];
  }
}

void rmsprop(const Settings& settings, State& state, Numbers& gradient) {
  const double rho = setting(settings, "rho").number;
  const double momentum = setting(settings, "momentum").number;
  const double epsilon = setting(settings, "epsilon").number;
  const bool centered = setting(settings, "centered").number != 0;
  const bool outside = setting(settings, "epsilon_place").text == "root";
  Numbers& square = state["square"];
  Numbers& mean = state["mean"];
  Numbers& sum = state["momentum"];
  for (std::size_t index = 0; index < gradient.size(); ++index) {
    square[index] = rho * square[index] + (1 - rho) * gradient[index] * gradient[index];
    mean[index] = rho * mean[index] + (1 - rho) * gradient[index];
    const double variance = square[index] - (centered ? mean[index] * mean[index] : 0);
    const double root = outside ? std::sqrt(variance) + epsilon : std::sqrt(variance + epsilon);
    gradient[index] = sum[index] = momentum * sum[index] + gradient[index] / root;
  }
}

/// The state after the step's updates of one parameter, in f64; empty for an optimizer that is not known.
State recompute(const Side& side, const std::string& path, const std::string& kind,
                const std::vector<Settings>& updates) {
  if (kind != "adam" && kind != "sgd" && kind != "rmsprop") return {};
  State state = state_of(side.before, path);
  Numbers& weight = state[""];
  for (auto& [key, values] : state) values.resize(weight.size());
  const Numbers steps = numbers_of(side.before, key_in(path, "step"));
  int count = 0;
  for (const Settings& settings : updates) {
    ++count;
    Numbers gradient = numbers_of(side.applied, {Group::grad, path, count});
    if (gradient.size() != weight.size()) return {};
    const double penalty = setting(settings, "l2").number;
    for (std::size_t index = 0; index < weight.size(); ++index) gradient[index] += penalty * weight[index];
    if (kind == "adam") adam(settings, state, gradient, (steps.empty() ? 0 : steps[0]) + count);
    if (kind == "sgd") sgd(settings, state, gradient);
    if (kind == "rmsprop") rmsprop(settings, state, gradient);
    const double rate = setting(settings, "learning_rate").number;
    const double decay = setting(settings, "weight_decay").number;
    for (std::size_t index = 0; index < weight.size(); ++index) {
      weight[index] -= rate * (gradient[index] + decay * weight[index]);
    }
  }
  return state;
}

/// One side's updates of one parameter.
struct History {
  History(const Side& recorded, const std::string& parameter) : step(recorded), path(parameter) {
    for (const Update& update : step.says.updates) {
      if (std::ranges::count(update.parameters, path) == 0) continue;
      if (first == nullptr) first = &update;
      settings.push_back(update.settings);
    }
  }

  /// What the record holds, what its settings predict, and what they would with `key` as the other side has it.
  struct Trial {
    State recorded;
    State expected;
    State otherwise;
  };
  Trial try_other(const std::string& key, const History& other) const {
    std::vector<Settings> patched = settings;
    for (std::size_t index = 0; index < patched.size(); ++index)
      patched[index][key] = setting(other.settings[index], key);
    return {state_of(step.after, path), recompute(step, path, first->kind, settings),
            recompute(step, path, first->kind, patched)};
  }

  const Side& step;
  std::string path;
  const Update* first = nullptr;
  std::vector<Settings> settings;
};

enum class Effect { shown, absent, unknown };

Effect effect_of(const Divergence& divergence, const std::string& setting_key, const History& left,
                 const History& right) {
  History::Trial mine = left.try_other(setting_key, right);
  History::Trial theirs = right.try_other(setting_key, left);
  for (const char* key : state_keys) {
    if (!divergence.diverged.contains(key_in(left.path, key))) continue;
    // An effect may be lost in one side's rounding: a tiny epsilon's place does not show.
    if (decides(mine.recorded[key], mine.expected[key], mine.otherwise[key]) ||
        decides(theirs.recorded[key], theirs.expected[key], theirs.otherwise[key])) {
      return Effect::shown;
    }
  }
  const auto understood = [](History::Trial& trial, const History& side) {
    return decides(trial.recorded[""], trial.expected[""], numbers_of(side.step.before, key_in(side.path, "")));
  };
  return understood(mine, left) && understood(theirs, right) ? Effect::absent : Effect::unknown;
}

void examine(Divergence& divergence, const History& left, const History& right) {
  const auto add = [&](const Declared& what, bool confirmed = false) {
    const auto line = [](const History& side) { return side.first == nullptr ? Source() : side.first->source; };
    divergence.add(what, layer_of(key_in(left.path, "")), {line(left), line(right)}, confirmed);
  };
  const auto count = [](const History& side) { return DeclaredValue{"", static_cast<double>(side.settings.size())}; };
  if (count(left) != count(right)) return add({.kind = Kind::parameter_updates, .values = {count(left), count(right)}});
  if (left.first->kind != right.first->kind)
    return add({.kind = Kind::optimizer, .values = {{left.first->kind}, {right.first->kind}}});
  for (std::size_t index = 0; index < left.settings.size(); ++index) {
    for (const std::string& key : differing(left.settings[index], right.settings[index])) {
      const Effect effect = effect_of(divergence, key, left, right);
      if (effect != Effect::absent)
        add(setting_of(left.first->kind, key, left.settings[index], right.settings[index]), effect == Effect::shown);
    }
  }
}

}  // namespace

void examine_updates(Divergence& divergence) {
  if (divergence.left.says.updates.empty() || divergence.right.says.updates.empty()) return;
  std::set<std::string> seen;
  for (const Side* side : {&divergence.left, &divergence.right}) {
    for (const Update& update : side->says.updates) {
      for (const std::string& path : update.parameters) {
        const auto has = [&](const Side& one) { return one.after.contains(key_in(path, "")); };
        const auto differs = [&](const char* key) { return divergence.diverged.contains(key_in(path, key)); };
        if (seen.insert(path).second && std::ranges::any_of(state_keys, differs) && has(divergence.left) &&
            has(divergence.right)) {
          examine(divergence, History(divergence.left, path), History(divergence.right, path));
        }
      }
    }
  }
}

}  // namespace lockstep::parity::declared
