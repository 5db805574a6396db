#include "diagnosis/script/precision.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compare/tolerance.hpp"
#include "diagnosis/script/stories.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using RoundingPlace = PrecisionSearch::Place;

/// Each costs about twenty replays.
constexpr std::size_t most_suspects = 8;
constexpr std::size_t typical_sample = 5;

Finding rounding_at(const Rounding& rounding, const Site& site, const Source& line) {
  return {.what = rounding, .site = layer_path(site), .first_source = line, .library_source = site.library};
}

std::string_view coarsest_format(const Trace& trace, const std::vector<int>& nodes) {
  std::string_view coarsest;
  for (const int node : nodes) {
    std::vector<std::string_view> formats = payload_of(trace[node]).formats;
    for (const Value input : trace[node].inputs) formats.push_back(format_of(trace, input));
    for (const std::string_view format : formats) coarsest = ulp_of(format) > ulp_of(coarsest) ? format : coarsest;
  }
  return coarsest;
}

/// Rounding on the way to the gradients.
class PlaceSearch {
 public:
  explicit PlaceSearch(const Script& script)
      : script_(script),
        trace_(script.as_run().trace),
        given_(real_weights(script.as_run())),
        facts_(trace_.nodes.size()),
        free_(trace_.nodes.size()) {
    for (const StateTensor& tensor : script.as_run().state) {
      if (tensor.gradient) gradients_.push_back(*tensor.gradient);
      if (tensor.gradient) weights_.insert(tensor.before);
    }
    for (const Output* output : traced_floats(script.as_run())) gradients_.push_back(*output->value);
    for (int index = 0; index < trace_.size(); ++index) classify(index);
    find_places();
  }

  std::vector<Finding> run(std::map<RoundingPlace, double>& examined) {
    std::vector<Finding> findings;
    std::set<std::size_t> tried;
    for (const auto& [value, error] : suspects()) {
      double& known = examined[key_of(value.node)];
      if (error <= 2 * known || tried.size() == most_suspects) continue;
      known = error;
      const std::size_t place = facts_[value.node].backward ? facts_[value.node].place : culprit_of(value, error);
      if (!tried.insert(place).second) continue;
      if (std::optional<Finding> finding = examine(place, value)) return {std::move(*finding)};
    }
    return findings;
  }

 private:
  static constexpr std::size_t nowhere = SIZE_MAX;
  struct Facts {
    /// What a script does to its gradients counts as backward too.
    bool backward = false;
    bool of_data = false;
    bool of_weights = false;
    std::size_t place = nowhere;
  };

  void classify(int index) {
    const Node& node = trace_[index];
    Facts& own = facts_[index];
    own = {site_of(node).stage != Stage::forward && node.op, node.kind == Node::Kind::data};
    // Without training nothing marks the weights, so all floats that are given count as such.
    own.of_weights = own.of_data && script_.step().predicts() && ulp_of(node) > 0;
    for (const Value input : node.inputs) {
      const Facts other =
          given_.contains(input) || weights_.contains(input) ? Facts{false, true, true} : facts_[input.node];
      own = {own.backward || other.backward, own.of_data || other.of_data, own.of_weights || other.of_weights};
    }
    // What is worked out from constants alone has no ties to break, and a cast to whole numbers is no decision.
    const bool makes_whole = node.op && node.inputs.size() == 1 && payload_of(node).formats[0].starts_with("int") &&
                             node.shape == shape_of(trace_, node.inputs[0]) && !own.of_weights;
    free_[index] = !own.of_data || makes_whole;
  }

  RoundingPlace key_of(int node) const {
    const Site& site = site_of(trace_[node]);
    return {innermost(site.lines), site.library, facts_[node].backward, trace_[node].op->name};
  }

