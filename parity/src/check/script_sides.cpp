#include "check/script_sides.hpp"

#include <charconv>

#include "diagnosis/script/search.hpp"
#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity::script {
namespace {

/// A script may take this many times the steps that are asked for, while some parameter waits for its updates.
constexpr std::int64_t patience = 10;

/// Those of its optimizer's settings that are numbers.
void add_settings(const StateTensor& parameter, int optimizer, Values& values) {
  for (const auto& [name, setting] : parameter.settings) {
    double number = 0;
    const char* const end = setting.data() + setting.size();
    if (std::from_chars(setting.data(), end, number).ptr == end && !setting.empty())
      values.emplace(Key{Group::control, name, optimizer}, scalar(number, DType::f64));
  }
}

}  // namespace

ScriptSides::ScriptSides(Script& left, Script& right, Plan plan)
    : left_(left), right_(right), plan_(std::move(plan)), inspection_({&left_, &right_}, [this](const Source& line) {
        return matches(plan_.ignore, {Group::other, to_string(line)});
      }) {}

bool ScriptSides::has_enough(const Script& script) const {
  return script.fewest_updates() >= plan_.steps || script.turns() >= patience * plan_.steps;
}

std::optional<PairedTurns> ScriptSides::advance(bool together) {
  if (together ? plan_.turns > 0 && agreed_ >= plan_.turns : !plan_.goes_on) return std::nullopt;
  // The left may have taken its first turn in an earlier check.
  is_over_ = right_.turns() > 0 && (has_enough(left_) || has_enough(right_));
  if (is_over_ && !together) return std::nullopt;
  Both<bool> goes_on{};
  // The side that skips more writes what the other resumes from.
  const Which first = right_.setup().skip > left_.setup().skip ? Which::right : Which::left;
  for (const Which side : {first, opposite(first)}) goes_on[side] = scripts_[side]->advance(is_over_);
  const auto has_stepped = [&](Which side) { return goes_on[side] && !scripts_[side]->step().is_tail(); };
  for (const Which side : both_sides) {
    // A command may run one script after another.
    while (goes_on[side] && !has_stepped(side) && has_stepped(opposite(side)))
      goes_on[side] = scripts_[side]->advance();
  }
  if (goes_on.left && goes_on.right) return PairedTurns{matcher_.match()};
  if (!has_stepped(Which::left) && !has_stepped(Which::right)) return std::nullopt;

  is_over_ = true;
  ended_ = goes_on.left ? Which::right : Which::left;
  const Script& other = *scripts_[opposite(*ended_)];
  notes_.push_back({ScriptNote::Kind::ended, *ended_, "", {}, other.turns() - 1});
  const Turn turn{.step = other.turns() + left_.setup().skip, .precision = {DType::f64}, .shadow = ShadowFacts()};
  return PairedTurns{{turn, turn}};
}

std::optional<PairedTurns> ScriptSides::next(bool together) {
  const std::int64_t taken = right_.turns();
  try {
    return is_over_ ? std::nullopt : advance(together);
  } catch (const Interrupted&) {
    if (taken == 0) throw;
    interrupted_ = true;
  } catch (const Error& error) {
    // A run that has diverged may well crash later, and the report of the divergence is worth more.
    if (together) throw;
    notes_.push_back({ScriptNote::Kind::failed, Which::left, error.what(), {}, taken});
  }
  return std::nullopt;
}

SideSummary ScriptSides::summary(Which side) const {
  const Script& script = *scripts_[side];
  return {detail::text(script.setup().name, script.setup().compile ? "" : " without compilation", " (",
                       script.step().framework, ')')};
}

FlowOrder ScriptSides::order(Which side, const Turn& /*turn*/) const {
  return ended_ ? FlowOrder() : matcher_.order(side);
}

