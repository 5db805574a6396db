#include "check/reruns.hpp"

#include "check/script_sides.hpp"
#include "diagnosis/edits/attribution.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/script/process.hpp"

namespace lockstep::parity::script {

Reruns::Trial Reruns::run(const EditSet& applied, std::int64_t turns, std::size_t candidates, bool explains) {
  const ScriptOptions& options = conditions_.options;
  if (spent_ >= options.reruns || !conditions_.carry_on()) throw OutOfReruns();
  announce_(++spent_, candidates);
  const bool skips = options.skip_left > 0 || options.skip_right > 0;
  if (!left_ || skips || !left_->script().rewind()) {
    left_.reset();
    left_ = std::make_shared<ScriptRun>(version_, Which::left, conditions_);
  }
  ScriptRun right(edits_.applied(applied), Which::right, conditions_);
  right.share_start_with(*left_);
  ScriptSides sides(left_->script(), right.script(), plan_.for_rerun(turns, explains));
  Trial trial;
  try {
    CheckResult result = check_sides(sides, {.ignore = options.ignore});
    if (result.report.interrupted) throw OutOfReruns();
    trial = {{.passed = result.report.passed() && !sides.has_doubt()}, std::move(result.diagnosis)};
  } catch (const Interrupted&) {
    throw OutOfReruns();
  } catch (const UntracedOutputs&) {
    trial.outcome.crashed = true;
  } catch (const Error& error) {
    detail::log_info(detail::text("a rerun says nothing: ", error.what()));
    trial.outcome.crashed = true;
  }
  trial.outcome.agreed = sides.agreed();
  read_[applied] = right.view().files_read();
  detail::log_info(detail::text("with the edits ", detail::join(applied), ", ", sides.agreed(), " turns agree"));
  return trial;
}

void Reruns::explain(CheckResult& result, std::int64_t turn, std::shared_ptr<ScriptRun> left) {
  left_ = std::move(left);
  const Minimal minimal = minimise(edits_.groupings(), leads_among(edits_, result.diagnosis), turn,
                                   [&](const EditSet& applied, std::int64_t turns, std::size_t candidates) {
                                     return run(applied, turns, candidates, false).outcome;
                                   });
  EditSet all;
  for (const EditSet& cause : minimal.causes) all.insert(cause.begin(), cause.end());
  const auto diagnose_alone = [&](const EditSet& cause) {
    EditSet others = all;
    for (const std::size_t edit : cause) others.erase(edit);
    try {
      return run(others, 0, 0, true).diagnosis;
    } catch (const OutOfReruns&) {
      return Diagnosis();
    }
  };
  attribute(edits_, minimal, turn, result.report.first->step, diagnose_alone, result.diagnosis);
  if (!all.empty()) result.report.patch = edits_.patch(all, read_[all]);
  result.report.reruns = spent_;
}

}  // namespace lockstep::parity::script
