#pragma once

#include "diagnosis/script/output_pair.hpp"

namespace lockstep::parity::script {

/// Positions or indexes of one side that give the other's output once they are all moved by the same number.
std::optional<Finding> find_shift(const OutputPair& pair);

}  // namespace lockstep::parity::script
