// The ops that do a whole layer's work at once, against the same from ordinary ops.
#include <gmock/gmock.h>

#include <cmath>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using Fused = BothModes;
LOCKSTEP_IN_BOTH_MODES(Fused);

/// The result, its gradients, and the gradients of their squares.
Tensors with_two_gradients(const Tensor& result, const Tensors& inputs) {
  Tensors all = grad(sin(result), inputs);
  Tensor squares = scalar(0);
  for (const Tensor& gradient : all) squares += sum(square(gradient));
  for (const Tensor& second : grad(squares, inputs)) all.push_back(second);
  all.push_back(result);
  return all;
}

void expect_alike(const Tensors& fused, const Tensors& plain) {
  for (std::size_t index = 0; index < plain.size(); ++index) {
    const double tolerance = plain[index].dtype() == DType::f32 ? 2e-5 : 1e-12;
    EXPECT_LE(norm2(fused[index] - plain[index]).item(), tolerance * norm2(plain[index]).item()) << "tensor " << index;
  }
}

Tensor plain_attention(const Tensors& x, const Tensor& mask, Random& random) {
  const auto by_head = [](const Tensor& part) { return swap_axes(repeat(part, 4 / part.dim(2), 2), 1, 2); };
  const Tensor scores = matmul(by_head(x[0]), by_head(x[1]), {.transpose_right = true}) / 3;
  const Tensor seen = logical_and(mask, arange(scores.dim(3)) <= expand_dims(arange(scores.dim(2)), 1));
  const Tensor weights = softmax(where(seen, scores, -INFINITY));
  const Tensor kept = where(random.uniform(weights.shape()) >= 0.25, weights / 0.75, 0);
  return swap_axes(matmul(kept, by_head(x[2])), 1, 2);
}

TEST_P(Fused, AttentionDropsWhatADropoutOfItsStreamWouldAndHasTheGradientsOfItsParts) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Sampler data(1);
    Tensors inputs;
    for (const Shape& shape : {Shape{2, 150, 4, 9}, Shape{2, 131, 2, 9}, Shape{2, 131, 2, 5}}) {
      inputs.push_back(cast(data.normal(shape), dtype));
    }
    const Tensor mask = data.uniform({2, 1, 150, 131}) < 0.6;
    std::vector<Tensors> results;
    for (const bool fused : {true, false}) {
      Model model({.dtype = dtype});
      auto& random = model.add<Random>("random");
      Step step(
          [&](const Tensors& x) {
            return with_two_gradients(
                fused ? dot_product_attention(x[0], x[1], x[2],
                                              {.mask = mask, .causal = true, .dropout = 0.25, .random = &random})
                      : plain_attention(x, mask, random),
                x);
          },
          {.mode = GetParam()});
      step(inputs);
      results.push_back(step(inputs));
    }
    expect_alike(results[0], results[1]);
  }
}

TEST_P(Fused, AttentionTrainsInMemoryLinearInTheLength) {
  const auto peak_bytes = [&](std::int64_t length) {
    Model model;
    auto& attention =
        model.add<MultiHeadAttention>("attention", {.heads = 2, .key_size = 8, .causal = true, .key_heads = 1});
    SGD sgd(model);
    Step train([&](const Tensor& x) { sgd.minimize(mean(square(attention(x, Phase::train)))); }, {.mode = GetParam()});
    const std::size_t before = detail::memory_use().live_bytes;
    detail::reset_peak_memory();
    train(Sampler(1).normal({1, length, 16}));
    return detail::memory_use().peak_bytes - before;
  };
  set_thread_count(2);
  EXPECT_LT(peak_bytes(8192), 9 * peak_bytes(1024));
  set_thread_count(0);
}

TEST(Attention, RefusesOperandsThatDoNotFit) {
  const auto refusal = [](const Shape& keys, const AttentionOptions& options = {}) {
    return error_of([&] { dot_product_attention(ones({1, 3, 4, 2}), ones(keys), ones(keys), options); });
  };
  EXPECT_THAT(refusal({1, 5, 3, 2}), testing::HasSubstr("key heads that divide"));
  EXPECT_THAT(refusal({1, 5, 2, 3}), testing::HasSubstr("keys of the queries' size"));
  EXPECT_THAT(refusal({5, 2, 2}), testing::HasSubstr("[batch, length, heads, size]"));
  EXPECT_THAT(refusal({1, 5, 2, 2}, {.mask = ones({1, 1, 5, 3}, DType::boolean)}), testing::HasSubstr("[1, 4, 3, 5]"));
  EXPECT_THAT(refusal({1, 5, 2, 2}, {.dropout = 0.1}), testing::HasSubstr("needs a `random` stream"));
  EXPECT_EQ(refusal({1, 0, 2, 2}), "no error");
}

TEST(Embedding, AGraphUpdatesItFromTheGatheredRowsWithTheBitsOfTheDenseGradient) {
  for (const std::int64_t units : {1, 7, 32, 5000}) {
    const std::int64_t vocabulary = 3 + 70'000 / units;
    std::vector<Named> states;
    for (const Mode mode : {Mode::eager, Mode::graph}) {
      Model model;
      auto& table = model.add<Embedding>("table", {.vocabulary = vocabulary, .units = units});
      AdamW optimizer(model);
      Step train(
          [&](const Tensor& ids) {
            optimizer.minimize(sum(sin(table(ids) * cast(expand_dims(arange(50), 1), DType::f32))));
          },
          {.mode = mode});
      const Profile profile;
      Sampler data(1);
      // Low ids repeat.
      for (int step = 0; step < 3; ++step) train(cast(pow(data.uniform({4, 50}), 4) * vocabulary, DType::i64));
      EXPECT_EQ(profile.table(3).find("scatter_add") == std::string::npos, mode == Mode::graph);
      states.push_back(model.state());
    }
    for (const auto& [name, value] : states[0])
      EXPECT_TRUE(same_bits(value, states[1].at(name))) << name << ", " << units;
  }
}

template <class Cell>
void expect_sequence_like_unroll(Mode mode) {
  Model model({.dtype = DType::f64});
  auto& cell = model.add<Cell>("cell", {.units = 19, .bias_initializer = initializers::normal(0, 1)});
  Step step(
      [&](const Tensor& x, bool fused) {
        const Tensor outputs = fused ? cell.sequence(x) : unroll(cell, x, cell.initial_state(3)).sequence();
        Tensors all = with_two_gradients(outputs, {x});
        for (const Tensor& gradient : grad(sum(square(all[0])) + sum(outputs), cell.parameters()))
          all.push_back(gradient);
        return all;
      },
      {.mode = mode});
  const Tensor x = cast(Sampler(1).normal({3, 7, 5}), DType::f64);
  expect_alike(step(x, true), step(x, false));
}

TEST_P(Fused, AnLstmOverASequenceIsItsCellUnrolled) { expect_sequence_like_unroll<LSTMCell>(GetParam()); }
TEST_P(Fused, AGruOverASequenceIsItsCellUnrolled) { expect_sequence_like_unroll<GRUCell>(GetParam()); }

}  // namespace
}  // namespace lockstep
