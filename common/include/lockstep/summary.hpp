#pragma once

#include <functional>
#include <string>

#include "lockstep/module.hpp"

namespace lockstep {

/// A table of the parameters and statistics made so far in and below `module`, with their totals. A layer makes its
/// variables at its first call, or in `Step::build`.
std::string summary(const Module& module);
/// With a table of the layers that `call` runs and their output shapes before it. `call` calls a layer, or a step's
/// `build`. It makes the variables, and changes none.
std::string summary(const Module& module, const std::function<void()>& call);

}  // namespace lockstep
