#include <random>

#include "lockstep/graph_dump.hpp"
#include "lockstep/initializer.hpp"
#include "lockstep/ops.hpp"
#include "lockstep/step.hpp"
#include "plan/arena_layout.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// The ops that are left of a step after the passes, each with its attributes. The step must keep its eager bits.
std::vector<std::string> compiled(const std::function<Tensor(const Tensor&)>& function, const Shape& shape = {40, 8}) {
  const Tensor x = Sampler(1).normal(shape);
  GraphDump dump;
  EXPECT_TRUE(same_bits(Step(function, {.mode = Mode::graph})(x), Step(function, {.mode = Mode::eager})(x)));
  std::istringstream listing(dump.text().substr(dump.text().find("after the passes")));
  std::vector<std::string> ops;
  for (std::string line; std::getline(listing, line);) {
    const std::size_t start = line.find(" = ") + 3;
    if (line.find(" # ") != std::string::npos) ops.push_back(line.substr(start, line.find(" %", start) - start));
  }
  return ops;
}

auto op(const std::string& name) { return ::testing::StartsWith(name); }

TEST(Passes, DropUnusedValuesAndViews) {
  const auto function = [](const Tensor& x) {
    exp(x);
    return softmax(reshape(stop_gradient(x), {8, 40}));
  };
  EXPECT_THAT(compiled(function), ElementsAre("softmax"));
}

TEST(Passes, MergeCommonValues) {
  EXPECT_THAT(compiled([](const Tensor& x) { return softmax(x) * softmax(x); }), ElementsAre("softmax", "multiply"));
}

TEST(Passes, FuseElementwiseOpsAndFoldTheirConstants) {
  const auto function = [](const Tensor& x) { return where(x > 0, tanh(x * 2), exp(x) - sqrt(scalar(2))); };
  EXPECT_THAT(compiled(function), ElementsAre(op("fused")));
}

TEST(Passes, LeaveTheErrorOfAConstantToTheOpThatFailsFirst) {
  Step step([](const Tensor& x) { return grad(gather(x, scalar(5, DType::i64)), x); }, {.mode = Mode::graph});
  EXPECT_THAT(error_of([&] { step(ones({2})); }), AllOf(HasSubstr("[gather]"), HasSubstr("passes_test.cpp")));
}

TEST(Passes, DoNotFuseAcrossAnOpThatNeedsTheWholeValue) {
  const auto function = [](const Tensor& x) {
    const Tensor grown = exp(x * 2);
    return grown * softmax(grown) + 1;
  };
  EXPECT_THAT(compiled(function), ElementsAre(op("fused"), "softmax", op("fused")));
}

TEST(Passes, JoinAnAdditionToItsMatmul) {
  const auto function = [](const Tensor& x) { return matmul(x, ones({8, 8})) + x; };
  EXPECT_THAT(compiled(function), ElementsAre(HasSubstr("addend=matrix")));
}

TEST(Passes, JoinRectifiersToBatchNormToTheSecondOrder) {
  const auto penalty = [](const Tensor& x) {
    const Tensor y = leaky_relu(batch_norm(x, ones({8}), zeros({8}), 1e-3).output, 0.5);
    return grad(square(grad(softmax(y), x)), x);
  };
  const std::vector<std::string> ops = compiled(penalty);
  EXPECT_THAT(ops, ::testing::Contains(AllOf(op("batch_norm("), HasSubstr("rectifier=0.5"))));
  EXPECT_THAT(ops, ::testing::Contains(AllOf(op("batch_norm_gradient"), HasSubstr("gate_after=0.5"))));
  EXPECT_THAT(ops, ::testing::Contains(AllOf(op("batch_norm_second_gradient"), HasSubstr("gate_after=0.5"))));
  EXPECT_THAT(ops, ::testing::Each(::testing::Not(HasSubstr("gate("))));
}

TEST(Passes, JoinAClipToBatchNormUnlessItsPartsAreNeeded) {
  // The first channel's outputs all lie on the lower bound, where the gradient passes.
  const Tensor gamma = from_values({0, 1, 2, 3, 4, 5, 6, -7}, {8});
  const auto normalized = [&](const Tensor& x) { return batch_norm(x, gamma + 0 * mean(x), zeros({8}), 1e-3).output; };
  const auto slope = [&](const Tensor& x) { return grad(softmax(clip(normalized(x), 0, 6)) * x, x); };
  const std::vector<std::string> ops = compiled(slope);
  EXPECT_THAT(ops, ::testing::Contains(AllOf(op("batch_norm("), HasSubstr("low=0, high=6"))));
  EXPECT_THAT(ops, ::testing::Contains(AllOf(op("batch_norm_gradient"), HasSubstr("low=0, high=6"))));
  EXPECT_THAT(ops, ::testing::Each(::testing::Not(HasSubstr("where"))));

  const auto is_joined = ::testing::Contains(AllOf(op("batch_norm("), HasSubstr("low=")));
  EXPECT_THAT(compiled([&](const Tensor& x) { return grad(square(slope(x)), x); }), ::testing::Not(is_joined));
  EXPECT_THAT(compiled([&](const Tensor& x) { return clip(normalized(x), -1, 1) + normalized(x); }),
              ::testing::Not(is_joined));
  EXPECT_THAT(compiled([&](const Tensor& x) { return clip(clip(normalized(x), -1, 1), 0, 2); }), is_joined);
}

void expect_tight_layout(unsigned seed) {
  SCOPED_TRACE(seed);
  std::mt19937 generator(seed);
  std::vector<detail::Block> blocks;
  std::vector<std::size_t> in_use(700);
  for (std::size_t time = 0; time < 600; ++time) {
    const std::size_t bound = std::size_t{1} << (generator() % 22);
    const auto& block = blocks.emplace_back(detail::Block{generator() % bound, time, time + generator() % 50});
    for (std::size_t during = block.first; during <= block.last; ++during) in_use[during] += block.bytes;
  }
  const auto [offsets, bytes] = detail::lay_out(blocks);
  for (std::size_t first = 0; first < blocks.size(); ++first) {
    ASSERT_EQ(offsets[first] % 64, 0);
    ASSERT_LE(offsets[first] + blocks[first].bytes, bytes);
    for (std::size_t second = first + 1; second < blocks.size() && blocks[second].first <= blocks[first].last;
         ++second) {
      ASSERT_TRUE(offsets[first] + blocks[first].bytes <= offsets[second] ||
                  offsets[second] + blocks[second].bytes <= offsets[first]);
    }
  }
  EXPECT_LT(bytes, std::ranges::max(in_use) * 5 / 4);
}

TEST(Arena, BlocksInUseTogetherNeverOverlapAndLittleIsWasted) {
  for (unsigned seed = 1; seed <= 50; ++seed) expect_tight_layout(seed);
}

}  // namespace
}  // namespace lockstep
