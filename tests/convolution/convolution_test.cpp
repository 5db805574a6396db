#include "kernels/convolution.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <string>

#include "convolution/harness.hpp"
#include "kernels/convolution/shape.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::detail {
namespace {

struct Layer {
  std::int64_t batch;
  Size2 input;
  std::int64_t channels, filters;
  Size2 window, stride = 1, before = 0, after = 0, dilation = 1;
  std::int64_t groups = 1;
};

ConvolutionShape shape_of(const Layer& layer) {
  const auto output = [&](std::int64_t Size2::* axis) {
    const std::int64_t padded = layer.before.*axis + layer.input.*axis + layer.after.*axis;
    return std::max<std::int64_t>(padded - (layer.window.*axis - 1) * layer.dilation.*axis - 1, 0) /
               layer.stride.*axis +
           1;
  };
  return {.batch = layer.batch,
          .input = layer.input,
          .output = {output(&Size2::height), output(&Size2::width)},
          .window = layer.window,
          .input_channels = layer.channels,
          .output_channels = layer.filters,
          .stride = layer.stride,
          .dilation = layer.dilation,
          .before = layer.before,
          .groups = layer.groups};
}

std::vector<ConvolutionShape> shapes() {
  std::vector<Layer> layers = {
      {1, 1, 1, 1, 1},
      // 3x3, stride 1
      {3, {13, 18}, 32, 32, 3, 1, 1, 1},
      {2, {23, 17}, 35, 19, 3},
      {5, 8, 48, 70, 3, 1, {2, 0}, {1, 2}},
      {37, 2, 64, 33, 3, 1, 1, 1},
      {2, {4, 150}, 16, 17, 3, 1, 1, 1},
      {3, 16, 70, 72, 3, 1, 1, 1},
      {1, 8, 130, 140, 3, 1, 1, 1},
      // 4x4, stride 2
      {5, 16, 16, 40, 4, 2, 1, 1},
      {3, {19, 22}, 21, 35, 4, 2, {0, 2}, {1, 3}},
      {40, 4, 32, 64, 4, 2, 1, 1},
      {9, 8, 67, 100, 4, 2, 1, 1},
      {70, 6, 24, 70, 4, 2, 1, 1},
      // Few channels on one side or both
      {3, {14, 31}, 3, 37, 3, 1, 1, 1},
      {3, 18, 1, 64, 4, 2, 1, 1},
      {2, {21, 40}, 3, 3, 3, 1, 1, 1},
      {2, {15, 12}, 24, 2, 3, 1, 1, 1},
      {2, 17, 3, 16, 7, 2, 3, 3},
      {1, {2, 2501}, 5, 6, {1, 5}, {1, 2}, {0, 2}, {0, 2}},
      // Matrix products
      {3, {9, 7}, 20, 50, 1},
      {7, 4, 33, 10, 4},
      {3, 9, 17, 40, 1, 2},
      // Depthwise
      {3, {30, 27}, 52, 52, 5, 2, 1, 2, 1, 52},
      {1, 20, 16, 16, 5, 1, 4, 4, 2, 16},
      // Groups
      {1, {1, 64}, 8, 8, {1, 9}, {1, 2}, {0, 15}, {0, 16}, {1, 4}, 2},
      {2, 24, 40, 160, 3, 1, 1, 1, 1, 2},
      {2, 13, 6, 18, 5, 1, 2, 2, 1, 6},
      // Stages that hold what each tap reads
      {2, {9, 40}, 20, 24, 3, 1, {12, 50}, {12, 50}, {12, 50}},
      {2, 30, 18, 3, 2, 7, 9, 9},
      {2, 12, 20, 20, 3, 1, 13, 13, 13, 20},
      // Weight gradients in many chunks
      {8, 40, 16, 16, 3, 1, 1, 1},
      {9, 31, 12, 20, 2, 2, 1, 1, 2},
      // The rest
      {1, 7, 70, 384, 3, 2, 1, 1},
      {3, {11, 12}, 32, 48, 3, 2, 0, 1},
      {2, 10, 18, 20, 5, 1, 2, 2},
      {2, 11, 40, 40, 3, 1, 1, 1, 1, 40},
      {2, 11, 7, 14, 3, 2, 1, 1, 1, 7},
      {2, 9, 32, 64, 3, 1, 2, 2, 2, 2},
      {2, 5, 16, 16, 2, 1, 4, 5},
      // Input that no window reaches
      {2, 12, 6, 9, 3, 2, 1, {-4, -3}, 1, 3},
      {2, 12, 16, 16, 3, 1, 1, {-2, -1}},
  };
  std::mt19937 random(1);
  const auto between = [&](int least, int most) {
    return static_cast<std::int64_t>(least + random() % (most - least + 1));
  };
  const auto size = [&](int least, int most) { return Size2{between(least, most), between(least, most)}; };
  for (int draw = 0; draw < 30; ++draw) {
    const std::int64_t groups = draw % 4 == 0 ? between(2, 3) : 1;
    const int most = draw % 3 == 0 ? 4 : 24;
    layers.push_back({between(1, 4), size(1, 13), groups * between(1, most), groups * between(1, 24), size(1, 4),
                      size(1, 3), size(0, 3), size(0, 3), draw % 2 == 0 ? size(1, 3) : 1, groups});
  }
  std::vector<ConvolutionShape> all(layers.size());
  std::ranges::transform(layers, all.begin(), shape_of);
  return all;
}

struct Case {
  ConvolutionShape shape;
  Floats x, weights, dy;

