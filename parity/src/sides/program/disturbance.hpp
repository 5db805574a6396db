#pragma once

#include "sides/program/replay.hpp"

namespace lockstep::parity {

/// What carries out the request's disturbance. `KeepKinks` fills `kinks`; both must outlive the hooks.
Hooks hooks_for(const ReplayRequest& request, Tensors& kinks);

}  // namespace lockstep::parity