  std::vector<bool> leading_to(const std::vector<Value>& values) const {
    std::vector<bool> found(trace_.nodes.size());
    for (const Value value : values) found[value.node] = true;
    for (int index = trace_.size() - 1; index >= 0; --index) {
      for (const Value input : trace_[index].inputs)
        found[input.node] = found[input.node] || (found[index] && !given_.contains(input));
    }
    return found;
  }

  void find_places() {
    const std::vector<bool> needed = leading_to(gradients_);
    std::map<RoundingPlace, std::size_t> numbers;
    for (int index = 0; index < trace_.size(); ++index) {
      const Node& node = trace_[index];
      if (!needed[index] || !node.op) continue;
      for (const Value input : node.inputs) {
        if (facts_[input.node].backward == facts_[index].backward) used_.insert(input);
      }
      if (ulp_of(node) == 0 || payload_of(node).is_view || node.op->name.starts_with('@')) continue;
      facts_[index].place = numbers.try_emplace(key_of(index), places_.size()).first->second;
      places_.resize(numbers.size());
      places_[facts_[index].place].push_back(index);
    }
    used_.insert(gradients_.begin(), gradients_.end());
  }

  /// With these places in their real formats, and all else in f64.
  std::vector<Damage> damage_by(std::span<const std::size_t> places, const std::vector<Value>& values) const {
    Shadow::Request request{.twin = Shadow::Twin{std::vector<bool>(trace_.nodes.size()), free_}, .given = given_};
    for (const std::size_t place : places) {
      for (const int node : places_[place]) request.twin->narrow[node] = true;
    }
    for (const Value value : values) request.damaged.emplace_back(value, "");
    return script_.shadow().run(trace_, request).damage;
  }

  /// Forward values with all places rounding. A gradient is often a small difference of large terms, so of those only
  /// the error of storing the exact result counts.
  std::map<Value, Damage> damage_of_all() const {
    std::vector<Value> forward;
    Shadow::Request backward{.given = given_};
    for (const Value value : used_) {
      if (facts_[value.node].place == nowhere || ulp_of(format_of(trace_, value)) == 0 || given_.contains(value))
        continue;
      if (!facts_[value.node].backward) forward.push_back(value);
      if (facts_[value.node].backward && format_of(trace_, value) != "bfloat16" &&
          ulp_of(format_of(trace_, value)) > ulp)
        backward.damaged.emplace_back(value, format_of(trace_, value));
    }
    std::vector<std::size_t> all(places_.size());
    std::iota(all.begin(), all.end(), 0);
    std::map<Value, Damage> found;
    auto value = forward.begin();
    for (const Damage& damage : damage_by(all, forward)) found[*value++] = damage;
    if (backward.damaged.empty()) return found;
    const std::vector<Damage> stored = script_.shadow().run(trace_, backward).damage;
    for (std::size_t place = 0; place < stored.size(); ++place) found[backward.damaged[place].first] = stored[place];
    return found;
  }

  /// Of each place where a large error first arises, the worst value.
  std::map<Value, double> suspects() const {
    const double limit = Tolerance::damaging_error(script_.as_run().coarsest_ulp);
    const std::map<Value, Damage> damage = damage_of_all();
    std::vector<double> errors(trace_.nodes.size());
    std::vector<double> sizes(trace_.nodes.size());
    std::map<std::size_t, std::pair<double, Value>> worst;
    std::set<std::size_t> sources;
    for (int index = 0; index < trace_.size(); ++index) {
      double error = 0;
      double size = 0;
      for (const Value input : trace_[index].inputs) {
        error = std::max(error, facts_[input.node].backward == facts_[index].backward ? errors[input.node] : 0);
        size = std::max(size, sizes[input.node]);
      }
      if (facts_[index].place == nowhere) std::tie(errors[index], sizes[index]) = std::pair(error, size);
      for (auto own = damage.lower_bound({index}); own != damage.end() && own->first.node == index; ++own) {
        sizes[index] = std::max(sizes[index], own->second.size);
        if (own->second.size <= Tolerance::truly_zero * size && own->second.error <= ulp * size) continue;
        const double relative = own->second.relative();
        errors[index] = std::max(errors[index], relative);
        auto& most = worst[facts_[index].place];
        if (relative > most.first) most = {relative, own->first};
        if (relative > limit && (error <= limit || relative > 2 * error)) sources.insert(facts_[index].place);
      }
    }
    std::map<Value, double> found;
    for (const std::size_t place : sources) found[worst[place].second] = worst[place].first;
    return found;
  }

