#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using MatmulPrecisions = BothModes;
LOCKSTEP_IN_BOTH_MODES(MatmulPrecisions);

// In bf16, 257 is 256 and 515 is 516.

TEST_P(MatmulPrecisions, BelongToAnOpAndItsGradientsWhereverThoseAreTaken) {
  Step step(
      [](const Tensor& x) {
        const Tensor weights = full({1, 1}, 515);
        const auto product = [&](MatmulPrecision precision) {
          const UseMatmulPrecision scope(precision);
          return matmul(x, weights);
        };
        const Tensor rounded = product(MatmulPrecision::bf16);
        const Tensor exact = product(MatmulPrecision::f32);
        return concat({rounded, grad(rounded, x), exact, grad(exact, x)}, 0);
      },
      {.mode = GetParam()});
  for (const MatmulPrecision around : {MatmulPrecision::f32, MatmulPrecision::bf16}) {
    const UseMatmulPrecision scope(around);
    EXPECT_THAT(step(full({1, 1}, 257)).to_vector(), testing::ElementsAre(256 * 516, 516, 257 * 515, 515));
  }
}

TEST_P(MatmulPrecisions, ApplyToPlainConvolutionsAttentionAndRecurrences) {
  Model model;
  auto& lstm = model.add<Recurrent<LSTMCell>>("lstm", {.cell = {.units = 4}});
  Step step(
      [&](const Tensor& x) {
        const Tensor one = ones({1, 1, 1, 1});
        return Tensors{max(conv2d(x, ones({1, 1, 64, 64}))), max(conv2d(x, ones({1, 1, 64, 2}))),
                       max(dot_product_attention(one, one, 257 * one)), sum(lstm(ones({1, 3, 1})))};
      },
      {.mode = GetParam()});
  const Tensor x = full({1, 2, 2, 64}, 257);
  const Tensors exact = step(x);
  const UseMatmulPrecision scope(MatmulPrecision::bf16);
  const Tensors rounded = step(x);
  EXPECT_EQ(exact[0].item(), 64 * 257);
  EXPECT_EQ(rounded[0].item(), 64 * 256);
  EXPECT_EQ(rounded[1].item(), 64 * 257);
  EXPECT_EQ(rounded[2].item(), 256);
  EXPECT_NE(rounded[3].item(), exact[3].item());
}

TEST_P(MatmulPrecisions, AQueryThatSeesOneKeyGetsNoGradient) {
  const UseMatmulPrecision scope(MatmulPrecision::bf16);
  const Tensor one = ones({1, 1, 1, 1});
  Step step([&](const Tensor& query) { return grad(257 * sum(dot_product_attention(query, one, 3 * one)), query); },
            {.mode = GetParam()});
  EXPECT_EQ(step(one).item(), 0);
}

TEST_P(MatmulPrecisions, ARoundedCopyOfWeightsFollowsEveryWrite) {
  const UseMatmulPrecision scope(MatmulPrecision::bf16);
  const Variable weights(full({64, 32}, 257), "weights");
  Step read([&] { return max(matmul(ones({1, 64}), weights.value())); }, {.mode = GetParam()});
  Step write([&] { weights.assign(weights.value() + 258); }, {.mode = GetParam()});
  const auto expect_reads = [&](double weight) {
    for (int call = 0; call < 6; ++call) EXPECT_EQ(read().item(), 64 * weight);
  };
  expect_reads(256);
  write();
  expect_reads(516);
  weights.assign(ones({64, 32}));
  expect_reads(1);
}

}  // namespace
}  // namespace lockstep
