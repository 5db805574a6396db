#pragma once

#include <random>

#include "lockstep/lockstep.hpp"

namespace lockstep {

/// How a program's branches and loops are written.
enum class Control { in_graph, on_host };

/// A training step made of random ops. The same seed makes the same host code in any mode and dtype. Every value is
/// [rows, channels], or broadcasts to it, and stays of moderate size.
class RandomProgram {
 public:
  static constexpr std::int64_t channels = 5;

  RandomProgram(unsigned seed, Mode mode, DType dtype, Control control)
      : model({.seed = seed, .dtype = dtype}),
        step([this, seed](const Tensor& x) { return host_code(seed, x); }, {.mode = mode}),
        on_host_(control == Control::on_host) {
    // Host code would not make the layers of a branch that it does not take.
    const Tensor example = zeros({1, 1, 1, channels}, dtype);
    norm_(conv_(example), Phase::eval);
  }

  Model model;
  Step<Tensors(const Tensor&)> step;

 private:
  std::size_t below(std::size_t count) { return generator_() % count; }

  /// Mostly a recent value, so that chains form as well as forks.
  Tensor pick() { return values_[values_.size() - 1 - (below(3) == 0 ? below(values_.size()) : 0)]; }
  Tensor whole() { return broadcast_to(pick(), {rows_, channels}); }
  Tensor rectified(const Tensor& x) { return below(3) == 0 ? x : leaky_relu(x, below(2) == 0 ? 0 : 0.25); }

  Tensor elementwise() {
    const Tensor a = pick();
    const Tensor b = pick();
    switch (below(12)) {
      case 0: return (a + b) * 0.5;
      case 1: return a - tanh(b);
      case 2: return sin(a) * b;
      case 3: return a / (square(b) + 1);
      case 4: return where(a > 0.137, a, b);
      case 5: return sigmoid(a) + softplus(b) - 1;
      case 6: return gelu(a);
      case 7: return clip(a, -0.731, 0.877);
      case 8: return log(exp(tanh(a)) + 1);
      case 9: return a * stop_gradient(cos(b));
      case 10: return cast(a < -0.219, a.dtype()) + b;
      default: return rectified(a - 0.0713);
    }
  }

  Tensor reshaping() {
    const Tensor x = whole();
    switch (below(8)) {
      case 0: return sum(x, {0}) / (rows_ + 1);
      case 1: return mean(x, {1}, KeepAxes::yes);
      case 2: return tanh(sum(x) / (rows_ + 1));
      case 3: return reshape(tanh(reshape(x, {channels, rows_}) * 1.5), x.shape());
      case 4: return transpose(sin(transpose(x, {1, 0})), {1, 0});
      case 5: return gather(x, from_values({4, 0, 0, 2, 1}, {channels}, DType::i64), 1);
      case 6: return concat({split_sizes(x, {2, 3}, 1)[1], slice(x, {{}, {.start = 3, .step = -2}})}, 1);
      default: return softmax(x);
    }
  }

  Tensor layer() {
    const Tensor x = whole();
    const Phase phase = rows_ < 3 ? Phase::eval : std::array{Phase::train, Phase::batch_stats, Phase::eval}[below(3)];
    switch (below(5)) {
      case 0: return rectified(dense_(x));
      case 1: return reshape(rectified(conv_(reshape(x, {rows_, 1, 1, channels}))), x.shape());
      case 2: return rectified(norm_(rectified(x - 0.0391), phase));
      case 3: return matmul(x, square_) * 0.5 + tanh(x);
      default: return matmul(tanh(x), square_) + x;
    }
  }

  Tensor stateful() {
    const Variable& slot = slots_[below(slots_.size())];
    switch (below(5)) {
      case 0: return noise_.normal({rows_, channels});
      case 1: return slot.value();
      case 2: slot.assign(slots_[below(slots_.size())]); return pick();
      case 3: slot.assign(slot * 0.5 + 0.25); return pick();
      default: slot.assign(sum(whole(), {0}) / (rows_ + 1)); return pick();
    }
  }

  /// To `grad`, what goes into a round and comes out of a body is a tensor of its own.
  static Tensor renewed(const Tensor& x) { return reshape(x, x.shape()); }

  /// Makes a few values from `given` and the earlier ones, the same way in every round, and returns two of them.
  Tensors body(unsigned seed, const Tensors& given) {
    const std::mt19937 outer = std::exchange(generator_, std::mt19937(seed));
    const std::size_t size = values_.size();
    const detail::Override<int> deeper(depth_, depth_ + 1);
    const detail::Override<int> slopes(slopes_, slopes_);
    const detail::Override<std::size_t> round(round_start_, given.empty() ? round_start_ : size);
    for (const Tensor& value : given) values_.push_back(renewed(value));
    add_values(below(6));
    Tensors results{whole()};
    results.push_back(tanh(whole()));
    if (below(2) == 0) std::swap(results[0], results[1]);
    values_.resize(size);
    generator_ = outer;
    return results;
  }

  Tensor test_of(const Tensor& x) const { return sin(sum(x) * (7.0 / static_cast<double>(x.count() + 1)) + 0.3) > 0.1; }

  Tensors branching() {
    const Tensor test = test_of(pick());
    const unsigned seed = generator_();
    const auto if_true = [&] { return body(seed, {}); };
    const auto if_false = [&] { return body(seed + 1, {}); };
    if (!on_host_) return cond(test, if_true, if_false);
    return test.item() != 0 ? if_true() : if_false();
  }

