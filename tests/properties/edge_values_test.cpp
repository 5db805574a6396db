// Values that tame random inputs never reach. The answers are worked out by hand.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "lockstep/detail/recurrence.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"
#include "support/machines.hpp"

namespace lockstep {
namespace {

using Values = std::vector<double>;
using Unary = Tensor (*)(const Tensor&);

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr double ln2 = std::numbers::ln2;

struct Edge {
  std::string name;
  Unary function;
  Values input;
  Values result;
  /// Of the sum of the results. Not checked if empty.
  Values gradient = {};
};

#define OF(...) static_cast<Unary>([](const Tensor& x) -> Tensor { return __VA_ARGS__; })

Tensor list(const Values& values) { return from_values(values, {std::ssize(values)}); }
Tensor rows_of(const Tensor& x, std::int64_t columns) { return reshape(x, {-1, columns}); }
Tensor label(std::int64_t index) { return scalar(index, DType::i64); }
Tensor plain_layer_norm(const Tensor& x) { return layer_norm(x, ones_like(x), zeros_like(x), 1e-5); }
Tensor plain_batch_norm(const Tensor& x) { return batch_norm(rows_of(x, 1), ones({1}), zeros({1}), 1e-5).output; }
Tensor tokens_of(const Tensor& x) { return reshape(x, {1, -1, 1, 1}); }
Tensor image_of(const Tensor& x) { return reshape(x, {1, 1, -1, 1}); }

// clang-format off
std::vector<Edge> function_edges() {
  return {
      {"abs", OF(abs(x)), {-inf, -1e-44, 0, 3e38}, {inf, 1e-44, 0, 3e38}, {-1, -1, 0, 1}},
      {"sign", OF(sign(x)), {-inf, 0, 1e-44, nan}, {-1, 0, 1, nan}},
      {"floor", OF(floor(x)), {-inf, -1e-44, 8388607.5, 3e38}, {-inf, -1, 8388607, 3e38}},
      {"ceil", OF(ceil(x)), {inf, 1e-44, -8388607.5}, {inf, 1, -8388607}},
      {"round", OF(round(x)), {0.49999997, 2.5, -3.5, inf}, {0, 2, -4, inf}},
      {"square", OF(square(x)), {-inf, 1e19, 1e-18}, {inf, 1e38, 1e-36}, {-inf, 2e19, 2e-18}},
      {"sqrt", OF(sqrt(x)), {0, 1e-36, 1e38, inf, -1}, {0, 1e-18, 1e19, inf, nan}, {inf, 5e17, 5e-20, 0, nan}},
      {"rsqrt", OF(rsqrt(x)), {0, 1e-20, inf}, {inf, 1e10, 0}, {-inf, -5e29, 0}},
      {"exp", OF(exp(x)), {-inf, -1e30, 1e-30, inf}, {0, 0, 1, inf}, {0, 0, 1, inf}},
      {"expm1", OF(expm1(x)), {-inf, 1e-30, inf}, {-1, 1e-30, inf}, {0, 1, inf}},
      {"log", OF(log(x)), {0, 0x1p-120, 0x1p127, inf}, {-inf, -120 * ln2, 127 * ln2, inf}, {inf, 0x1p120, 0x1p-127, 0}},
      {"log1p", OF(log1p(x)), {-1, 1e-30, inf}, {-inf, 1e-30, inf}, {inf, 1, 0}},
      {"sin", OF(sin(x)), {1e-30, 0x1p100, inf}, {1e-30, -0.8721836054182673, nan}, {1, 0.48917865697472146, nan}},
      {"cos", OF(cos(x)), {1e-30, -0x1p100, -inf}, {1, 0.48917865697472146, nan}},
      {"tanh", OF(tanh(x)), {-inf, 1e-30, 1e30}, {-1, 1e-30, 1}, {0, 1, 0}},
      {"erf", OF(erf(x)), {-inf, 1e-30, 1e30}, {-1, 1.1283791671e-30, 1}, {0, 1.1283791671, 0}},
      {"sigmoid", OF(sigmoid(x)), {-inf, -64, 1e30, inf}, {0, 1.603810890548638e-28, 1, 1}, {0, 1.603810890548638e-28, 0, 0}},
      {"softplus", OF(softplus(x)), {-inf, -64, 1e30, inf}, {0, 1.603810890548638e-28, 1e30, inf}, {0, 1.603810890548638e-28, 1, 1}},
      {"gelu", OF(gelu(x)), {-inf, -1e30, 1e-30, 3e38, inf}, {0, 0, 5e-31, 3e38, inf}, {0, 0, 0.5, 1, 1}},
      {"silu", OF(silu(x)), {-inf, -1e30, 1e-30, 3e38, inf}, {0, 0, 5e-31, 3e38, inf}, {0, 0, 0.5, 1, 1}},
      {"elu", OF(elu(x, 2)), {-inf, -1e-30, 3e38, inf}, {-2, -2e-30, 3e38, inf}, {0, 2, 1, 1}},
      {"relu", OF(relu(x)), {-inf, 0, 1e-44, inf}, {0, 0, 1e-44, inf}, {0, 0, 1, 1}},
      {"leaky_relu", OF(leaky_relu(x, 0.5)), {-inf, -3e38, inf}, {-inf, -1.5e38, inf}, {0.5, 0.5, 1}},
      {"pow of a number", OF(pow(x, 1.25)), {0, 0x1p-80, 0x1p100, inf, -1}, {0, 0x1p-100, 0x1p125, inf, nan}},
      {"pow of a tensor", OF(pow(0.5, x)), {-inf, -127, 0, 140, inf}, {inf, 0x1p127, 1, 0x1p-140, 0}},
      {"divide", OF(1e20 / x), {1e25, inf, -inf}, {1e-5, 0, 0}, {-1e-30, 0, 0}},
      {"maximum", OF(maximum(x, 1)), {-inf, 1, inf}, {1, 1, inf}, {0, 0.5, 1}},
      {"minimum", OF(minimum(x, 1)), {-inf, inf, nan}, {-inf, 1, nan}},
      {"clip", OF(clip(x, -1, 1)), {-inf, -1, 1, inf}, {-1, -1, 1, 1}, {0, 1, 1, 0}},
      {"where", OF(where(is_finite(x), x, 0)), {nan, -inf, 2}, {0, 0, 2}, {0, 0, 1}},
      {"cast", OF(cast(cast(x, DType::i64), x.dtype())), {nan, -inf, 1e30, -2.9}, {0, -0x1p63, 0x1p63, -2}},
  };
}

std::vector<Edge> reduction_edges() {
  return {
      {"sum", OF(sum(rows_of(x, 2), {1})), {inf, 1, inf, -inf, 3e38, -3e38}, {inf, nan, 0}, {1, 1, 1, 1, 1, 1}},
      {"max", OF(max(rows_of(x, 2), {1})), {-inf, -inf, 1, inf}, {-inf, inf}, {0.5, 0.5, 0, 1}},
      {"min", OF(min(rows_of(x, 2), {0})), {inf, 1, inf, nan}, {inf, nan}},
      {"argmax", OF(cast(argmax(rows_of(x, 2), 1), x.dtype())), {-inf, -inf, inf, nan}, {0, 1}},
      {"variance of equal values", OF(variance(x)), Values(777, 40000.1), {0}, Values(777, 0)},
      {"variance about a large mean", OF(variance(x)), {8388609, 8388610, 8388612}, {14.0 / 9}, {-8.0 / 9, -2.0 / 9, 10.0 / 9}},
      {"norm2 of large values", OF(norm2(x)), {3e19, -4e19}, {5e19}, {0.6, -0.8}},
      {"norm2 of the largest values", OF(norm2(x)), {1.8e38, 2.4e38}, {3e38}, {0.6, 0.8}},
      {"norm2 of small values", OF(norm2(x)), {3e-30, 4e-30}, {5e-30}, {0.6, 0.8}},
      {"norm2 of many large values", OF(norm2(x)), Values(10000, 1e30), {1e32}, Values(10000, 0.01)},
      {"norm2 of many small values", OF(norm2(x)), Values(10000, 1e-35), {1e-33}},
      {"norm2 down columns", OF(norm2(rows_of(x, 4), {0})), {3e30, 3e-30, 0, 3, 4e30, 4e-30, 0, 4}, {5e30, 5e-30, 0, 5},
       {0.6, 0.6, 0, 0.6, 0.8, 0.8, 0, 0.8}},
      {"norm2 of infinity", OF(norm2(rows_of(x, 2), {1})), {-inf, 1, nan, 1}, {inf, nan}},
      {"softmax of large logits", OF(softmax(x)), {3e38, 3e38, -3e38}, {0.5, 0.5, 0}},
      {"softmax with a row ruled out", OF(softmax(rows_of(x, 2)) * list({1, 0})), {-inf, -inf, 5, 5}, {0, 0, 0.5, 0}, {0, 0, 0.25, -0.25}},
      {"log_softmax", OF(log_softmax(rows_of(x, 2))), {-inf, -inf, 1e30, 1e30, 0, -1e30}, {-inf, -inf, -ln2, -ln2, 0, -1e30}},
      {"layer_norm of equal values", OF(plain_layer_norm(x)), Values(777, 40000.1), Values(777, 0)},
      {"layer_norm of the largest values", OF(plain_layer_norm(x)), Values(5, 3e38), Values(5, 0)},
      {"layer_norm about a large mean", OF(plain_layer_norm(x)), {16777000, 16777202}, {-1, 1}},
      {"batch_norm of equal values", OF(plain_batch_norm(x)), Values(777, 40000.1), Values(777, 0)},
      {"batch_norm about a large mean", OF(plain_batch_norm(x)), {16777000, 16777202}, {-1, 1}},
      {"matmul", OF(matmul(rows_of(x, 2), rows_of(list({1e-30, 1e30}), 1))), {1e30, 1e-30, inf, 1}, {2, inf}, {1e-30, 1e30, 1e-30, 1e30}},
      {"conv2d", OF(conv2d(image_of(x), ones({1, 2, 1, 1}))), {inf, 1, 1e-30, 1e-30}, {inf, 1, 2e-30}, {1, 2, 2, 1}},
      {"conv2d_transpose", OF(conv2d_transpose(image_of(x), ones({1, 1, 1, 1}), {}, {.stride = {1, 2}})), {inf, 1}, {inf, 0, 1}},
      {"max_pool", OF(max_pool(image_of(x), {.window = {1, 2}, .padding = Padding::same})), {1, inf, -inf}, {inf, -inf}, {0, 1, 1}},
      {"average_pool", OF(average_pool(image_of(x), {.window = {1, 2}})), {3e38, 3e38, 1, inf}, {3e38, inf}},
      {"resize to the same size", OF(resize(image_of(x), {1, 3})), {1, inf, 2}, {1, inf, 2}},
      {"attention with huge scores", OF(dot_product_attention(ones({1, 1, 1, 1}), tokens_of(list({1e30, 1e30, -inf})), tokens_of(x))),
       {2, 4, 1e30}, {3}, {0.5, 0.5, 0}},
      {"attention that may look nowhere", OF(dot_product_attention(tokens_of(x), tokens_of(x), tokens_of(x), {.mask = reshape(list({0, 1}) > 0, {1, 1, 2, 1})})),
       {0, 0}, {0, 0}, {0.5, 0.5}},
      {"lstm with saturated gates", OF(detail::lstm(reshape(x, {1, 2, 4}), zeros({1, 4}))), {inf, 0, inf, inf, -inf, 1e30, 0, inf},
       {0.7615941559557649, 0.7615941559557649}, Values(8, 0)},
      {"gru with saturated gates", OF(detail::gru(reshape(x, {1, 2, 3}), zeros({1, 3}), zeros({3}))), {-inf, 0, -inf, inf, 0, 0}, {-1, -1}, Values(6, 0)},
      {"gather", OF(gather(x, arange(1))), {1, nan, inf}, {1}, {1, 0, 0}},
  };
}

std::vector<Edge> loss_edges() {
  constexpr Reduction none = Reduction::none;
  return {
      {"binary_cross_entropy", OF(binary_cross_entropy(x, list({1, 0, 0, 1, 1}), none)), {inf, -inf, inf, -1e30, 64},
       {0, 0, inf, 1e30, 1.603810890548638e-28}, {0, 0, 1, -1, -1.603810890548638e-28}},
      {"binary_cross_entropy of NaN", OF(binary_cross_entropy(x, 0)), {nan}, {nan}},
      {"categorical_cross_entropy", OF(categorical_cross_entropy(x, list({0, 1, 0}))), {-inf, 1, 1}, {ln2}, {0, -0.5, 0.5}},
      {"categorical_cross_entropy of a class ruled out", OF(categorical_cross_entropy(x, list({1, 0}))), {-inf, 1}, {inf}, {-1, 1}},
      {"categorical_cross_entropy of a padded row", OF(categorical_cross_entropy(rows_of(x, 2), rows_of(list({0, 0, 1, 0}), 2))),
       {-inf, -inf, 1e30, 1e30}, {ln2 / 2}, {0, 0, -0.25, 0.25}},
      {"categorical_cross_entropy by its target", OF(categorical_cross_entropy(list({-inf, 1, 1}), x)), {0, 1, 0}, {ln2}, {0, ln2, ln2}},
      {"sparse_cross_entropy", OF(sparse_cross_entropy(x, label(1))), {-inf, 1e30, 1e30}, {ln2}, {0, -0.5, 0.5}},
      {"sparse_cross_entropy far from the label", OF(sparse_cross_entropy(x, label(0))), {-1e30, 1e30}, {2e30}, {-1, 1}},
      {"sparse_cross_entropy beside a row ruled out", OF(select(sparse_cross_entropy(rows_of(x, 2), arange(2), Reduction::none), 0, 1)),
       {-inf, -inf, 3, 3}, {ln2}, {0, 0, 0.5, -0.5}},
      {"squared_error", OF(squared_error(x, 0, none)), {1e19, -inf}, {1e38, inf}, {2e19, -inf}},
      {"absolute_error", OF(absolute_error(x, 0, none)), {3e38, -inf, 0}, {3e38, inf, 0}, {1, -1, 0}},
      {"huber_error", OF(huber_error(x, 0, 1, none)), {3e38, -inf, 1e-10}, {3e38, inf, 5e-21}, {1, -1, 1e-10}},
  };
}

std::vector<Edge> control_edges() {
  static const auto is_large = [](const Tensor& x) { return x > 1; };
  static const auto halved = [](const Tensor& x) { return x / 2; };
  static const auto running_product = [](const Tensor& product, const Tensor& x) { return std::pair(product * x, product * x); };
  return {
      {"cond around a root", OF(cond(min(x) > 0, [&] { return sqrt(x); }, [&] { return x * 2; })), {0, -1, inf}, {0, -2, inf}, {2, 2, 2}},
      {"cond on a NaN", OF(cond(sum(x) > 0, [&] { return log(x); }, [&] { return -x; })), {nan, 0}, {nan, 0}, {-1, -1}},
      {"cond on an infinity", OF(cond(sum(x) > 0, [&] { return exp(-x); }, [&] { return x / 0; })), {inf}, {0}, {0}},
      {"while_loop from a NaN", OF(while_loop(is_large, halved, x)), {nan}, {nan}, {1}},
      {"while_loop from an infinity", OF(while_loop(is_large, halved, x, {.most_rounds = 3})), {inf}, {inf}, {0.125}},
      {"while_loop through the whole range", OF(while_loop(is_large, halved, x)), {0x1p120}, {1}, {0x1p-120}},
      {"scan over a zero", OF(scan(running_product, scalar(1), x).second), {2, 0, 3e30}, {2, 0, 0}, {1, 6e30, 0}},
      {"scan over an infinity", OF(scan(running_product, scalar(1), x, {.reverse = true}).second), {0, -inf, 2}, {nan, -inf, 2}},
  };
}

std::vector<Edge> sequence_edges() {
  return {
      {"cumsum", OF(cumsum(x, 0)), {0x1p30, 1, -0x1p30, inf, -inf}, {0x1p30, 0x1p30 + 1, 1, inf, nan}, {5, 4, 3, 2, 1}},
      {"sort", OF(sort(x).values * list({1, 2, 3, 4, 5})), {nan, 7, inf, -inf, 7}, {-inf, 14, 21, inf, nan}, {5, 2, 4, 1, 3}},
      {"top_k", OF(top_k(x, 3).values), {1e-44, -inf, 3e38, nan, 1e-44}, {nan, 3e38, 1e-44}, {1, 0, 1, 1, 0}},
      {"take_along_axis", OF(take_along_axis(x, arange(3) / 2, 0)), {inf, -1e-44, nan}, {inf, inf, -1e-44}, {2, 1, 0}},
      {"scatter", OF(scatter(list({nan, nan, 5}), arange(3) / 2, x, 0)), {nan, inf, 1e-44}, {inf, 1e-44, 5}, {0, 1, 1}},
      {"scatter_add", OF(scatter_add(list({1, -inf}), arange(3) / 2, x, 0)), {2, 3, 3e38}, {6, -inf}, {1, 1, 1}},
      {"logsumexp", OF(logsumexp(rows_of(x, 2), 1)), {1e30, 1e30, -inf, 0, -inf, -inf, inf, 0},
       {1e30, 0, -inf, inf}, {0.5, 0.5, 0, 1, 0, 0, 0, 0}},
      {"gelu_tanh", OF(gelu_tanh(x)), {-inf, -3e38, 1e-30, 1, 3e38}, {0, 0, 5e-31, 0.8411919906082768, 3e38}, {0, 0, 0.5, 1.0829640838457826, 1}},
      {"rms_norm", OF(rms_norm(rows_of(x, 2), ones({2}), 0)), {3e30, 4e30, -3e-30, 4e-30},
       {0.848528137423857, 1.131370849898476, -0.848528137423857, 1.131370849898476}},
      {"rms_norm of zeros", OF(rms_norm(x, ones({2}), 0.25)), {0, 0}, {0, 0}, {2, 2}},
      {"rotary_embedding far along", OF(rotary_embedding(x, label(100'000'001))), {1, 0}, {-0.9802850113244713, 0.1975887055794969}},
      {"ignored labels", OF(sparse_cross_entropy(rows_of(x, 2), arange(2) * -100, {.ignore_index = -100})),
       {3, 3, -inf, 1e30}, {ln2}, {-0.5, 0.5, 0, 0}},
      {"only ignored labels", OF(sparse_cross_entropy(x, label(7), {.ignore_index = 7, .label_smoothing = 0.5})), {1, 2}, {0}, {0, 0}},
      {"bicubic", OF(resize(image_of(x), {1, 5}, {.interpolation = Interpolation::bicubic})), {1e30, 1e30}, Values(5, 1e30), {2.5, 2.5}},
      {"ceil mode", OF(max_pool(image_of(x), {.window = {1, 2}, .ceil_mode = true})), {-inf, -3e38, -inf}, {-3e38, -inf}, {0, 1, 1}},
  };
}
// clang-format on

#undef OF

void expect_values(const Tensor& tensor, const Values& expected) {
  const Values values = tensor.to_vector();
  ASSERT_EQ(values.size(), expected.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double right = tensor.dtype() == DType::f32 ? static_cast<float>(expected[index]) : expected[index];
    if (values[index] == right || (std::isnan(values[index]) && std::isnan(right))) continue;
    ASSERT_TRUE(std::isfinite(right) && std::abs(values[index] - right) <= 2e-6 * std::abs(right))
        << "element " << index << " is " << values[index] << ", not " << right;
  }
}

void expect_edges(const std::vector<Edge>& edges) {
  const auto check = [&](DType dtype, Mode mode) {
    for (const Edge& edge : edges) {
      SCOPED_TRACE(edge.name + " in " + std::string(to_string(dtype)));
      const auto with_gradient = [&](const Tensor& x) -> Tensors {
        const Tensor y = edge.function(x);
        return {y, grad(y, x, Unreached::zeros)};
      };
      const Tensors results =
          Step(with_gradient, {.mode = mode})(from_values(edge.input, {std::ssize(edge.input)}, dtype));
      expect_values(results[0], edge.result);
      if (!edge.gradient.empty()) expect_values(results[1], edge.gradient);
    }
  };
  check(DType::f64, Mode::eager);
  for (const Machine& machine : machines()) on_machine(machine, [&] { check(DType::f32, machine.mode); });
}

TEST(EdgeValues, OfFunctions) { expect_edges(function_edges()); }
TEST(EdgeValues, OfReductionsAndNorms) { expect_edges(reduction_edges()); }
TEST(EdgeValues, OfOpsForSequences) { expect_edges(sequence_edges()); }
TEST(EdgeValues, OfBranchesAndLoops) { expect_edges(control_edges()); }
TEST(EdgeValues, OfLosses) { expect_edges(loss_edges()); }

TEST(EdgeValues, NormsOfDoublesNeitherOverflowNorUnderflow) {
  for (const double size : {1e300, 1e-300})
    expect_values(norm2(from_values({3 * size, 4 * size}, {2}, DType::f64)), {5 * size});
}

TEST(EdgeValues, ANormWhoseVarianceOverflowsGivesNaNAndNoZeros) {
  const Tensor x = from_values({1e20, -1e20, 3e20, 0}, {4, 1});
  EXPECT_EQ(sum(cast(is_finite(layer_norm(reshape(x, {1, 4}), ones({4}), zeros({4}), 1e-5)), DType::i64)).item(), 0);
  EXPECT_EQ(sum(cast(is_finite(batch_norm(x, ones({1}), zeros({1}), 1e-5).output), DType::i64)).item(), 0);
}

TEST(EdgeValues, EveryNormKeepsItsDigitsWhereverAnOutlierStands) {
  constexpr std::int64_t count = 1000;
  const auto normalized = [](const Tensor& x) -> Tensors {
    const DefaultDType dtype(x.dtype());
    Model model({.dtype = x.dtype()});
    auto& groups = model.add<GroupNorm>("norm", {.groups = 1, .epsilon = 1e-5});
    return {plain_layer_norm(x), plain_batch_norm(x), groups(reshape(x, {1, -1, 4}))};
  };
  for (const std::int64_t place : {0, 1, 16, 999}) {
    const Tensor x = where(equal(arange(count), place), 1e6, Sampler(1).normal({count}));
    const Tensors results = normalized(x);
    const Tensors exact = normalized(cast(x, DType::f64));
    for (std::size_t norm = 0; norm < results.size(); ++norm) {
      SCOPED_TRACE(testing::Message() << "norm " << norm << ", outlier at " << place);
      expect_values(results[norm], exact[norm].to_vector());
    }
  }
}

TEST(EdgeValues, GroupNormOfAConstantIsZero) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double level : {100.1, 3000.3, 40000.1, 1.1e15}) {
      Model model({.dtype = dtype});
      auto& norm = model.add<GroupNorm>("norm", {.groups = 2, .epsilon = 1e-5});
      EXPECT_EQ(max(abs(norm(full({2, 28, 28, 6}, level, dtype)))).item(), 0) << level;
    }
  }
}

