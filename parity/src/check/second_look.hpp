#pragma once

#include "check/pair_run.hpp"

namespace lockstep::parity::script {

/// Runs both sides again, and judges the watched turns that did something new. It adds what it finds to `result`.
/// If one diverges, the setup is left with a plan that judges just that one, and the number of its turns that agree is
/// returned.
std::int64_t take_second_look(PairSetup& setup, const Watched& watched, CheckResult& result, Chances& chances);

/// Says that the check has got only as far as the turn before this one.
void stop_at(std::int64_t turn, const ScriptNote& why, CheckResult& result);

}  // namespace lockstep::parity::script
