#pragma once

#include <array>
#include <cstdint>

#include "lockstep/initializers.hpp"
#include "lockstep/layer.hpp"

// Cells for `Recurrent` and `unroll`. Their inputs are [batch, channels], and their variables are Keras's: "kernel"
// [channels, gates * units], "recurrent_kernel" [units, gates * units] and "bias".
namespace lockstep {

namespace detail {
struct CellVariables {
  Variable kernel;
  Variable recurrent_kernel;
  Variable bias;
};
}  // namespace detail

struct LSTMCellOptions {
  std::int64_t units = 0;
  bool use_bias = true;
  /// Whether the forget gate's bias starts at 1, whatever the initializer gives.
  bool unit_forget_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer recurrent_initializer = initializers::orthogonal();
  Initializer bias_initializer = initializers::zeros();
  /// Whether the bias is [2, 4 * units], of which the rows are added. So PyTorch's two biases train as they do there.
  bool two_biases = false;
};

/// The gates are input, forget, candidate and output, in that order.
class LSTMCell : public Layer<LSTMCell>, detail::BuiltIn {
 public:
  using Options = LSTMCellOptions;
  /// The output and the memory.
  using State = std::array<Tensor, 2>;
  explicit LSTMCell(Options options);

  /// Zeros.
  State initial_state(std::int64_t batch, Line line = {}) const;
  State forward(const Tensor& x, const State& state);
  std::vector<ExpectedWeight> expected_weights() const override;

  /// The outputs for [batch, time, channels] from the initial state, as one op. `Recurrent` uses it. It is faster than
  /// `unroll`, and rounds differently.
  Tensor sequence(const Located& x);

 private:
  void make_variables(std::int64_t channels);

  Options options_;
  detail::CellVariables variables_;
};

struct GRUCellOptions {
  std::int64_t units = 0;
  bool use_bias = true;
  Initializer kernel_initializer = initializers::glorot_uniform();
  Initializer recurrent_initializer = initializers::orthogonal();
  Initializer bias_initializer = initializers::zeros();
};

/// The gates are update, reset and candidate, in that order. The reset gate acts after the recurrent product, so the
/// bias is [2, 3 * units]: one row for the input's product and one for the state's.
class GRUCell : public Layer<GRUCell>, detail::BuiltIn {
 public:
  using Options = GRUCellOptions;
  using State = Tensor;
  explicit GRUCell(Options options);

  /// Zeros.
  State initial_state(std::int64_t batch, Line line = {}) const;
  State forward(const Tensor& x, const State& state);
  std::vector<ExpectedWeight> expected_weights() const override;

  /// The outputs for [batch, time, channels] from the initial state, as one op. `Recurrent` uses it. It is faster than
  /// `unroll`, and rounds differently.
  Tensor sequence(const Located& x);

 private:
  void make_variables(std::int64_t channels);

  Options options_;
  detail::CellVariables variables_;
};

}  // namespace lockstep
