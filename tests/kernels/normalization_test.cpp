#include "kernels/normalization.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/arrays.hpp"
#include "kernels/blocking.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/reduction.hpp"
#include "kernels/softmax.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::detail {
namespace {

constexpr double epsilon = 1e-3;

std::vector<NormalizationShape> shapes() {
  return {{1, 1, epsilon},     {1, 20, epsilon},    {5, 3, epsilon},     {33, 128, epsilon}, {4099, 1, epsilon},
          {17001, 3, epsilon}, {1601, 32, epsilon}, {523, 100, epsilon}, {70, 17, epsilon},  {45, 1101, epsilon}};
}

/// Inputs for every kernel, named as in the header.
struct Sample {
  explicit Sample(const NormalizationShape& normalization, double center = 1)
      : shape(normalization), x(noise(count, 1, center, 2)) {}

  Types with_two_per_channel(DType dtype) const { return vectors(dtype, {count, shape.channels, shape.channels}); }

  NormalizationShape shape;
  std::int64_t count = shape.rows * shape.channels;
  Array x;
  Array dy = noise(count, 2, 0.5);
  Array u = noise(count, 3, -0.5);
  Array gamma = noise(shape.channels, 4, 0.5);
  Array beta = noise(shape.channels, 5);
  Array v = noise(shape.channels, 6);
  Array w = noise(shape.channels, 7);
  Arrays forward =
      run_kernel(reference::batch_norm(shape), widened({x, gamma, beta}), with_two_per_channel(DType::f64));
  Array mean = f32(forward[1].values());
  Array variance = f32(forward[2].values());
};

testing::Message name_of(const NormalizationShape& shape) {
  return testing::Message() << shape.rows << " x " << shape.channels;
}

TEST(BatchNorm, TheReferenceGivesValuesWorkedOutByHand) {
  const NormalizationShape shape{2, 2, 5};
  const Arrays inputs{f64({1, 10, 5, 10}), f64({3, 2}), f64({1, -1})};
  const Arrays results = run_kernel(reference::batch_norm(shape), inputs, vectors(DType::f64, {4, 2, 2}));
  expect_close(results[0], {-1, -1, 3, -1}, 1e-15);
  expect_close(results[1], {3, 10}, 0);
  expect_close(results[2], {4, 0}, 0);
  const Arrays given{inputs[0], inputs[1], inputs[2], f64({1, 8}), f64({11, 59})};
  expect_close(run_kernel(reference::normalize(shape), given, vectors(DType::f64, {4}))[0], {1, -0.5, 4, -0.5}, 1e-15);
}

TEST(BatchNorm, TheReferenceGradientsMatchFiniteDifferences) {
  const Sample sample({7, 3, 0.1});
  const Types outputs = sample.with_two_per_channel(DType::f64);
  const auto forward = [&](const Arrays& inputs) {
    return run_kernel(reference::batch_norm(sample.shape), inputs, outputs);
  };
  const auto backward = [&](const Arrays& inputs) {
    const Arrays results = forward({inputs[1], inputs[2], inputs[2]});
    return run_kernel(reference::batch_norm_gradient(sample.shape),
                      {inputs[0], inputs[1], inputs[2], results[1], results[2]}, outputs);
  };
  const Arrays backward_inputs = widened({sample.dy, sample.x, sample.gamma});
  const Arrays first = backward(backward_inputs);
  const Arrays second = run_kernel(
      reference::batch_norm_second_gradient(sample.shape),
      widened({sample.u, sample.v, sample.w, sample.dy, sample.x, sample.gamma, sample.forward[1], sample.forward[2]}),
      vectors(DType::f64, {21, 21, 3}));
  for (std::size_t index = 0; index < 3; ++index) {
    SCOPED_TRACE(index);
    expect_close(first[index],
                 finite_differences(forward, widened({sample.x, sample.gamma, sample.beta}), index, {sample.dy}), 1e-8);
    expect_close(second[index], finite_differences(backward, backward_inputs, index, {sample.u, sample.v, sample.w}),
                 1e-8);
  }
}

TEST(BatchNorm, MatchesTheReference) {
  for (const NormalizationShape& shape : shapes()) {
    SCOPED_TRACE(name_of(shape));
    const Sample in(shape);
    expect_results([&] { return kernels::batch_norm(shape, {}); }, {in.x, in.gamma, in.beta}, in.forward, 1e-6);
    expect_like_reference([&] { return kernels::normalize(shape, {}); }, reference::normalize(shape),
                          {in.x, in.gamma, in.beta, in.v, in.variance}, {in.count}, 1e-6);
    expect_like_reference([&] { return kernels::batch_norm_gradient(shape, {}); },
                          reference::batch_norm_gradient(shape), {in.dy, in.x, in.gamma, in.mean, in.variance},
                          {in.count, shape.channels, shape.channels}, 2e-6);
    expect_like_reference([&] { return kernels::batch_norm_second_gradient(shape, {}); },
                          reference::batch_norm_second_gradient(shape),
                          {in.u, in.v, in.w, in.dy, in.x, in.gamma, in.mean, in.variance},
                          {in.count, in.count, shape.channels}, 4e-6, shape.rows == 1 ? 100 : 0);
  }
}

TEST(BatchNorm, TheVarianceSurvivesALargeMeanAndAnOutlierInTheFirstRow) {
  const NormalizationShape shape{50'001, 3, 0};
  Doubles x = noise(shape.rows * 3, 1, 1e5).values();
  for (std::size_t index = 0; index < x.size(); index += 3) {
    x[index + 1] = index == 0 ? 1000.1 : 0.3;
    x[index + 2] = 123456.7;
  }
  const Arrays inputs{f32(x), noise(3, 2), noise(3, 3)};
  const std::vector<std::int64_t> counts{shape.rows * 3, 3, 3};
  const Arrays expected = run_kernel(reference::batch_norm(shape), widened(inputs), vectors(DType::f64, counts));
  on_each_machine([&] {
    const Arrays results = run_kernel(kernels::batch_norm(shape, {}), inputs, vectors(DType::f32, counts));
    expect_close(results[1], expected[1].values(), 2e-6, 0);
    expect_close(results[2], expected[2].values(), 1e-5, 0);
  });
}

Array apply_alone(Function function, float slope, const Array& a, const Array& b) {
  const Type type{DType::f32, {a.count()}};
  return run_kernel(
      kernels::elementwise({type.shape, {type, type}, {{function, {0, 1, -1}, slope}}, {{2, DType::f32}}}), {a, b},
      {type})[0];
}

void expect_bits_of_separate_relus(const Sample& in, float slope) {
  const Types outputs = in.with_two_per_channel(DType::f32);
  Arrays forward = run_kernel(kernels::batch_norm(in.shape, {}), {in.x, in.gamma, in.beta}, outputs);
  const Array& y = forward[0] = apply_alone(Function::relu, slope, forward[0], forward[0]);
  const Array& mean = forward[1];
  const Array& variance = forward[2];
  EXPECT_TRUE(run_kernel(kernels::batch_norm(in.shape, slope), {in.x, in.gamma, in.beta}, outputs) == forward);
  EXPECT_TRUE(
      run_kernel(kernels::normalize(in.shape, slope), {in.x, in.gamma, in.beta, mean, variance}, {outputs[0]})[0] == y);

  const Array gated = apply_alone(Function::relu_gradient, slope, in.dy, y);
  const auto gradient = [&](const Gates& gates, const Array& dy) {
    Arrays inputs{dy, in.x, in.gamma, mean, variance};
    if (gates.after) inputs.push_back(in.beta);
    return run_kernel(kernels::batch_norm_gradient(in.shape, gates), inputs, outputs);
  };
  Arrays first = gradient({}, gated);
  EXPECT_TRUE(gradient({.after = slope}, in.dy) == first);
  first[0] = apply_alone(Function::relu_gradient, 0.3F, first[0], in.x);
  EXPECT_TRUE(gradient({.before = 0.3F}, gated) == first);
  EXPECT_TRUE(gradient({.after = slope, .before = 0.3F}, in.dy) == first);

  const Types second_outputs{outputs[0], outputs[0], outputs[1]};
  Arrays second = run_kernel(kernels::batch_norm_second_gradient(in.shape, {}),
                             {in.u, in.v, in.w, gated, in.x, in.gamma, mean, variance}, second_outputs);
  second[0] = apply_alone(Function::relu_gradient, slope, second[0], y);
  EXPECT_TRUE(run_kernel(kernels::batch_norm_second_gradient(in.shape, slope),
                         {in.u, in.v, in.w, in.dy, in.x, in.gamma, mean, variance, in.beta}, second_outputs) == second);
}

TEST(BatchNorm, RelusAndGatesGiveTheBitsOfSeparateOnes) {
  for (const NormalizationShape& shape : shapes()) {
    SCOPED_TRACE(name_of(shape));
    const Sample in(shape);
    on_each_machine([&] { expect_bits_of_separate_relus(in, thread_count() == 1 ? 0.0F : 0.2F); });
  }
}

TEST(LargeTensors, GetTheSameBitsPastTheCachesAsInPlace) {
  const NormalizationShape shape{kernels::uncached_floats / 3 + 5, 3, epsilon};
  const Type type{DType::f32, {shape.rows, 3}};
  const Types outputs{type, {DType::f32, {3}}, {DType::f32, {3}}};
  const Array x = noise(shape.rows * 3, 1, 2);
  const Array gamma = noise(3, 2);
  const auto checked = [](const Kernel& kernel, const Arrays& inputs, const Types& types) {
    Arrays results = run_kernel(kernel, inputs, types);
    EXPECT_TRUE(results == run_kernel(kernel, inputs, types, {{0, 0}}));
    return results;
  };
  const Arrays forward = checked(kernels::batch_norm(shape, 0.2F), {x, gamma, gamma}, outputs);
  expect_close(forward[1], {2, 2, 2}, 3e-3, 0);
  expect_close(forward[2], {1, 1, 1}, 5e-3, 0);
  const Arrays backward =
      checked(kernels::batch_norm_gradient(shape, {}), {x, x, gamma, forward[1], forward[2]}, outputs);
  const Kernel sum = kernels::reduce(Reduction::sum, type.shape, {1, 3});
  expect_close(run_kernel(sum, {x}, {outputs[1]})[0], backward[2].values(), 1e-6);
  checked(kernels::elementwise({type.shape, {type, outputs[1]}, {{Function::add, {0, 1, -1}}}, {{2, DType::f32}}}),
          {x, gamma}, {type});
}

TEST(LayerNorm, TheReferenceMatchesHandValuesAndFiniteDifferences) {
  const Arrays by_hand{f64({1, 5, 7, 7}), f64({3, 6}), f64({1, -1})};
  expect_close(run_kernel(reference::layer_norm({2, 2, 5}), by_hand, vectors(DType::f64, {4}))[0], {-1, 3, 1, -1},
               1e-15);

  const Sample in({3, 5, 0.1});
  const Types outputs = in.with_two_per_channel(DType::f64);
  const auto forward = [&](const Arrays& inputs) {
    return run_kernel(reference::layer_norm(in.shape), inputs, {outputs[0]});
  };
  const Arrays gradients =
      run_kernel(reference::layer_norm_gradient(in.shape), widened({in.dy, in.x, in.gamma}), outputs);
  for (std::size_t index = 0; index < 3; ++index) {
    expect_close(gradients[index], finite_differences(forward, widened({in.x, in.gamma, in.beta}), index, {in.dy}),
                 1e-8);
  }
}

TEST(LayerNorm, MatchesTheReferenceEvenWithALargeMean) {
  for (const NormalizationShape& shape : shapes()) {
    SCOPED_TRACE(name_of(shape));
    const Sample in(shape, shape.channels % 2 == 0 ? 1 : 10'000);
    expect_like_reference([&] { return kernels::layer_norm(shape); }, reference::layer_norm(shape),
                          {in.x, in.gamma, in.beta}, {in.count}, 2e-6);
    expect_like_reference([&] { return kernels::layer_norm_gradient(shape); }, reference::layer_norm_gradient(shape),
                          {in.dy, in.x, in.gamma}, {in.count, shape.channels, shape.channels}, 1e-5);
  }
}

TEST(Softmax, TheReferenceMatchesHandValuesAndFiniteDifferences) {
  const SoftmaxShape shape{2, 3};
  const Types outputs = vectors(DType::f64, {6});
  const Array x = f64({0, std::log(3), -infinity, 1000, 1000, 1000});
  const auto forward = [&](const Arrays& inputs) {
    return run_kernel(reference::softmax(shape, false), inputs, outputs);
  };
  expect_close(forward({x})[0], {0.25, 0.75, 0, 1.0 / 3, 1.0 / 3, 1.0 / 3}, 1e-15);
  expect_close(run_kernel(reference::softmax(shape, true), {x}, outputs)[0],
               {std::log(0.25), std::log(0.75), -infinity, -std::log(3), -std::log(3), -std::log(3)}, 1e-15);
  const Array dy = f64({1, -2, 3, 0.5, 4, -1});
  expect_close(run_kernel(reference::softmax_gradient(shape), {dy, forward({x})[0]}, outputs)[0],
               finite_differences(forward, {x}, 0, {dy}), 1e-7);
}

TEST(Softmax, MatchesTheReferenceWithMasksAndNaN) {
  for (const SoftmaxShape shape : {SoftmaxShape{3, 1}, {35, 10}, {901, 16}, {19, 77}, {13, 1000}, {3, 20'011}}) {
    SCOPED_TRACE(shape.columns);
    const std::int64_t count = shape.rows * shape.columns;
    Doubles x = noise(count, 1, -300, 2).values();
    for (std::int64_t index = 2; index < count; index += 7) x[index] = -infinity;
    x[shape.columns] = not_a_number;
    for (const bool logarithm : {false, true}) {
      expect_like_reference([&] { return kernels::softmax(shape, logarithm); }, reference::softmax(shape, logarithm),
                            {f32(x)}, {count}, 1e-6);
    }
    expect_like_reference([&] { return kernels::softmax_gradient(shape); }, reference::softmax_gradient(shape),
                          {noise(count, 2), noise(count, 3, 1 / static_cast<double>(shape.columns), 0.01)}, {count},
                          2e-6);
  }
}

}  // namespace
}  // namespace lockstep::detail
