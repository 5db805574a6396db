#pragma once

#include "lockstep/tensor.hpp"

// The built-in cells over a whole sequence, from a state of zeros, each as one op. `from_input` is [batch, time,
// gates * units]: the inputs times their kernel, plus its bias. The result is the outputs, [batch, time, units].
namespace lockstep::detail {

Tensor lstm(const Tensor& from_input, const Tensor& recurrent_kernel);
Tensor gru(const Tensor& from_input, const Tensor& recurrent_kernel, const Tensor& recurrent_bias);

}  // namespace lockstep::detail