/// The curves show the real losses. Those of a split batch are added up, and those of ranks averaged.
Values ScriptSides::curves(Which side, const Turn& /*turn*/, const Comparison& /*comparison*/) {
  Values values;
  if (ended_ == side) return values;
  const Script& script = *scripts_[side];
  std::set<const Update*> optimizers;
  for (const Result& result : ended_ ? std::vector<Result>() : matcher_.results()) {
    const StateTensor* tensor = result.tensors[side];
    if (tensor != nullptr && result.key.group == Group::param && tensor->update != nullptr &&
        optimizers.insert(tensor->update.get()).second)
      add_settings(*tensor, static_cast<int>(optimizers.size()), values);
    if (result.key.group != Group::state || tensor == nullptr || tensor->layer == nullptr) continue;
    const Sketch& sketch = script.sketch(tensor->after);
    values.emplace(result.key, scalar(sketch.sum / static_cast<double>(sketch.shape.count()), DType::f64));
  }
  const Step& step = script.step();
  const bool joined = !ended_ && step.losses.size() != scripts_[opposite(side)]->step().losses.size();
  std::map<int, double> losses;
  for (const Loss& loss : step.losses)
    losses[joined ? 1 : static_cast<int>(losses.size()) + 1] += loss.real / (joined ? step.ranks : 1);
  for (const auto& [occurrence, loss] : losses)
    values.emplace(Key{Group::loss, "loss", occurrence}, scalar(loss, DType::f64));
  return values;
}

std::optional<NonFiniteOrigin> ScriptSides::origin_of_non_finite(Which side, const Turn& turn, const Key& key) {
  const std::vector<Summary> summaries = scripts_[side]->shadow().summarise(turn.trace()).summaries;
  const int found = first_non_finite(turn.trace(), summaries, key);
  if (found == none) return std::nullopt;
  const Node& node = turn.trace()[found];
  const Site& site = site_of(node);
  const std::string_view name = site.function.empty() && node.op ? node.op->name : site.function;
  return NonFiniteOrigin{.place = {site.layer != nullptr ? detail::intern(site.layer->path) : "", innermost(site.lines),
                                   name, site.library},
                         .is_constant = node.inputs.empty(),
                         .is_nan = summaries[found].has_nan};
}

void ScriptSides::inspect(Tolerance& tolerance, Comparison& comparison, bool /*has_diverged*/, Diagnosis& diagnosis) {
  if (ended_) {
    comparison.condemn({Group::loss, "loss"},
                       {ended_ == Which::left ? Remark::Kind::only_right : Remark::Kind::only_left});
    return;
  }
  inspection_.inspect(tolerance.step(), comparison, diagnosis);
  if (comparison.diverged()) return;
  ++agreed_;
  matcher_.share_equal_state(comparison);
}

void ScriptSides::explain(Tolerance& tolerance, const Comparison& /*comparison*/, Diagnosis& diagnosis) {
  has_diverged_ = true;
  const std::optional<Port>& port = matcher_.port();
  if (!ended_ && plan_.explains)
    find_causes({{&left_, &right_}, matcher_.results(), port ? std::optional(port->original()) : std::nullopt},
                tolerance, diagnosis);
}

void ScriptSides::finish(Which side, Diagnosis& diagnosis) {
  using Kind = ScriptNote::Kind;
  const auto note = [&](bool holds, const ScriptNote& what) {
    if (holds) diagnosis.notes.emplace_back(what);
  };
  const Matcher::Concessions& conceded = matcher_.concessions();
  for (const ScriptNote& each : notes_) note(true, each);
  note(matcher_.port() && matcher_.port()->original() != side, {Kind::shared_start, side});
  note(conceded.losses_apart, {Kind::losses_apart});
  note(conceded.losses_scaled, {Kind::losses_scaled});
  note(conceded.by_hand, {Kind::by_hand});
  note(conceded.regrouped, {Kind::regrouped});
  const std::set<std::string>& uncompared = conceded.uncompared[side];
  note(!uncompared.empty() && !has_diverged_,
       {.kind = Kind::uncompared, .side = side, .names = {uncompared.begin(), uncompared.end()}});
  inspection_.finish(side, diagnosis);
}

}  // namespace lockstep::parity::script
