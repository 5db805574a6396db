#include <cmath>
#include <limits>

#include "lockstep/ops.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Tensor counting(const Shape& shape) { return reshape(arange(shape.count(), DType::f32), shape); }

TEST(Tensor, BroadcastsAsNumPyDoes) {
  const Tensor total = from_values({10, 20}, {2, 1}) + from_values({1, 2, 3}, {3});
  EXPECT_EQ(total.shape(), (Shape{2, 3}));
  EXPECT_THAT(total.to_vector(), ElementsAre(11, 12, 13, 21, 22, 23));
}

TEST(Tensor, IntegersKeepAllTheirBitsAndDivideDownwards) {
  const std::vector<std::int64_t> values{(std::int64_t{1} << 60) + 1, -7};
  const Tensor doubled = from_values(values, {2}) * 2;
  EXPECT_THAT(std::vector(doubled.values<std::int64_t>().begin(), doubled.values<std::int64_t>().end()),
              ElementsAre((std::int64_t{1} << 61) + 2, -14));
  EXPECT_EQ((scalar(-7, DType::i64) / 2).item(), -4);
}

TEST(Tensor, CastTruncatesSaturatesAndTakesNaNAsZero) {
  const Tensor values = from_values({-1.9, 2.9, 1e30, std::numeric_limits<double>::quiet_NaN()}, {4});
  EXPECT_THAT(cast(values, DType::i64).to_vector(), ElementsAre(-1, 2, 0x1p63, 0));
  EXPECT_THAT(cast(from_values({0, -0.5}, {2}), DType::boolean).to_vector(), ElementsAre(0, 1));
}

TEST(Tensor, SlicesAsPythonDoes) {
  const Tensor x = counting({6});
  EXPECT_THAT(slice(x, {{1, 100, 2}}).to_vector(), ElementsAre(1, 3, 5));
  EXPECT_THAT(slice(x, {{.step = -2}}).to_vector(), ElementsAre(5, 3, 1));
  EXPECT_THAT(slice(x, {{-2, -100, -3}}).to_vector(), ElementsAre(4, 1));
  EXPECT_THAT(slice(x, {{4, 2}}).to_vector(), IsEmpty());
  EXPECT_THAT(select(counting({2, 3}), 1, -1).to_vector(), ElementsAre(2, 5));
}

