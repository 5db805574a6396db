#pragma once

#include "sides/script/script.hpp"

// Ties a script's real step to its trace. Both start from the real state, so nothing here depends on the other side.
namespace lockstep::parity::script {

/// A real result that the trace does not give, even in its real formats.
struct Unreproduced {
  Key key;
  double relative = 0;
};

struct Fidelity {
  std::optional<Unreproduced> unreproduced;
  /// How far the real gradients, or without training the outputs, are from f64: the mean over the tensors, each
  /// relative to its size.
  double gradient_error = 0;
  /// Where formats under f32 are in use: each real change to the state, beside the exact one from the same gradients.
  std::vector<std::pair<const StateTensor*, Movement>> movements;
};

Fidelity measure_fidelity(const Script& script);

/// For `Shadow::Request::given`: the real weights, so that they lie on their format's grid, and the real gradients.
std::map<Value, Value> real_weights(const Step& as_run);
std::map<Value, Value> real_weights_and_gradients(const Step& as_run);

std::vector<const Output*> traced_floats(const Step& as_run);

/// The mean of the relative errors, without the tensors that are truly zero.
double mean_damage(const std::vector<Damage>& tensors);

}  // namespace lockstep::parity::script
