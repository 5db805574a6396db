#pragma once

#include "io/state_matcher.hpp"
#include "lockstep/io/pytorch.hpp"

namespace lockstep::io {

/// Its path below `module`.
std::string_view path_below(const Module& module, std::string_view path);

/// The weight's name in a `state_dict` by this map, or the first of several.
std::string key_in_state_dict(const Wanted& weight, const Module& module, const std::vector<PyTorchName>& names);

}  // namespace lockstep::io