TEST(Tensor, RearrangesValuesAsDocumented) {
  const Tensor row = counting({3});
  EXPECT_THAT(pad(row, {2}, {1}).to_vector(), ElementsAre(0, 0, 0, 1, 2, 0));
  EXPECT_THAT(pad(row, {2}, {2}, PadMode::reflect).to_vector(), ElementsAre(2, 1, 0, 1, 2, 1, 0));
  EXPECT_THAT(tile(row, {2}).to_vector(), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(repeat(row, 2, 0).to_vector(), ElementsAre(0, 0, 1, 1, 2, 2));
  EXPECT_THAT(stack({row, row + 3}, 1).to_vector(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(transpose(counting({2, 3}), {1, 0}).to_vector(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(depth_to_space(counting({1, 1, 2, 4}), 2).to_vector(), ElementsAre(0, 1, 4, 5, 2, 3, 6, 7));
  EXPECT_THAT(space_to_depth(counting({1, 2, 4, 1}), 2).to_vector(), ElementsAre(0, 1, 4, 5, 2, 3, 6, 7));
  const Tensor indices = from_values({2, 0}, {2}, DType::i64);
  EXPECT_THAT(gather(counting({2, 3}), indices, 1).to_vector(), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(one_hot(indices, 3).to_vector(), ElementsAre(0, 0, 1, 1, 0, 0));
}

TEST(Tensor, ReducesOverAnyAxes) {
  const Tensor x = from_values({1, 5, 3, 4, 2, 6}, {2, 3});
  EXPECT_THAT(sum(x, {0}).to_vector(), ElementsAre(5, 7, 9));
  EXPECT_THAT(mean(x, {-1}).to_vector(), ElementsAre(3, 4));
  EXPECT_THAT(max(x, {1}).to_vector(), ElementsAre(5, 6));
  EXPECT_THAT(argmax(x, 1).to_vector(), ElementsAre(1, 2));
  EXPECT_THAT(variance(x, {0}).to_vector(), ElementsAre(2.25, 2.25, 2.25));
  EXPECT_EQ(min(x, {0, 1}, KeepAxes::yes).shape(), (Shape{1, 1}));
  EXPECT_EQ(norm2(from_values({3, 4}, {2})).item(), 5);
  EXPECT_THAT(sum(zeros({0, 2}), {0}).to_vector(), ElementsAre(0, 0));
}

TEST(Tensor, NaNIsNeverHidden) {
  const Tensor x = from_values({std::numeric_limits<double>::quiet_NaN()}, {1});
  for (const Tensor& result : {relu(x), clip(x, 0, 1), maximum(x, 0), max(x), norm2(x)}) {
    EXPECT_TRUE(std::isnan(result.item()));
  }
}

TEST(Tensor, AnErrorNamesTheOpTheValuesAndTheCallersLine) {
  const Tensor images = zeros({1, 4, 4, 3});
  const std::string place = "(tests/common/tensor_test.cpp:" + std::to_string(__LINE__ + 1) + ")";
  const std::string message = error_of([&] { conv2d(images, zeros({3, 3, 1, 8})); });
  EXPECT_EQ(message, "[conv2d] input has 3 channels, kernel expects 1 " + place);
  EXPECT_THAT(error_of([&] { return 2 * images + zeros({2}); }), HasSubstr(":" + std::to_string(__LINE__) + ")"));
  EXPECT_THAT(error_of([&] { variance(images, {4}); }), HasSubstr(":" + std::to_string(__LINE__) + ")"));
}

TEST(Tensor, BadInputIsRefusedWithItsCause) {
  const Tensor x = zeros({2, 3});
  const Tensor images = zeros({1, 4, 4, 1});
  const Tensor integers = arange(3);
  const std::vector<std::pair<std::function<void()>, std::string>> cases{
      {[&] { x + zeros({2}); }, "[2, 3] and [2] do not broadcast"},
      {[&] { x + zeros({3}, DType::f64); }, "f32[2, 3] and f64[3]; convert"},
      {[&] { x + Tensor(); }, "not defined"},
      {[&] { integers * 0.5; }, "0.5 is not a value of i64"},
      {[&] { integers / 0; }, "[divide]"},
      {[&] { variance(integers); }, "[variance]"},
      {[&] { lerp(ones({2}), ones({3}), 0.5); }, "[lerp]"},
      {[&] { norm2(ones({2}), {3}); }, "[norm2]"},
      {[&] { exp(integers); }, "needs f32 or f64"},
      {[&] { where(x, x, x); }, "condition must be boolean"},
      {[&] { reshape(x, {4, -1}); }, "do not settle the -1"},
      {[&] { reshape(x, {7}); }, "do not fill [7]"},
      {[&] { matmul(x, x); }, "has 3 columns, but the right one [2, 3] has 2 rows"},
      {[&] { sum(x, {1, -1}); }, "one axis twice"},
      {[&] { max(zeros({0})); }, "is empty"},
      {[&] { transpose(x, {0, 0}); }, "each axis"},
      {[&] { split(x, 2, 1); }, "does not divide into 2"},
      {[&] { concat({x, zeros({3, 2})}, 0); }, "differ outside axis 0"},
      {[&] { gather(x, integers); }, "index 2 is outside"},
      {[&] { one_hot(integers, 2); }, "index 2 is outside [0, 2)"},
      {[&] { pad(x, {2, 0}, {0, 0}, PadMode::reflect); }, "too short to reflect"},
      {[&] { conv2d(images, zeros({5, 5, 1, 1})); }, "spans 5x5, but the padded input is only 4x4"},
      {[&] { conv2d(images, zeros({1, 1, 1, 1}), {}, {.stride = 0}); }, "stride must be between 1"},
      {[&] { resize(images, 0); }, "cannot resize to 0x0"},
      {[&] { zeros({1 << 30, 1 << 30, 1 << 30}); }, "more than 2^48 elements"},
      {[&] { zeros({-1}); }, "negative extent"},
      {[&] { from_values({1, 2}, {3}); }, "2 values do not fill"},
      {[&] { x.item(); }, "needs one element"},
      {[&] { x.values<double>(); }, "holds f32, not f64"},
      {[&] { grad(sum(x), x); }, "only inside a Step"},
  };
  for (const auto& [action, cause] : cases) EXPECT_THAT(error_of(action), HasSubstr(cause));
}

}  // namespace
}  // namespace lockstep
