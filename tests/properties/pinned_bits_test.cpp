// The hashes here were made on one machine, so every other that runs the tests tries the promise of equal bits. A
// change that moves one must raise `detail::arithmetic`, unless that has risen since the last release, and pin the new
// hash.
#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>

#include "lockstep/detail/arithmetic.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"
#include "support/machines.hpp"

namespace lockstep {
namespace {

static_assert(detail::arithmetic == 3);

/// FNV-1a, over all values in the order of their names.
std::uint64_t hash_of(const Named& state) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const auto& [name, value] : state) {
    for (const std::byte byte : value.bytes()) hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

using Training = Named (*)(Mode);

void expect_hash(Training train, std::uint64_t pinned) {
  for (const Machine& machine : machines()) {
    on_machine(machine, [&] {
      const std::uint64_t hash = hash_of(train(machine.mode));
      EXPECT_EQ(hash, pinned) << "the hash is 0x" << std::hex << hash;
    });
  }
}

Tensor labels(Sampler& data, const Shape& shape, int classes) {
  return cast(data.uniform(shape) * classes, DType::i64);
}

Named train_convolutions(Mode mode) {
  Model model({.seed = 1});
  auto& stem = model.add<Conv2D>("stem", {.filters = 24, .kernel = 3, .padding = Padding::same});
  auto& batch = model.add<BatchNorm>("batch", {});
  auto& wide = model.add<Conv2D>("wide", {.filters = 24, .kernel = 3, .padding = Padding::same});
  auto& group = model.add<GroupNorm>("group", {.groups = 4});
  auto& depthwise = model.add<Conv2D>("depthwise", {.filters = 24, .kernel = 3, .stride = 2, .groups = 24});
  auto& up = model.add<Conv2DTranspose>("up", {.filters = 3, .kernel = 4, .stride = 2, .padding = Padding::same});
  auto& drop = model.add<Dropout>("drop", {.rate = 0.2});
  auto& head = model.add<Dense>("head", {.units = 10});
  AdamW optimizer(model, {.schedule = schedules::cosine_decay(10)});
  Step train(
      [&](const Tensor& x, const Tensor& y) {
        const Tensor features = silu(group(wide(relu(batch(stem(x), Phase::train)))));
        const Tensor image = resize(up(tanh(depthwise(features))), {10, 10});
        const Tensor loss = sparse_cross_entropy(head(drop(flatten(max_pool(image)), Phase::train)), y);
        optimizer.apply(clip_by_global_norm(optimizer.gradients(loss), 1));
      },
      {.mode = mode});
  Sampler data(2);
  for (int step = 0; step < 3; ++step) {
    const Tensor x = data.normal({8, 16, 16, 3});
    train(x, labels(data, {8}, 10));
  }
  return model.state();
}

Named train_sequences(Mode mode) {
  Model model({.seed = 3});
  auto& table = model.add<Embedding>("table", {.vocabulary = 50, .units = 40});
  auto& norm = model.add<LayerNorm>("norm", {});
  auto& attention =
      model.add<MultiHeadAttention>("attention", {.heads = 2, .key_size = 20, .causal = true, .dropout = 0.1});
  auto& lstm = model.add<Recurrent<LSTMCell>>("lstm", {.cell = {.units = 36}, .returns = Returns::sequence});
  auto& gru = model.add<Recurrent<GRUCell>>("gru", {.cell = {.units = 24}, .returns = Returns::sequence});
  auto& head = model.add<Dense>("head", {.units = 50});
  RMSprop optimizer(model, {.momentum = 0.5, .schedule = schedules::exponential_decay(7, 0.5)});
  Step train(
      [&](const Tensor& words, const Tensor& next) {
        const Tensor x = table(words) + sin(reshape(arange(70, DType::f32), {70, 1}));
        optimizer.minimize(sparse_cross_entropy(head(gru(lstm(gelu(x + attention(norm(x), Phase::train))))), next));
      },
      {.mode = mode});
  Sampler data(4);
  for (int step = 0; step < 3; ++step) {
    const Tensor words = labels(data, {4, 70}, 50);
    train(words, labels(data, {4, 70}, 50));
  }
  return model.state();
}

TEST(PinnedBits, OfAConvolutionalNetwork) { expect_hash(train_convolutions, 0x5b924d9b0a11b769); }
TEST(PinnedBits, OfAttentionAndRecurrences) { expect_hash(train_sequences, 0xd4d090c563369257); }
TEST(PinnedBits, OfBf16Products) {
  const auto train = [](Mode mode) {
    const UseMatmulPrecision precision(MatmulPrecision::bf16);
    return train_sequences(mode);
  };
  expect_hash(train, 0x346f031e563f4288);
}

[[noreturn]] void tell_instruction_set(const char* limit) {
  setenv("LOCKSTEP_MAX_ISA", limit, 1);
  std::cerr << error_of([] { return exp(ones({3})); }) << ": ";
  static_cast<void>(error_of([] { std::cerr << instruction_set() << ", and still " << instruction_set(); }));
  std::_Exit(0);
}

TEST(MaxIsa, LimitsTheInstructionSetAndRefusesOtherNames) {
  // In a new process, since the limit is read once.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(tell_instruction_set("portable"), testing::ExitedWithCode(0), "no error: portable, and still portable");
  EXPECT_EXIT(tell_instruction_set("avx2"), testing::ExitedWithCode(0),
              "no error: (avx2|portable), and still (avx2|portable)");
  EXPECT_EXIT(tell_instruction_set("sse"), testing::ExitedWithCode(0), "must be avx512, avx2 or portable");
}

}  // namespace
}  // namespace lockstep
