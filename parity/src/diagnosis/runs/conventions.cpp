#include "diagnosis/runs/conventions.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <set>

#include "diagnosis/proof.hpp"
#include "diagnosis/runs/settings.hpp"

namespace lockstep::parity {
namespace {

/// Replays of the whole network cost as much as a step each, so a large model gets few: about 10^10 values in all.
constexpr double values_per_search = 1e10;
constexpr int most_replays = 1500;
constexpr int least_replays = 40;
constexpr int most_causes_per_stage = 4;

bool belongs_to(Stage stage, Group group) {
  if (stage == Stage::network) return group == Group::loss || group == Group::grad;
  return stage == Stage::statistics ? group == Group::state : group == Group::param || group == Group::opt;
}

/// How a trace's results fit the record's in one stage.
struct Fit {
  /// The sum over the tensors that are apart of 1 + log(excess), so 0 means that all fit.
  double misfit = std::numeric_limits<double>::infinity();
  std::set<Key> apart;
  Values results;
  /// For each tensor that is not equal: 1 over the difference that rounding explains.
  std::map<Key, double> weights;
};

struct Candidate {
  Setting setting;
  AttributeValue value;
  Fit fit;
};

double with_digits(double value, int digits) {
  std::array<char, 32> letters{};
  const char* end =
      std::to_chars(letters.data(), letters.data() + letters.size(), value, std::chars_format::scientific, digits - 1)
          .ptr;
  std::from_chars(letters.data(), end, value);
  return value;
}

class Search {
 public:
  Search(Tolerance& tolerance, const EarlierGradients& earlier_gradients)
      : tolerance_(tolerance),
        program_(tolerance.step().left),
        record_(tolerance.step().right.after),
        earlier_gradients_(earlier_gradients),
        trace_(program_.trace()) {
    double values = 1;
    for (const Node& node : trace_.nodes) values += static_cast<double>(node.shape.count());
    replays_per_stage_ = static_cast<int>(std::clamp<double>(values_per_search / values, least_replays, most_replays));
  }

  Conventions run() {
    // A wrong first update spoils the second loss of a step, so the updates come first.
    bool fits = true;
    for (const Stage stage : {Stage::update, Stage::network, Stage::statistics}) fits = search(stage) && fits;
    return {findings_, fits};
  }

 private:
  /// The optimizers' state depends on their settings in all earlier steps.
  Trace with_history(const Trace& trace) const {
    if (!earlier_gradients_) return trace;
    Values state;
    std::set<Key> slots;
    for (const auto& [key, value] : only(program_.before, Group::opt))
      state.emplace(*slots.insert(key).first, zeros_like(value));
    for (std::int64_t step = 1; step < program_.step; ++step)
      state = program_.replayer->replay(starting_from(trace, state),
                                        {.gradients = earlier_gradients_(step), .wanted = slots, .whole = true});
    return starting_from(trace, state);
  }

  Fit measure(const Trace& trace) {
    Fit fit;
    if (--replays_left_ < 0) return fit;
    try {
      fit.results = program_.replayer->replay(stage_ == Stage::update ? with_history(trace) : trace,
                                              {.gradients = tolerance_.gradients(), .wanted = wanted_, .whole = true});
    } catch (const Error&) {
      return fit;
    }
    Comparison comparison(fit.results, record_, [&](const Key& key) { return wanted_.contains(key); });
    tolerance_.excuse(comparison);
    fit.misfit = 0;
    for (const Gap& gap : comparison.gaps()) {
      if (gap.excess > 0) fit.weights[gap.key] = *gap.excess / gap.rms;
      if (!gap.diverged()) continue;
      fit.apart.insert(gap.key);
      fit.misfit += 1 + std::log(std::min(gap.excess.value_or(1e30), 1e30));
    }
    return fit;
  }

  /// For each tensor that is apart, how far along the line from `from` to `to` it comes closest to the record. The
  /// median ignores tensors that another setting spoils.
  std::optional<double> best_share(const Fit& from, const Fit& to) const {
    std::vector<double> shares;
    std::vector<double> by_losses;
    for (const auto& [key, weight] : from.weights) {
      if (!to.results.contains(key)) continue;
      const Tensor& start = from.results.at(key);
      const double step = distance(start, to.results.at(key)).rms;
      const double before = distance(start, record_.at(key)).rms;
      const double after = distance(to.results.at(key), record_.at(key)).rms;
      const double share = (before * before + step * step - after * after) / (2 * step * step);
      if (before * weight <= 1 || step * weight <= 1 || !std::isfinite(share)) continue;
      (key.group == Group::loss ? by_losses : shares).push_back(share);
    }
    // Gradients jump at every kink, and losses do not.
    if (!by_losses.empty()) shares = by_losses;
    if (shares.empty()) return std::nullopt;
    std::ranges::sort(shares);
    return shares[shares.size() / 2];
  }

  void consider(Candidate& best, const AttributeValue& value, const Fit& fit) const {
    if (fit.misfit < best.fit.misfit) best = {best.setting, value, fit};
  }

