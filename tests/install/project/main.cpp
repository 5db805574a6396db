#include <cmath>
#include <iostream>
#include <lockstep/lockstep.hpp>
#include <lockstep/parity.hpp>

#include "snake.hpp"

using namespace lockstep;

namespace {

struct Regression : parity::Program {
  using Program::Program;

  Dense& hidden = model.add<Dense>("hidden", {.units = 32});
  BatchNorm& norm = model.add<BatchNorm>("norm");
  Dense& head = model.add<Dense>("head", {.units = 1});
  Adam adam{model, {.learning_rate = 1e-2}};
  Step<Tensor(const Tensor&)> step{[this](const Tensor& x) {
    const Tensor target = sin(sum(x, {1}, KeepAxes::yes));
    Tensor loss = mean(square(head(example::snake(norm(hidden(x), Phase::train) * 0.5 + 0.1, 1)) - target));
    adam.minimize(loss);
    return loss;
  }};

  void train(const Named& batch) override { step(batch.at("x")); }
};

/// Whatever flags the program was built with, no thread may flush a denormal or regroup a sum.
bool arithmetic_is_standard(Mode mode) {
  Step step([](const Tensor& x) { return x * 1e-20 * 1e-20 * 1e20 * 1e20 + (x + 1e10 - 1e10); }, {.mode = mode});
  const Tensor result = step(ones({1 << 20}));
  return std::abs(min(result).item() - 1) < 1e-3 && std::abs(max(result).item() - 1) < 1e-3;
}

/// oneDNN serves this gradient, and gets it wrong if it and Lockstep are linked to different OpenMP runtimes.
bool grouped_gradient_is_right() {
  const UseKernels onednn(Kernels::onednn);
  Step step(
      [](const Tensor& x, const Tensor& kernel) { return grad(square(conv2d(x, kernel, {}, {.groups = 2})), kernel); });
  const Tensor x = Sampler(1).normal({16, 12, 12, 32});
  const Tensor kernel = Sampler(2).normal({3, 3, 16, 32});
  const Tensor exact = step(cast(x, DType::f64), cast(kernel, DType::f64));
  return norm2(cast(step(x, kernel), DType::f64) - exact).item() < 1e-5 * norm2(exact).item();
}

}  // namespace

int main() {
  try {
    const auto batches = [](std::int64_t step) { return Named{{"x", Sampler(step).normal({64, 2})}}; };
    const parity::Report report = parity::check(parity::program<Regression>(), batches, {.steps = 300});
    std::cout << report;
    const std::vector<double>& losses = report.losses.at(0).right;
    const bool learned = losses.back() < losses.front() / 3;
    const bool standard = arithmetic_is_standard(Mode::eager) && arithmetic_is_standard(Mode::graph);
    const bool grouped = grouped_gradient_is_right();
    std::cout << "learned: " << learned << ", standard arithmetic: " << standard << ", oneDNN: " << grouped << '\n';
    const parity::OpResult own =
        parity::check_op({"snake", {{{3, 7}}}, [](const Tensors& x) { return Tensors{example::snake(x[0], 2)}; }});
    std::cout << "own op: " << (own.failure.empty() ? "passes" : own.failure) << '\n';
    return own.failure.empty() && report.verdict == parity::Verdict::identical && learned && standard && grouped ? 0
                                                                                                                 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