TEST(EdgeValues, NaNsHaveOneSetOfBitsInEitherModeOnEveryMachine) {
  const Tensor x = where(Sampler(1).uniform({2, 9, 9, 19}) < 0.01, -nan, Sampler(2).normal({2, 9, 9, 19}));
  const Tensor bias = where(arange(19) < 9, nan, -nan);
  const auto function = [](const Tensor& images, const Tensor& b) -> Tensors {
    const Tensor product = matmul(images, ones({19, 19}));
    const Tensor normalized = relu(batch_norm(images, b, b, 1e-3).output);
    return {b + product,
            matmul(images, full({19, 19}, 2)) + b,
            images + matmul(images, full({19, 19}, 3)),
            images * b,
            b * images,
            relu(conv2d(images, full({3, 3, 19, 19}, nan), b)),
            conv2d(images, ones({3, 3, 1, 19}), b, {.groups = 19}),
            normalized,
            grad(normalized * b, images),
            layer_norm(images, b, b, 1e-3),
            softmax(images),
            sum(images, {1}),
            max(images, {3}),
            resize(images, {5, 20}),
            log(images)};
  };
  Tensors first;
  for (const Machine& machine : machines()) {
    on_machine(machine, [&] {
      const Tensors results = Step(function, {.mode = machine.mode})(x, bias);
      if (first.empty()) first = results;
      for (std::size_t index = 0; index < results.size(); ++index)
        EXPECT_TRUE(same_bits(results[index], first[index])) << index;
    });
  }
}