  /// The first place with which, and all before it, the value has half its error.
  std::size_t culprit_of(Value value, double error) const {
    const std::vector<bool> before = leading_to({value});
    std::vector<std::size_t> candidates;
    for (std::size_t place = 0; place < places_.size(); ++place) {
      if (std::ranges::any_of(places_[place], [&](int node) -> bool { return before[node]; }))
        candidates.push_back(place);
    }
    return *std::partition_point(candidates.begin(), candidates.end() - 1, [&](const std::size_t& last) {
      return damage_by({candidates.data(), &last + 1}, {value}).front().relative() < error / 2;
    });
  }

  /// How far the rounding of an ordinary place in the network moves the gradients.
  double typical_harm(std::size_t culprit) const {
    std::map<double, std::vector<std::size_t>> by_format;
    for (std::size_t place = 0; place < places_.size(); ++place) {
      const int node = places_[place].back();
      if (place != culprit && facts_[node].of_weights && !facts_[node].backward)
        by_format[ulp_of(trace_[node])].push_back(place);
    }
    if (by_format.empty()) return 0;
    const std::vector<std::size_t>& all = by_format.rbegin()->second;
    std::vector<double> harms(std::min(typical_sample, all.size()));
    for (std::size_t index = 0; index < harms.size(); ++index)
      harms[index] = mean_damage(damage_by({&all[(2 * index + 1) * all.size() / (2 * harms.size())], 1}, gradients_));
    std::ranges::sort(harms);
    return harms[(harms.size() - 1) / 2];
  }

  std::optional<Finding> examine(std::size_t place, Value value) const {
    const std::vector<int>& nodes = places_[place];
    std::vector<Value> values = gradients_;
    values.push_back(value);
    for (const int node : nodes) values.push_back({node});
    const std::vector<Damage> damage = damage_by({&place, 1}, values);
    const auto at_value = damage.begin() + std::ssize(gradients_);
    const std::string_view format = coarsest_format(trace_, nodes);
    const double harm = mean_damage({damage.begin(), at_value});
    const Node& first = trace_[nodes.front()];
    const Site& site = site_of(first);
    detail::log_debug(detail::text("rounding in ", first.op->name, " at ", innermost(site.lines), " gives an error of ",
                                   at_value->relative(), ", and moves the gradients by ", harm));
    const bool backward = facts_[nodes.front()].backward;
    if (at_value->relative() <= Tolerance::damaging_error(ulp_of(format)) ||
        harm < (backward ? Tolerance::least_backward_harm : Tolerance::least_harm))
      return std::nullopt;
    const Damage own = std::ranges::max(std::span(at_value + 1, damage.end()), {}, &Damage::relative);
    const double typical = typical_harm(place);
    detail::log_debug(detail::text("a typical place moves them by ", typical));
    const double allowed = (own.least_merged > 0 ? Tolerance::merging_margin : Tolerance::harm_margin) * typical;
    if (harm < allowed) return std::nullopt;

    Rounding rounding{.format = std::string(format),
                      .op = std::string(site.function.empty() ? first.op->name : site.function),
                      .is_cast = first.op->name == copy_op,
                      .in_backward = backward,
                      .of_outputs = script_.step().predicts(),
                      .number = at_value->relative(),
                      .harm = harm};
    if (own.overflowed > 0) {
      std::tie(rounding.kind, rounding.number) = std::pair(Rounding::Kind::overflow, own.overflowed);
    } else if (own.least_merged > 0) {
      std::tie(rounding.kind, rounding.number) = std::pair(Rounding::Kind::merged, own.least_merged - 1);
    } else if (own.flushed > own.relative() / 2 && own.flushed > 0.01) {
      std::tie(rounding.kind, rounding.number) = std::pair(Rounding::Kind::underflow, own.flushed);
    }
    return prove(rounding_at(rounding, site, innermost(site.lines)), measured(harm, allowed, Evidence::replay));
  }

