#include <cmath>
#include <cstdlib>
#include <random>

#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"
#include "support/machines.hpp"

namespace lockstep {
namespace {

constexpr std::int64_t channels = 5;

/// A training step made of random ops. The same seed makes the same host code in any mode and dtype. Every value is
/// [rows, channels], or broadcasts to it, and stays of moderate size.
class RandomProgram {
 public:
  RandomProgram(unsigned seed, Mode mode, DType dtype)
      : model({.seed = seed, .dtype = dtype}),
        step([this, seed](const Tensor& x) { return host_code(seed, x); }, {.mode = mode}) {}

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

  Tensor loop() {
    const Tensor input = whole();
    Tensor state = input;
    for (std::size_t turn = below(4); turn > 0; --turn) state = tanh(dense_(state) + input);
    return state;
  }

  Tensor slope() {
    const Tensor source = values_[below(values_.size())];
    const Tensor target = values_.back();
    return tanh(grad(sin(target), source, Unreached::zeros) /
                (target.count() / std::max<std::int64_t>(source.count(), 1) + 1));
  }

  Tensors host_code(unsigned seed, const Tensor& x) {
    generator_.seed(seed);
    rows_ = x.dim(0);
    values_ = {dense_(x), x};
    int slopes = 0;
    for (std::size_t left = 4 + below(20); left > 0; --left) {
      const std::size_t kind = below(14);
      values_.push_back(kind < 5                     ? elementwise()
                        : kind < 7                   ? reshaping()
                        : kind < 10                  ? layer()
                        : kind < 12                  ? stateful()
                        : kind == 12 || ++slopes > 2 ? loop()
                                                     : slope());
    }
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

  Dense& dense_ = model.add<Dense>("dense", {.units = channels});
  Conv2D& conv_ = model.add<Conv2D>("conv", {.filters = channels, .kernel = 3, .padding = Padding::same});
  // With beta 0, a constant column would lie exactly on the kink of the next rectifier.
  BatchNorm& norm_ = model.add<BatchNorm>("norm", {.epsilon = 0.1, .beta_initializer = normal});
  Random& noise_ = model.add<Random>("noise");
  Variable square_ = model.parameter("square", {channels, channels}, normal);
  Variables slots_{slot("a"), slot("b"), slot("c")};
  std::mt19937 generator_;
  std::int64_t rows_ = 0;
  Tensors values_;
};

/// The results and the state after each of three steps.
Tensors run(unsigned seed, Mode mode, DType dtype) {
  constexpr std::array<std::int64_t, 8> row_counts{0, 1, 3, 7, 16, 53, 61, 131};
  const std::int64_t rows = seed % 97 == 0 ? 30011 : row_counts[seed % row_counts.size()];
  RandomProgram program(seed, mode, dtype);
  Sampler data(seed);
  Tensors seen;
  for (int step = 0; step < 3; ++step) {
    for (const Tensor& result : program.step(cast(data.normal({rows, channels}), dtype))) seen.push_back(result);
    // A copy, since holding the variable's own buffer would keep the next step from writing in place.
    for (const auto& [name, value] : program.model.state()) seen.push_back(from_bytes(value.bytes(), value.type()));
  }
  return seen;
}

/// LOCKSTEP_RANDOM_PROGRAMS asks for a longer search.
unsigned program_count() {
  const char* asked = std::getenv("LOCKSTEP_RANDOM_PROGRAMS");
  return asked == nullptr ? 300 : static_cast<unsigned>(std::stoul(asked));
}

TEST(RandomPrograms, GiveTheSameBitsInBothModes) {
  for (unsigned seed = 1; seed <= program_count(); ++seed) {
    const DType dtype = seed % 7 == 0 ? DType::f64 : DType::f32;
    const Tensors eager = run(seed, Mode::eager, dtype);
    const Tensors graph = run(seed, Mode::graph, dtype);
    ASSERT_EQ(eager.size(), graph.size());
    for (std::size_t index = 0; index < eager.size(); ++index) {
      ASSERT_TRUE(same_bits(eager[index], graph[index])) << "seed " << seed << ", tensor " << index << ": "
                                                         << to_string(eager[index]) << ", " << to_string(graph[index]);
    }
  }
}

TEST(RandomPrograms, GiveTheSameF32BitsOnEveryMachine) {
  for (unsigned seed = 1; seed <= program_count() / 3; ++seed) {
    Tensors first;
    for (const Machine& machine : machines()) {
      on_machine(machine, [&] {
        const Tensors seen = run(seed, machine.mode, DType::f32);
        if (first.empty()) first = seen;
        for (std::size_t index = 0; index < seen.size(); ++index) {
          ASSERT_TRUE(same_bits(seen[index], first.at(index))) << "seed " << seed << ", tensor " << index;
        }
      });
    }
  }
}

TEST(RandomPrograms, AgreeInF32AndF64) {
  for (unsigned seed = 1; seed <= program_count(); ++seed) {
    const Tensors narrow = run(seed, Mode::graph, DType::f32);
    const Tensors wide = run(seed, Mode::eager, DType::f64);
    for (std::size_t index = 0; index < wide.size(); ++index) {
      const Tensor expected = cast(wide[index], DType::f64);
      // As a norm, one element that rounding moved across a kink counts for little among many.
      const double error = norm2(cast(narrow[index], DType::f64) - expected).item();
      ASSERT_LE(error, 1e-3 * (1 + norm2(expected).item())) << "seed " << seed << ", tensor " << index;
    }
  }
}

}  // namespace
}  // namespace lockstep