TEST(EdgeValues, IntegersAboveTwoToThe53StayExact) {
  constexpr std::int64_t large = 6364136223846793005;
  const auto only = [](const Tensor& tensor) { return tensor.values<std::int64_t>()[0]; };
  const Tensor one = ones({}, DType::i64);
  EXPECT_EQ(only(one * large), large);
  EXPECT_EQ(only(large - one), large - 1);
  EXPECT_EQ(only(clip(one, large, large + 1)), large);
  EXPECT_EQ(only(where(one > 1, one, std::uint64_t{large})), large);
  EXPECT_EQ(only(full({3}, large, DType::i64)), large);
  EXPECT_EQ(only(scalar(-large, DType::i64)), -large);
  EXPECT_EQ(only(max(from_values({large, large + 1}, {2}, DType::i64))), large + 1);
  EXPECT_EQ(only(argmax(from_values({large, large + 1}, {2}, DType::i64), 0)), 1);
  EXPECT_EQ(equal(one * large, large + 1).item(), 0);
  EXPECT_THAT(to_string(one * large), testing::HasSubstr("{6364136223846793005}"));
  EXPECT_THAT(error_of([&] { return one * UINT64_MAX; }),
              testing::HasSubstr("18446744073709551615 is not a value of i64"));
  EXPECT_EQ((ones({}) * UINT64_MAX).item(), 0x1p64);

  Step add([](const Tensor& x, std::int64_t number) { return x + number; }, {.mode = Mode::graph});
  EXPECT_EQ(only(add(one, large)), large + 1);
  EXPECT_EQ(only(add(one, large + 1)), large + 2);
}

