#pragma once

#include <array>

#include "lockstep/tensor.hpp"

// One time step of the built-in cells in ordinary ops, from the products of their input and state with the kernels.
namespace lockstep::detail {

/// The next output and memory, from the sum of both products.
std::array<Tensor, 2> lstm_gates(const Tensor& total, const Tensor& memory);
Tensor gru_gates(const Tensor& from_input, const Tensor& from_state, const Tensor& state);

}  // namespace lockstep::detail
