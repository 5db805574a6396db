#include "lockstep/control_flow.hpp"
#include "lockstep/ops.hpp"
#include "ops/op_table.hpp"

namespace lockstep::parity {
namespace {

/// Each takes two values and a sequence of them. What steers them is a whole number, which no difference moves.
Tensors branching(const Tensors& x) {
  const auto either = [&](const Tensor& test) {
    return cond(test, [&] { return sin(x[0]) * x[1]; }, [&] { return exp(x[0] * 0.5) + square(x[1]); });
  };
  return {either(x[3] > 1), either(x[3] <= 1)};
}

Tensors repeating(const Tensors& x) {
  const auto round = [&](const Tensors& state) {
    return Tensors{sin(state[0] * x[1] + state[1]), state[1] * cos(state[0]), state[2] + 1};
  };
  const auto up_to = [&](const Tensor& count, std::int64_t most) {
    return while_loop([&](const Tensors& state) { return state[2] < count; }, round,
                      Tensors{x[0], x[1], zeros_like(count)}, {.most_rounds = most})[0];
  };
  return {up_to(x[3], 9), up_to(x[3] * 0, 9), up_to(x[3] + 9, 2)};
}

Tensors scanning(const Tensors& x) {
  const auto round = [&](const Tensor& state, const Tensor& slice) {
    return std::pair(tanh(state * x[1] + slice), state * slice);
  };
  const auto [last, outputs] = scan(round, x[0], x[2]);
  const auto [first, reversed] = scan(round, x[0], swap_axes(x[2], 0, 1), {.axis = 1, .reverse = true});
  return {last, outputs, first, reversed};
}

Tensors nesting(const Tensors& x) {
  const auto round = [&](const Tensor& state, const std::pair<Tensor, Tensor>& slices) {
    const Tensors given{state, slices.first, x[2], slices.second};
    const Tensor next =
        cond(slices.second < x[3], [&] { return repeating(given)[0]; }, [&] { return scanning(given)[0]; });
    return std::pair(next, next * x[1]);
  };
  const auto [last, outputs] = scan(round, x[0], std::pair(x[2], arange(x[2].dim(0))));
  return {last, outputs};
}

}  // namespace

std::vector<OpRow> control_rows() {
  const std::vector<OpInput> inputs{{{2, 3}}, {{2, 3}}, {{4, 2, 3}}, {{}, 2, 4, true}};
  return {{"cond", inputs, branching},
          {"while_loop", inputs, repeating},
          {"scan", inputs, scanning},
          {"scan/around cond, while_loop and scan", inputs, nesting}};
}

}  // namespace lockstep::parity
