#pragma once

#include "io/state_matcher.hpp"
#include "lockstep/io/pytorch.hpp"

namespace lockstep::io {

/// A weight is [outputs, inputs, window...], and a kernel [window..., inputs, outputs]. A transposed convolution swaps
/// inputs and outputs on both sides, so one rule serves it too.
Tensor to_our_layout(const Tensor& stored, const Wanted& weight, const PyTorchName& line);
Tensor to_their_layout(const Tensor& value, const Wanted& weight, const PyTorchName& line);

/// Between reset, update, candidate and update, reset, candidate, along the first axis.
Tensor swap_gru_gates(const Tensor& packed);

/// Whether the module has the child "layer" and the statistics "u" and "v".
bool is_spectral_norm(const Module& module);

}  // namespace lockstep::io