  /// The secant method, and then the shortest decimal that does as well.
  void solve(Candidate& best, const Fit& now) {
    const Setting setting = best.setting;
    const auto at = [&](double value) { return measure(with_value(trace_, setting, value)); };
    double previous = std::get<double>(setting.value);
    double value = std::get<double>(best.value);
    Fit previous_fit = now;
    Fit fit = best.fit;
    for (int round = 0; round < 10 && fit.misfit > 0; ++round) {
      const std::optional<double> share = best_share(fit, previous_fit);
      if (!share || std::abs(*share) < 1e-6) break;
      double next = value + *share * (previous - value);
      if (next < 0 && setting.kind != Setting::Kind::factor) next = value / 10;
      if (next >= 1 && setting.range == Setting::Range::share) next = 1 - (1 - value) / 10;
      previous = std::exchange(value, next);
      previous_fit = std::exchange(fit, at(value));
      consider(best, value, fit);
      if (round >= 3 && best.fit.misfit > 0.9 * now.misfit) return;
    }
    if (best.fit.misfit > 0.9 * now.misfit) return;
    for (int digits = 1; digits <= 6; ++digits) {
      const double brief = with_digits(std::get<double>(best.value), digits);
      if (const Fit briefly = at(brief); briefly.misfit <= 1.02 * best.fit.misfit) {
        best = {setting, brief, briefly};
        return;
      }
    }
  }

  Candidate best_value(const Setting& setting, const Fit& now, bool solving) {
    Candidate best{setting};
    for (const AttributeValue& choice : setting.choices) {
      if (choice != setting.value && best.fit.misfit > 0)
        consider(best, choice, measure(with_value(trace_, setting, choice)));
    }
    if (!solving || !setting.is_real() || best.fit.misfit == 0) return best;
    // Where kinks make the way rough, a round multiple may still hit the mark.
    for (const double factor : {2.0, 0.5, 10.0, 0.1, 5.0, 0.2}) {
      const double multiple = with_digits(factor * std::get<double>(setting.value), 6);
      if (setting.range == Setting::Range::size && best.fit.misfit > 0)
        consider(best, multiple, measure(with_value(trace_, setting, multiple)));
    }
    // A common value that does not help is too far off to start from.
    if (best.fit.misfit > 0.9 * now.misfit) {
      const double own = std::get<double>(setting.value);
      const double nearby = own == 0 ? 0.05 : 0.9 * own;
      best = {setting, nearby, measure(with_value(trace_, setting, nearby))};
    }
    if (!best.fit.results.empty()) solve(best, now);
    return best;
  }

  /// Common values are tried before any are solved for, and the whole model before single layers. None may spoil a
  /// tensor that fits.
  std::optional<Candidate> best_setting(const Fit& now) {
    std::optional<Candidate> best;
    const std::vector<Setting> settings = settings_of(trace_);
    for (const auto& [whole_model, solving] : {std::pair(true, false), {true, true}, {false, false}, {false, true}}) {
      for (const Setting& setting : settings) {
        if (setting.stage != stage_ || setting.whole_model != whole_model || (solving && !setting.is_real())) continue;
        Candidate candidate = best_value(setting, now, solving);
        if (candidate.fit.misfit == 0) return candidate;
        if (!std::ranges::includes(now.apart, candidate.fit.apart)) continue;
        if (candidate.fit.misfit < (best ? 0.95 * best->fit.misfit : 0.8 * now.misfit)) best = std::move(candidate);
      }
    }
    return best;
  }

  /// Returns whether the stage's tensors fit in the end.
  bool search(Stage stage) {
    stage_ = stage;
    wanted_.clear();
    for (const auto& [key, tensor] : record_) {
      if (belongs_to(stage, key.group) && tolerance_.step().selection(key)) wanted_.insert(key);
    }
    replays_left_ = stage == Stage::update ? 4 * replays_per_stage_ : replays_per_stage_;
    const Trace untouched = trace_;
    Fit now = measure(trace_);
    std::vector<Finding> found;
    std::size_t helpful = 0;
    while (now.misfit > 0 && found.size() < most_causes_per_stage) {
      const std::optional<Candidate> best = best_setting(now);
      if (!best) break;
      found.push_back(finding_for(trace_, best->setting, best->value));
      if (best->fit.apart.size() < now.apart.size()) helpful = found.size();
      trace_ = with_value(trace_, best->setting, best->value);
      now = best->fit;
    }
    // A setting that only brings tensors closer may just be imitating the true cause.
    for (const Finding& finding : std::span(found).first(helpful))
      findings_.push_back(prove(finding, tried(Evidence::replay, Outcome::apart, together_if(now.misfit == 0))));
    if (helpful == 0) trace_ = untouched;
    if (helpful > 0 && stage == Stage::update) trace_ = with_history(trace_);
    return now.misfit == 0;
  }

  Tolerance& tolerance_;
  const Turn& program_;
  const Values& record_;
  const EarlierGradients& earlier_gradients_;
  /// With the settings found so far.
  Trace trace_;
  std::set<Key> wanted_;
  Stage stage_ = Stage::network;
  int replays_per_stage_ = 0;
  int replays_left_ = 0;
  std::vector<Finding> findings_;
};

}  // namespace

Conventions find_conventions(Tolerance& tolerance, const EarlierGradients& earlier_gradients) {
  return Search(tolerance, earlier_gradients).run();
}

}  // namespace lockstep::parity
