#pragma once

#include "sides/program/log.hpp"

namespace lockstep::parity {

/// The log of a step that has loops, with each round spelled out. `rounds` are the numbers of those that ran.
std::shared_ptr<const Log> unrolled_as_run(const std::shared_ptr<const Log>& log, std::vector<int> rounds);

/// The same step, had its loops and branches gone as `decisions` say, or else as they did. Each test of a condition is
/// a result too. `prefix` is that of its paths among them. It is an `Error` if a decision is not known.
Log unrolled_as_told(const Log& as_run, const std::vector<Decision>& decisions, const std::string& prefix);

}  // namespace lockstep::parity
