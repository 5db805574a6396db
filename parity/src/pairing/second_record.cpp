#include "pairing/second_record.hpp"

#include <algorithm>

#include "compare/bounds.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

using detail::printable;
using detail::text;

void log_refusal(const Error& error) { detail::log_info(text("the records' scenario cannot be used: ", error.what())); }

}  // namespace

SecondRecordRun::SecondRecordRun(const Record& record, const RecordRun& first, std::int64_t start, std::int64_t last,
                                 const CompareOptions& options)
    : RecordRun(record, start, {}, options.strict),
      first_(first),
      ignore_(options.ignore),
      start_(start),
      follows_(record.header().follows) {
  const RecordHeader& leader = first.record().header();
  if (!options.noise.empty()) {
    third_.emplace(options.noise);
    if (third_->start() > start || third_->last() < last || dtype_of(third_->read(start + 1).values) != DType::f64)
      throw Error(text(printable(options.noise.string()), ": to show the noise, it must hold steps ", start + 1, " to ",
                       last, " in f64"));
  }
  if (!leader.conditions.empty() && leader.conditions == record.header().conditions) return;
  if (const std::optional<Key> key = state_apart(first.state(), state());
      key && (!follows_ || start == first.record().start())) {
    throw Error(text("nothing to compare: ", printable(first.record().folder().string()), " and ",
                     printable(record.folder().string()), " do not start from the same state; they differ in ",
                     printable(to_string(*key))));
  }
  const auto scenario = std::ranges::find(options.scenarios, leader.scenario, &Scenario::name);
  if (third_ || scenario == options.scenarios.end()) return;
  const Side side{Mode::eager, dtype_of(record.read(start + 1).values)};
  try {
    scenario_.emplace(scenario->program, plan_.emplace(plan_for(first.record(), *scenario, {})), ProgramOptions{side});
  } catch (const Error& error) {
    log_refusal(error);
  }
}

std::optional<Key> SecondRecordRun::state_apart(const Values& other, const Values& own) const {
  const Comparison states(other, own,
                          [&](const Key& key) { return key.group != Group::opt && !matches(ignore_, key); });
  const bool in_f64 = dtype_of(other) == DType::f64 && dtype_of(own) == DType::f64;
  for (const Gap& gap : states.gaps()) {
    if (gap.excusable && (in_f64 ? excess_in_f64(gap) > 0.01 : gap.rms > 32 * ulp * gap.magnitude)) return gap.key;
  }
  return std::nullopt;
}

bool SecondRecordRun::follow_with_scenario(const Turn& led) {
  try {
    scenario_turn_ = *scenario_->step({&led, true, true});
  } catch (const Error& error) {
    log_refusal(error);
    return false;
  }
  const Values weights = only(led.after, Group::param);
  return !weights.empty() && std::ranges::all_of(weights, [&](const auto& entry) {
    const Tensor* own = find(scenario_turn_.after, entry.first);
    return own != nullptr && own->shape() == entry.second.shape();
  });
}

std::optional<Turn> SecondRecordRun::step(const Cue& cue) {
  std::optional<Turn> turn = RecordRun::step(cue);
  if (!turn) return turn;
  turn->parted = !follows_ && turn->step > start_ + 1 && state_apart(cue.other->before, turn->before);
  if (third_ && !turn->parted) turn->exact = third_->read(turn->step).values;
  if (scenario_ && (turn->parted || !follow_with_scenario(*cue.other))) scenario_.reset();
  if (!scenario_) return turn;
  turn->replayer = scenario_turn_.replayer;
  turn->make_trace = [this](const Turn& /*own*/) { return scenario_turn_.trace(); };
  return turn;
}

}  // namespace lockstep::parity
