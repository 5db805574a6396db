#pragma once

#include "compare/comparison.hpp"

// Rules that need no replay. An excess is a tensor's difference over the most that its rule allows, and `change` is the
// root mean square of the step's change to the tensor.
namespace lockstep::parity {

/// The root mean square of `after - before`; 0 if one of them is missing.
double change_of(const Key& key, const Values& before, const Values& after);

/// What no measurement is needed for: half an ulp of the values, and what f32 arithmetic on an optimizer's settings
/// does to `change`.
double least_noise(const Gap& gap, double change);

/// For two runs in f64: 1e-9 of the largest value in the tensor's group.
double excess_in_f64(const Gap& gap);

/// Fixed bounds for f32. Where the sides did not share their gradients, a second loss in the step has already seen
/// different weights, which `apart` allows for.
double excess_over_bounds(const Gap& gap, double change, bool apart);
double excess_over_half_bounds(const Gap& gap, double change, const Precision& precision);

/// For a gradient, where the sides show that `share` of a layer's ReLUs flipped. That moves it by the root of the
/// share if those units are of average weight, and some weigh several times more.
double excess_over_flips(const Gap& gap, double share);

/// Against how far the closer side is from the same step in f64. Whether a ReLU flips in one run is chance, so
/// gradients keep their fixed bound as well.
double excess_over_third_record(const Gap& gap, double change, const StepPair& step);

/// Fixed bounds on gradients are wide, since rounding scatters their elements. It does not scale them all alike.
void condemn_common_factors(Comparison& comparison, const StepPair& step, double half_ulp);

/// For weights and optimizer state after updates from different gradients. Adam turns noise in a gradient into a step
/// of full size, so each element is allowed what the difference in its own gradient accounts for, and the root mean
/// square of what remains is returned.
double unexplained_by_gradients(const Gap& gap, const StepPair& step);

}  // namespace lockstep::parity