TEST(EdgeValues, TheDirectAlgorithmKeepsSignsAndZerosBesideALargePixel) {
  const Tensor spike = reshape(equal(arange(16 * 16), 8 * 16 + 8), {1, 16, 16, 1});
  const Tensor x = where(spike, 1e7, zeros({4, 16, 16, 32}));
  for (const ConvolutionAlgorithm algorithm : {ConvolutionAlgorithm::direct, ConvolutionAlgorithm::fastest}) {
    Model model;
    auto& layer = model.add<Conv2D>("layer", {.filters = 32,
                                              .kernel = 3,
                                              .padding = Padding::same,
                                              .kernel_initializer = initializers::uniform(0.1, 1),
                                              .algorithm = algorithm});
    // The second is the input's gradient.
    const Tensors results = Step([&](const Tensor& input) -> Tensors {
      const Tensor y = layer(input);
      return {y, grad(y * stop_gradient(input), input)};
    })(x);
    for (const Tensor& result : results) {
      const bool plain = min(result).item() == 0 && sum(cast(result > 0, DType::i64)).item() == 4 * 9 * 32;
      EXPECT_EQ(plain, algorithm == ConvolutionAlgorithm::direct);
    }
  }
}

using EdgesOfTraining = BothModes;
LOCKSTEP_IN_BOTH_MODES(EdgesOfTraining);

