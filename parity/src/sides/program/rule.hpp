#pragma once

#include <memory>

#include "lockstep/grad.hpp"
#include "sides/program/log.hpp"

// A user's gradient rule is host code, which may refer to things that are gone or have changed by the time of a replay.
// So it is logged when it runs. Its log's `argument` nodes take, in turn, the gradient, the output, the inputs, and the
// step's tensors that it captured, which become further inputs of its node. Its reads come last among those inputs.
namespace lockstep::parity {

/// A rule that runs the log's ops, in the dtype of the gradient that it is given. It fails with the log's obstacle.
GradientRule rule_from(std::shared_ptr<const Log> log);

}  // namespace lockstep::parity
