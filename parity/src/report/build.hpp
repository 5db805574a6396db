#pragma once

#include "check/driver.hpp"

// Where what a check has found is put into words.
namespace lockstep::parity {

Report build_report(CheckResult result, bool on_ranks = false);

/// With `one_program`, a finding in a graph that one side reused is a stale trace.
Cause cause_of(const Finding& finding, bool one_program);
Cause cause_of(const Rounding& rounding);
/// One sentence on what it costs.
std::string text_of(const Rounding& rounding);
std::string text_of(const ScriptNote& note);

inline std::string_view to_string(Which side) { return side == Which::left ? "left" : "right"; }

}  // namespace lockstep::parity