  std::int64_t count(Direction direction) const {
    return std::ssize(direction == Direction::forward ? dy : direction == Direction::input_gradient ? x : weights);
  }
  std::int64_t channels(Direction direction) const {
    return direction == Direction::forward ? shape.output_channels : shape.input_channels;
  }
  std::vector<Floats> inputs(Direction direction) const {
    return {direction == Direction::input_gradient ? dy : x, direction == Direction::weight_gradient ? dy : weights};
  }
  Kernel f32(Direction direction, const Epilogue& epilogue = {}) const {
    if (direction == Direction::forward) return kernels::convolution(shape, epilogue);
    if (direction == Direction::input_gradient) return kernels::convolution_input_gradient(shape, epilogue);
    return kernels::convolution_weight_gradient(shape);
  }
  Kernel f64(Direction direction, bool bias = false) const {
    if (direction == Direction::forward) return reference::convolution(shape, bias);
    if (direction == Direction::input_gradient) return reference::convolution_input_gradient(shape, bias);
    return reference::convolution_weight_gradient(shape);
  }
};

/// The results in the order of `Direction`.
std::array<Doubles, 3> plain_loops(const Case& test) {
  const ConvolutionShape& shape = test.shape;
  Doubles y(test.dy.size()), dx(test.x.size()), dweights(test.weights.size());
  const std::int64_t channels = shape.input_channels / shape.groups;
  for (std::int64_t out = 0; out < std::ssize(y); ++out) {
    const std::int64_t filter = out % shape.output_channels;
    const std::int64_t pixel = out / shape.output_channels;
    const std::int64_t group = filter / (shape.output_channels / shape.groups);
    for (std::int64_t tap = 0; tap < area(shape.window); ++tap) {
      const std::int64_t row = pixel / shape.output.width % shape.output.height * shape.stride.height -
                               shape.before.height + tap / shape.window.width * shape.dilation.height;
      const std::int64_t column = pixel % shape.output.width * shape.stride.width - shape.before.width +
                                  tap % shape.window.width * shape.dilation.width;
      if (row < 0 || row >= shape.input.height || column < 0 || column >= shape.input.width) continue;
      const std::int64_t source = (pixel / area(shape.output) * shape.input.height + row) * shape.input.width + column;
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const std::int64_t in = source * shape.input_channels + group * channels + channel;
        const std::int64_t weight = (tap * channels + channel) * shape.output_channels + filter;
        y[out] += double{test.x[in]} * test.weights[weight];
        dx[in] += double{test.dy[out]} * test.weights[weight];
        dweights[weight] += double{test.x[in]} * test.dy[out];
      }
    }
  }
  return {y, dx, dweights};
}

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::mt19937 random(2);
    std::vector<Case> made;
    for (const ConvolutionShape& shape : shapes()) {
      made.push_back({shape, normal_values(shape.batch * area(shape.input) * shape.input_channels, random),
                      normal_values(weight_count(shape), random),
                      normal_values(shape.batch * area(shape.output) * shape.output_channels, random)});
    }
    return made;
  }();
  return all;
}

