#include <sys/resource.h>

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
              AllOf(HasSubstr("batch = 1 than"), HasSubstr("refusals_test.cpp:" + std::to_string(line))));
  EXPECT_THAT(refusal(2, [](const Tensor& x) { return x * (x.dim(0) == 50 ? 2 : 3); }), HasSubstr("batch = 50 than"));
  EXPECT_THAT(refusal(2, [](const Tensor& x) { return x.dim(0) > 1 ? x - mean(x, 0) : x; }),
              HasSubstr("batch = 1 than"));
  EXPECT_THAT(refusal(11, [](const Tensor& x) { return x.dim(0) == 11 ? sin(x) : cos(x); }),
              HasSubstr("batch = 11 than"));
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
              AllOf(HasSubstr("length = 3 than"), HasSubstr("refusals_test.cpp:" + std::to_string(line + 1))));
  EXPECT_THAT(refusal({.free_axes = {{"length", 2}}}), HasSubstr("is axis 2, which no input has"));
  EXPECT_THAT(refusal({.free_axes = {{"length", 0}}}), HasSubstr("is the same as \"batch\""));
  EXPECT_THAT(refusal({.free_axes = {{"length", 1, {"tokens"}}}}), HasSubstr("there are only input"));
  EXPECT_EQ(refusal({}), "no error");
}

std::string refusal_of(const std::function<Tensor(const Tensor&)>& function, const OnnxOptions& options,
                       const Shape& example) {
  const Scratch scratch;
  Step step(function);
  return error_of([&] { export_onnx(scratch / "model.onnx", options, step, ones(example)); });
}

TEST(Onnx, WhatShowsOnlyAtALargeSizeIsRefused) {
  const auto refusal = [](const auto& function) {
    return refusal_of(function, {.free_axes = {{"length", 1}}}, {2, 3});
  };
  EXPECT_THAT(refusal([](const Tensor& x) { return x * (x.dim(1) / 7000); }), HasSubstr("computes something else"));
  EXPECT_THAT(refusal([](const Tensor& x) { return x.dim(1) > 5'000'000 ? -x : x; }),
              HasSubstr("at batch = 2, length = 16777216 than"));
  const auto with_table = [](const Tensor& x) { return x + slice(ones({6000}), {{0, x.dim(1)}}); };
  EXPECT_EQ(refusal(with_table), "no error");
  EXPECT_THAT(refusal([&](const Tensor& x) { return with_table(x.dim(1) > 5990 ? -x : x); }),
              HasSubstr("at batch = 2, length = 6000 than"));
  EXPECT_THAT(refusal([&](const Tensor& x) { return with_table(x.dim(0) > 50 && x.dim(1) > 5000 ? -x : x); }),
              HasSubstr("length = 6000 than"));
}

const OnnxOptions any_image{.free_axes = {{"height", 1}, {"width", 2}}};

TEST(Onnx, TheSizesOfTracesNeitherTakeMemoryNorShowAsTooLarge) {
  const auto peak_kilobytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const auto before = peak_kilobytes();
  const auto numbered = [](const Tensor& x) { return flatten(x) * arange(x.dim(1) * x.dim(2), DType::f32); };
  EXPECT_EQ(refusal_of(numbered, {false, any_image.free_axes}, {1, 4, 5}), "no error");
  EXPECT_LT(peak_kilobytes() - before, 500'000);
  EXPECT_THAT(
      refusal_of([](const Tensor& x) { return x.dim(1) > x.dim(2) ? swap_axes(x, 1, 2) : x; }, any_image, {2, 4, 5, 3}),
      HasSubstr("runs other ops at other sizes"));
}

TEST(Onnx, AnOpThatNeedsAFixedImageIsRefusedAfterACropThatShortImagesDoNotFill) {
  const auto resized = [](const Tensor& x) {
    return resize(slice(x, {{}, {0, 4}, {0, 4}}), {6, 6}, {Interpolation::nearest});
  };
  EXPECT_THAT(refusal_of(resized, any_image, {2, 5, 5, 1}), HasSubstr("[resize] cannot be exported"));
}

}  // namespace
}  // namespace lockstep
