#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lockstep/parity/check.hpp"
#include "lockstep/parity/op_check.hpp"

namespace lockstep::parity {

std::vector<OpRow> op_rows();
/// The part of them for ops along an axis, and for what transformers need.
std::vector<OpRow> language_rows();
/// The part for branches and loops.
std::vector<OpRow> control_rows();

/// The gradients of a fixed, curved scalar of `function`'s outputs. As a row, it checks the ops of a gradient rule.
OpFunction gradient_of(OpFunction function);

/// What is untrue or missing in the `numerics` of the ops that `function` runs; empty if nothing is.
std::string false_claim(const OpFunction& function, const Tensors& inputs);

std::vector<OpResult> check_ops(const Progress& progress);
/// The library's ops that none of these rows ran.
std::vector<std::string> ops_without_row(const std::vector<OpResult>& results);

}  // namespace lockstep::parity