const Doubles& expected_of(const Case& test, Direction direction) {
  static std::map<const Case*, std::array<Doubles, 3>> known;
  if (!known.contains(&test)) known[&test] = plain_loops(test);
  return known[&test][static_cast<int>(direction)];
}

void for_each_case(std::initializer_list<Direction> wanted, const std::function<void(const Case&, Direction)>& body) {
  for (const Case& test : cases()) {
    for (const Direction direction : wanted) {
      SCOPED_TRACE(testing::Message() << "shape " << &test - cases().data() << ", direction "
                                      << static_cast<int>(direction));
      body(test, direction);
    }
  }
}

constexpr auto all_directions = {Direction::forward, Direction::input_gradient, Direction::weight_gradient};
constexpr auto image_directions = {Direction::forward, Direction::input_gradient};

TEST(Convolution, TheReferenceEqualsPlainLoops) {
  for_each_case(all_directions, [](const Case& test, Direction direction) {
    const Doubles result = run_f64(test.f64(direction), test.inputs(direction), test.count(direction));
    EXPECT_LT(worst_error(result, expected_of(test, direction)), 1e-13);
  });
}

TEST(Convolution, TheReferenceAddsItsBiasToEachPixel) {
  std::mt19937 random(3);
  for_each_case(image_directions, [&](const Case& test, Direction direction) {
    std::vector<Floats> inputs = test.inputs(direction);
    const Floats& bias = inputs.emplace_back(normal_values(test.channels(direction), random));
    Doubles expected = expected_of(test, direction);
    for (std::size_t index = 0; index < expected.size(); ++index) expected[index] += bias[index % bias.size()];
    EXPECT_LT(worst_error(run_f64(test.f64(direction, true), inputs, test.count(direction)), expected), 1e-13);
  });
}

TEST(Convolution, IsWithinRoundingOfPlainLoopsWithOneSetOfBitsEverywhere) {
  for_each_case(all_directions, [](const Case& test, Direction direction) {
    Floats first;
    on_each_machine([&] {
      const Kernel kernel = test.f32(direction);
      const Floats result = run(kernel, test.inputs(direction), test.count(direction));
      if (first.empty()) {
        first = result;
        EXPECT_LT(worst_error(widen(result), expected_of(test, direction)), 3e-5) << kernel.algorithm;
      }
      EXPECT_TRUE(same_bits(result, first)) << kernel.algorithm;
    });
  });
}

TEST(Convolution, OneDnnIsWithinRoundingOfPlainLoops) {
  const UseKernels onednn(Kernels::onednn);
  int served = 0;
  for_each_case(all_directions, [&](const Case& test, Direction direction) {
    const Kernel kernel = test.f32(direction);
    served += kernel.algorithm.starts_with("oneDNN") ? 1 : 0;
    const Floats result = run(kernel, test.inputs(direction), test.count(direction));
    EXPECT_LT(worst_error(widen(result), expected_of(test, direction)), 3e-5) << kernel.algorithm;
  });
  EXPECT_GT(served, 2 * std::ssize(cases()));
}

TEST(Convolution, TheShapesReachEveryAlgorithm) {
  std::array<std::set<std::string>, 3> used;
  for_each_case(all_directions, [&](const Case& test, Direction direction) {
    used[static_cast<int>(direction)].insert(test.f32(direction).algorithm);
  });
  for (const auto& names : used) {
    EXPECT_THAT(names, testing::IsSupersetOf({"matmul", "direct", "thin", "depthwise", "Winograd F(2x2, 3x3)",
                                              "Winograd F(4x4, 3x3)", "Winograd F(4x4, 2x2)"}));
  }
  EXPECT_THAT(used.back(), testing::Contains("widened"));
}

TEST(Convolution, ScratchMemoryFollowsTheWorkWhateverTheDilationAndStride) {
  set_thread_count(1);
  for (const Layer& layer :
       {Layer{1, 33, 256, 16, 3, 1, 256, 256, 256}, Layer{1, 33, 256, 16, 3, 500, 1000, 1000},
        Layer{1, 33, 256, 256, 3, 1, 256, 256, 256, 256}, Layer{1, 33, 256, 2, 3, 1, 256, 256, 256},
        Layer{1, {1, 1000}, 256, 16, {1, 3}, 1, {0, 100000}, {0, 100000}, {1, 100000}}}) {
    for (const Direction direction : all_directions) {
      const Kernel kernel = Case{shape_of(layer)}.f32(direction);
      EXPECT_LT(kernel.scratch_bytes, 4 << 20) << kernel.algorithm;
    }
  }
  set_thread_count(0);
}