  const Script& script_;
  const Trace& trace_;
  std::map<Value, Value> given_;
  /// Without training, the outputs.
  std::vector<Value> gradients_;
  std::set<Value> weights_;
  std::vector<Facts> facts_;
  std::vector<bool> free_;
  /// The nodes of each place, in the order of their first.
  std::vector<std::vector<int>> places_;
  /// The values that their own pass goes on with.
  std::set<Value> used_;
};

/// The tensors that one optimizer, or one line, moves together.
struct Moved {
  Movement total;
  /// The one that has lost most.
  const StateTensor* worst = nullptr;
  double lost = -1;
};

std::vector<Moved> group_movements(const Script& script, const Fidelity& fidelity) {
  std::map<std::pair<const Update*, bool>, Moved> groups;
  for (const auto& [tensor, movement] : fidelity.movements) {
    if (!tensor->gradient && !tensor->lineage.is_average) continue;
    // What rounding cuts from such a weight is not lost.
    if (tensor->lineage.master && ulp_of(format_of(script.as_run().trace, *tensor->lineage.master)) <= ulp) continue;
    Moved& group = groups[{tensor->gradient ? tensor->update.get() : nullptr, tensor->lineage.is_average}];
    group.total += movement;
    const double lost = std::isfinite(movement.along) ? std::abs(movement.meant - movement.along) : INFINITY;
    if (lost > group.lost) std::tie(group.worst, group.lost) = std::pair(tensor, lost);
  }
  std::vector<Moved> moved;
  for (const auto& [key, group] : groups) {
    // f32 would lose such a change as well.
    const double least = Tolerance::plain_state_ulps * ulp;
    if (group.total.meant > least * least * group.total.start) moved.push_back(group);
  }
  return moved;
}

/// The share of an update's length, along its own direction, that is missing or too much.
double lost_share(const Movement& movement) {
  return std::isfinite(movement.along) ? std::abs(1 - movement.along / movement.meant) : INFINITY;
}

/// Stochastic rounding is as far off as it is large, but its errors cancel over the steps.
bool is_rounded_at_random(const Step& step, const StateTensor& tensor) {
  const std::vector<bool> before = ancestors_of(step.trace, {tensor.after});
  for (int node = step.losses.empty() ? 0 : step.losses.back().root.node; node < step.trace.size(); ++node) {
    if (before[node] && is_draw(&step.trace[node])) return true;
  }
  return false;
}

/// Whether the real change is mostly error, as when each of its terms is rounded to the grid of the weights.
bool strays(const Script& script, const Moved& moved) {
  const Movement& total = moved.total;
  return total.made - 2 * total.along + total.meant > Tolerance::most_astray * Tolerance::most_astray * total.meant &&
         !is_rounded_at_random(script.as_run(), *moved.worst);
}

/// Up to 1.
double harm_of(const Script& script, const Moved& moved) {
  return strays(script, moved) ? 1 : std::min(lost_share(moved.total), 1.0);
}