TEST_P(EdgesOfTraining, AnExplodedOrVanishingGradientIsClippedByItsTrueNorm) {
  for (const double size : {1e19, 1e-25}) {
    Model model;
    const Variable first = model.parameter("first", {1}, initializers::zeros());
    const Variable second = model.parameter("second", {1}, initializers::zeros());
    SGD sgd(model, {.learning_rate = 1});
    const double limit = std::min(size, 1.0);
    Step([&](const Tensor& x) { sgd.apply(clip_by_global_norm(sgd.gradients(x * (3 * first + 4 * second)), limit)); },
         {.mode = GetParam()})(scalar(size));
    expect_values(concat({first.value(), second.value()}, 0), {-0.6 * limit, -0.8 * limit});
  }
}

TEST_P(EdgesOfTraining, SpectralNormStartsFromAKernelOfZerosAndNormalizesItOnceItMoves) {
  Model model;
  auto& layer = model.add<SpectralNorm<Dense>>(
      "layer",
      {.layer = {.units = 1, .kernel_initializer = initializers::zeros(), .bias_initializer = initializers::ones()}});
  SGD sgd(model, {.learning_rate = 0.25});
  Step train(
      [&](const Tensor& x) {
        Tensor y = layer(x, Phase::train);
        sgd.minimize(sum(y));
        return y;
      },
      {.mode = GetParam()});
  const Tensor x = from_values({3, 4}, {1, 2});
  expect_values(train(x), {1});
  // The kernel is now a multiple of -(3, 4), and the bias 0.75.
  expect_values(train(x), {-4.25});
}

TEST_P(EdgesOfTraining, StateThatDecaysReachesZeroAndNoDenormal) {
  Model model;
  const Variable weight = model.parameter("weight", {1}, initializers::ones());
  SGD sgd(model, {.momentum = 0.6});
  RMSprop rmsprop(model, {.rho = 0.6, .momentum = 0.6});
  Adam adam(model, {.beta1 = 0.6, .beta2 = 0.6});
  Step train(
      [&](const Tensor& x) {
        const Gradients gradients = sgd.gradients(sum(weight * x));
        for (Optimizer* optimizer : std::array<Optimizer*, 3>{&sgd, &rmsprop, &adam}) optimizer->apply(gradients);
      },
      {.mode = GetParam()});
  train(scalar(1));
  for (int step = 0; step < 250; ++step) train(scalar(0));
  int zeros = 0;
  for (const auto& [name, value] : model.state()) {
    if (value.dtype() != DType::f32) continue;
    EXPECT_NE(std::fpclassify(value.values<float>()[0]), FP_SUBNORMAL) << name;
    zeros += value.item() == 0 ? 1 : 0;
  }
  EXPECT_EQ(zeros, 5);
}

}  // namespace
}  // namespace lockstep
