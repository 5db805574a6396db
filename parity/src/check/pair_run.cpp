#include "check/pair_run.hpp"

namespace lockstep::parity::script {

PairRun::PairRun(const PairSetup& setup)
    : pairing_{.one_program = setup.variations.right.is_eager_self,
               .ignore = setup.conditions.options.ignore,
               .require = setup.plan.late.empty() ? setup.conditions.options.require : std::vector<std::string>()},
      left_(std::make_shared<ScriptRun>(setup.versions.left, Which::left, setup.conditions, setup.variations.left)),
      right_(setup.versions.right, Which::right, setup.conditions, setup.variations.right) {
  left_->share_start_with(right_);
  sides_.emplace(left_->script(), right_.script(), setup.plan);
}

CheckResult PairRun::check() {
  CheckResult result = check_sides(*sides_, pairing_);
  result.report.threads = left_->script().step().threads;
  return result;
}

void PairRun::stop() {
  sides_.reset();
  if (left_.use_count() == 1) left_->stop();
  right_.stop();
}

}  // namespace lockstep::parity::script