/// Whether another tensor has taken up what rounding has cut from this one, as in Kahan's summation.
bool is_compensated(const Script& script, const StateTensor& tensor) {
  const Step& step = script.as_run();
  Shadow::Request request{.sketched = {tensor.after, *step.real(tensor.after)},
                          .given = real_weights_and_gradients(step)};
  // The remainder is worked out from the rounded weight, which in f64 leaves none.
  request.given.erase(tensor.after);
  for (const auto& [reference, value] : step.alive) {
    if (value != tensor.after && step.observed.contains(value) &&
        shape_of(step.trace, value) == shape_of(step.trace, tensor.after))
      request.sketched.insert(request.sketched.end(), {value, step.observed.at(value)});
  }
  const std::vector<Sketch> sketches = script.shadow().run(step.trace, request).sketches;
  const auto error_of = [&](std::size_t place, double sign) {
    const std::span<const double> real = sketches[place + 1].values.values<double>();
    return mapped(sketches[place].values, DType::f64,
                  [&](double exact, std::size_t index) { return sign * (real[index] - exact); });
  };
  const Tensor cut = error_of(0, 1);
  for (std::size_t place = 2; place < sketches.size(); place += 2) {
    for (const double sign : {1.0, -1.0}) {
      // A copy of the weight has its very error.
      const bool is_copy = distance(sketches[place].values, sketches[0].values).rms < root_mean_square(cut);
      if (!is_copy && distance(error_of(place, sign), cut).rms < Tolerance::most_lost * root_mean_square(cut))
        return true;
    }
  }
  return false;
}

std::optional<Finding> spoiled_update(const Script& script, const Moved& moved) {
  const StateTensor& tensor = *moved.worst;
  const Movement& total = moved.total;
  const bool falls_short = total.along < total.meant;
  const double lost = lost_share(total);
  detail::log_debug(detail::text("rounding changes the length of an update by ", lost));
  const bool is_astray = strays(script, moved);
  if ((!is_astray && lost <= (falls_short ? Tolerance::most_lost : 2 * Tolerance::most_lost)) ||
      is_compensated(script, tensor))
    return {};
  const Trace& trace = script.as_run().trace;
  std::vector<int> nodes{tensor.after.node};
  for (const auto& [name, slot] : tensor.slots) nodes.push_back(slot.node);
  const bool is_stuck =
      std::isfinite(lost) && (falls_short || is_astray) && total.stuck > total.moving * Tolerance::most_lost;
  const Rounding rounding{.kind = is_stuck ? Rounding::Kind::stuck : Rounding::Kind::other_update,
                          .format = std::string(coarsest_format(trace, nodes)),
                          .op = tensor.gradient ? tensor.update->type : "",
                          .of_average = !tensor.gradient,
                          .number = is_stuck    ? total.stuck / total.moving
                                    : is_astray ? std::sqrt(total.made / total.meant)
                                                : total.along / total.meant,
                          .harm = harm_of(script, moved)};
  const Site& site = site_of(trace[tensor.after.node]);
  const bool is_narrow = ulp_of(format_of(trace, tensor.after)) > ulp;
  const Source made = tensor.gradient && is_narrow ? script.made_at(tensor.name) : Source();
  return prove(rounding_at(rounding, site, made ? made : innermost(site.lines)),
               measured(rounding.harm, Tolerance::most_lost));
}

}  // namespace

std::vector<Finding> PrecisionSearch::find(const Script& script, const Fidelity& fidelity) {
  std::vector<Finding> findings;
  if (fidelity.gradient_error >= Tolerance::least_harm) findings = PlaceSearch(script).run(examined_);
  for (const Moved& moved : group_movements(script, fidelity)) {
    if (std::optional<Finding> finding = spoiled_update(script, moved)) findings.push_back(std::move(*finding));
  }
  return findings;
}

double harm_like(const Rounding& rounding, const Script& script, const Fidelity& fidelity) {
  if (!rounding.is_of_update()) return fidelity.gradient_error;
  double harm = 0;
  for (const Moved& moved : group_movements(script, fidelity)) {
    if (rounding.of_average == !moved.worst->gradient) harm = std::max(harm, harm_of(script, moved));
  }
  return harm;
}

}  // namespace lockstep::parity::script