  Tensors repeating() {
    Tensors state{whole()};
    state.push_back(whole());
    const unsigned seed = generator_();
    const auto most = static_cast<std::int64_t>(below(5));
    const auto goes_on = [&](const Tensors& now) { return logical_or(test_of(now[0]), test_of(-now[1])); };
    const auto round = [&](const Tensors& now) { return body(seed, now); };
    if (!on_host_) return while_loop(goes_on, round, state, {.most_rounds = most});
    for (std::int64_t done = 0; done < most && goes_on(state).item() != 0; ++done) state = round(state);
    return state;
  }

  Tensors scanning() {
    Tensor state = whole();
    const auto count = static_cast<std::int64_t>(below(depth_ == 0 ? 6 : 3));
    const Tensor sequence = sin(whole() + reshape(arange(count, state.dtype()), {count, 1, 1}));
    const bool reverse = below(3) == 0;
    const unsigned seed = generator_();
    const auto round = [&](const Tensor& now, const Tensor& slice) {
      const Tensors next = body(seed, {slice, now});
      return std::pair(next[0], next[1]);
    };
    const Tensor weights = reshape(cos(arange(count, state.dtype())), {count, 1, 1}) / (count + 1);
    if (!on_host_) {
      const auto [last, outputs] = scan(round, state, sequence, {.reverse = reverse});
      return {last, sum(outputs * weights, {0})};
    }
    Tensors parts = unstack(sequence, 0);
    for (std::int64_t turn = 0; turn < count; ++turn) {
      Tensor& part = parts[reverse ? count - 1 - turn : turn];
      std::tie(state, part) = round(state, part);
    }
    return {state, count == 0 ? zeros_like(state) : sum(stack(parts, 0) * weights, {0})};
  }

  Tensor controlled() {
    const std::size_t kind = below(3);
    const Tensors results = kind == 0 ? branching() : kind == 1 ? repeating() : scanning();
    values_.push_back(renewed(results[0]));
    return renewed(results[1]);
  }

  Tensor unrolled() {
    const Tensor input = whole();
    Tensor state = input;
    for (std::size_t turn = below(4); turn > 0; --turn) state = tanh(dense_(state) + input);
    return state;
  }

  /// A gradient that is taken in a round does not go back through the earlier ones.
  Tensor learning() {
    const Tensor x = round_start_ == 0 ? whole() : stop_gradient(whole());
    const Tensor gradient = tanh(grad(sum(sin(matmul(x, square_))), square_) / (rows_ + 1));
    square_.assign(square_ - 0.05 * gradient);
    return sum(gradient, {0}) * 0.3;
  }

  Tensor slope() {
    const Tensor source = values_[round_start_ + below(values_.size() - round_start_)];
    const Tensor target = values_.back();
    return tanh(grad(sin(target), source, Unreached::zeros) /
                (target.count() / std::max<std::int64_t>(source.count(), 1) + 1));
  }

  Tensor next_value() {
    const std::size_t kind = below(19);
    if (kind < 5) return elementwise();
    if (kind < 7) return reshaping();
    if (kind < 10) return layer();
    if (kind < 12) return stateful();
    if (kind < 16 && depth_ < 3) return below(6) == 0 ? recompute([&] { return controlled(); }) : controlled();
    if (kind < 17 || ++slopes_ > 2) return below(3) == 0 ? recompute([&] { return unrolled(); }) : unrolled();
    return below(4) == 0 ? learning() : slope();
  }

  void add_values(std::size_t count) {
    for (; count > 0; --count) values_.push_back(next_value());
  }

  Tensors host_code(unsigned seed, const Tensor& x) {
    generator_.seed(seed);
    rows_ = x.dim(0);
    slopes_ = 0;
    values_ = {dense_(x), x};
    add_values(4 + below(16));
    Tensor loss = sum(square(values_.back()));
    loss += sum(sin(pick() + values_[0]));
    Tensors results{loss, pick(), x};
    for (const Variable& parameter : model.parameters()) {
      const Tensor gradient = grad(loss, parameter, Unreached::zeros);
      if (below(2) == 0) results.push_back(gradient);
      parameter.assign(parameter - 0.05 * tanh(gradient / (rows_ + 1)));
    }
    values_.clear();
    return results;
  }

  Variable slot(const char* name) { return model.statistic(name, {channels}, normal); }
  static Tensor normal(const Shape& shape, Sampler& sampler) { return sampler.normal(shape) * 0.4; }

  // Without a bias, zeros or a constant column would lie exactly on the kink of the next rectifier.
  Dense& dense_ = model.add<Dense>("dense", {.units = channels, .bias_initializer = normal});
  Conv2D& conv_ = model.add<Conv2D>(
      "conv", {.filters = channels, .kernel = 3, .padding = Padding::same, .bias_initializer = normal});
  BatchNorm& norm_ = model.add<BatchNorm>("norm", {.epsilon = 0.1, .beta_initializer = normal});
  Random& noise_ = model.add<Random>("noise");
  Variable square_ = model.parameter("square", {channels, channels}, normal);
  Variables slots_{slot("a"), slot("b"), slot("c")};
  bool on_host_;
  std::mt19937 generator_;
  int depth_ = 0;
  int slopes_ = 0;
  /// Where the values of the innermost loop's round begin; 0 outside any.
  std::size_t round_start_ = 0;
  std::int64_t rows_ = 0;
  Tensors values_;
};

}  // namespace lockstep