TEST(Convolution, GroupedWeightsArePackedOnceForAllImageSizes) {
  for (const Direction direction : image_directions) {
    std::set<std::string> keys;
    for (std::int64_t size = 4; size < 40; ++size) {
      for (const Packing& packing : Case{shape_of({1, size, 1024, 1024, 3, 1, 1, 1, 1, 32})}.f32(direction).packings) {
        keys.insert(packing.key);
      }
    }
    EXPECT_EQ(keys.size(), 1);
  }
}

TEST(Convolution, AResultLargerThanTheCachesIsRight) {
  const ConvolutionShape shape = shape_of({2, 225, 1, 64, 1});
  std::mt19937 random(5);
  const Floats x = normal_values(shape.batch * area(shape.input), random);
  const Floats weights = normal_values(shape.output_channels, random);
  Floats expected;
  for (const float pixel : x) {
    for (const float weight : weights) expected.push_back(pixel * weight);
  }
  EXPECT_TRUE(run(kernels::convolution(shape, {}), {x, weights}, std::ssize(expected)) == expected);
}

TEST(Convolution, PackingsWithOneKeyGiveTheSameBytes) {
  std::map<std::string, Floats> seen;
  on_each_machine([&] {
    for_each_case(image_directions, [&](const Case& test, Direction direction) {
      for (const Packing& packing : test.f32(direction).packings) {
        Floats weights(test.weights.size());
        std::iota(weights.begin(), weights.end(), 0.0F);
        const Floats packed =
            run({.run = packing.run}, {weights}, static_cast<std::int64_t>(packing.bytes / sizeof(float)));
        EXPECT_TRUE(same_bits(seen.try_emplace(packing.key, packed).first->second, packed)) << packing.key;
      }
    });
  });
}

TEST(Convolution, AnEpilogueGivesTheBitsOfSeparateOps) {
  const std::array<Epilogue, 4> epilogues = {{{true, {}}, {true, 0.0F}, {false, 0.2F}, {true, 0.2F}}};
  std::mt19937 random(4);
  on_each_machine([&] {
    for_each_case(image_directions, [&](const Case& test, Direction direction) {
      const Epilogue& epilogue = epilogues[random() % epilogues.size()];
      std::vector<Floats> inputs = test.inputs(direction);
      Floats expected = run(test.f32(direction), inputs, test.count(direction));
      if (epilogue.bias) inputs.push_back(normal_values(test.channels(direction), random));
      for (std::size_t index = 0; index < expected.size(); ++index) {
        float& value = expected[index];
        if (epilogue.bias) value += inputs[2][index % inputs[2].size()];
        if (epilogue.relu && value <= 0) value = *epilogue.relu == 0 ? 0 : value * *epilogue.relu;
      }
      const Kernel kernel = test.f32(direction, epilogue);
      EXPECT_TRUE(same_bits(run(kernel, inputs, test.count(direction)), expected)) << kernel.algorithm;
    });
  });
}

TEST(Convolution, AnImageOfNaNLeavesTheOthersAlone) {
  for_each_case(image_directions, [](const Case& test, Direction direction) {
    const Kernel kernel = test.f32(direction);
    std::vector<Floats> inputs = test.inputs(direction);
    Floats clean = run(kernel, inputs, test.count(direction));
    const std::int64_t image = test.shape.batch / 2;
    const std::int64_t read = std::ssize(inputs[0]) / test.shape.batch;
    std::fill_n(inputs[0].begin() + image * read, read, std::numeric_limits<float>::quiet_NaN());
    Floats spoiled = run(kernel, inputs, test.count(direction));
    const std::int64_t written = test.count(direction) / test.shape.batch;
    for (Floats* result : {&clean, &spoiled}) std::fill_n(result->begin() + image * written, written, 0.0F);
    EXPECT_TRUE(same_bits(spoiled, clean)) << kernel.algorithm;
  });
}

}  // namespace
}  // namespace lockstep::detail
