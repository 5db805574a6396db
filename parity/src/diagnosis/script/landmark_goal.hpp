#pragma once

#include "diagnosis/script/landmarks.hpp"
#include "diagnosis/script/repair.hpp"

namespace lockstep::parity::script {

/// That a change to this side makes the landmarks' ends agree. The arguments must outlive it.
Goal goal_at(const Landmarks& marks, Which side, const OutputPair& pair, Excerpt& excerpt);

}  // namespace lockstep::parity::script
