#include "lockstep/lockstep.hpp"
#include "lockstep/onnx.hpp"
#include "support/scratch.hpp"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Onnx, WhatCannotBeExportedIsNamedWithItsLineAndLeavesNoFile) {
  const Scratch scratch;
  const auto refusal = [&](const std::function<Tensor(const Tensor&)>& function, const OnnxOptions& options = {}) {
    Step step(function);
    return error_of([&] { export_onnx(scratch / "model.onnx", options, step, ones({2, 3})); });
  };
  Model model;
  auto& norm = model.add<BatchNorm>("norm");
  EXPECT_THAT(refusal([&](const Tensor& x) { return norm(x, Phase::train); }),
              HasSubstr("writes state/norm/moving_mean"));
  const int line = __LINE__ + 1;
  EXPECT_THAT(
      refusal([](const Tensor& x) { return x + Sampler(1).normal({3}); }),
      AllOf(HasSubstr("[normal] cannot be exported to ONNX"), HasSubstr("refusals_test.cpp:" + std::to_string(line))));
  EXPECT_THAT(refusal([](const Tensor& x) { return x * (1.0 / static_cast<double>(x.dim(0))); }),
              HasSubstr("divide by the size itself"));
  EXPECT_THAT(refusal([](const Tensor& x) { return x * (x.dim(0) * x.dim(0)); }), HasSubstr("not linearly"));
  const auto of_two_rows = [](const Tensor& x) { return reshape(x, {6}); };
  EXPECT_THAT(refusal(of_two_rows), HasSubstr("does not take other batch sizes"));
  EXPECT_FALSE(fs::exists(scratch / "model.onnx"));
  EXPECT_EQ(refusal(of_two_rows, {.free_batch = false}), "no error");
  EXPECT_TRUE(fs::exists(scratch / "model.onnx"));
}

TEST(Onnx, AStepThatTreatsSomeBatchSizesInAWayOfItsOwnIsRefused) {
  const Scratch scratch;
  const auto refusal = [&](std::int64_t batch, const std::function<Tensor(const Tensor&)>& function) {
    Step step(function);
    return error_of([&] { export_onnx(scratch / "model.onnx", step, ones({batch, 3})); });
  };
  const int line = __LINE__ + 1;
  const auto at_most = [](const Tensor& x) { return sum(x, 0) / std::min<std::int64_t>(x.dim(0), 4); };
  EXPECT_THAT(refusal(8, at_most),
              AllOf(HasSubstr("a batch of 1 "), HasSubstr("refusals_test.cpp:" + std::to_string(line))));
  EXPECT_THAT(refusal(2, [](const Tensor& x) { return x * (x.dim(0) == 50 ? 2 : 3); }), HasSubstr("a batch of 50 "));
  EXPECT_THAT(refusal(2, [](const Tensor& x) { return x.dim(0) > 1 ? x - mean(x, 0) : x; }),
              HasSubstr("a batch of 1 "));
  EXPECT_THAT(refusal(11, [](const Tensor& x) { return x.dim(0) == 11 ? sin(x) : cos(x); }),
              HasSubstr("a batch of 11 "));
  EXPECT_FALSE(fs::exists(scratch / "model.onnx"));
  EXPECT_EQ(refusal(2, [](const Tensor& x) { return slice(x, {{0, x.dim(0) / 2}}); }), "no error");
  EXPECT_EQ(refusal(2, [](const Tensor& x) { return reshape(x, {x.dim(0) / 2, 6}); }), "no error");
  EXPECT_EQ(refusal(3, [](const Tensor& x) { return grad(sum(square(x * mean(x, 0))), x); }), "no error");
}

TEST(Onnx, ALengthOfItsOwnIsRefusedWithItsLineInsideABody) {
  const Scratch scratch;
  const int line = __LINE__ + 2;
  Step step([](const Tensor& x) {
    const auto round = [&](const Tensor& state, const Tensor& row) {
      return std::pair(state, row * std::min<std::int64_t>(x.dim(1), 300));
    };
    return scan(round, scalar(0), x, {.axis = 1}).second;
  });
  const auto refusal = [&](const OnnxOptions& options) {
    return error_of([&] { export_onnx(scratch / "model.onnx", options, step, ones({2, 3})); });
  };
  EXPECT_THAT(refusal({.free_axes = {{"length", 1}}}),
              AllOf(HasSubstr("a length of 3 "), HasSubstr("refusals_test.cpp:" + std::to_string(line + 1))));
  EXPECT_THAT(refusal({.free_axes = {{"length", 2}}}), HasSubstr("is axis 2, which no input has"));
  EXPECT_THAT(refusal({.free_axes = {{"length", 0}}}), HasSubstr("is the same as \"batch\""));
  EXPECT_THAT(refusal({.free_axes = {{"length", 1, {"tokens"}}}}), HasSubstr("there are only input"));
  EXPECT_EQ(refusal({}), "no error");
}

}  // namespace
}  // namespace lockstep
