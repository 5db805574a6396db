#pragma once

#include "check/pair_run.hpp"

namespace lockstep::parity::script {

/// For one script that has diverged from itself at `turn`: reruns with seeds for all its sources of chance but one.
void find_unseeded(const PairSetup& setup, const Chances& chances, std::int64_t turn, CheckResult& result);
/// For one that has repeated itself: a rerun in which the right's folders are listed backwards.
void try_other_listings(const PairSetup& setup, const Chances& chances, CheckResult& result);

}  // namespace lockstep::parity::script
