#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "lockstep/parity/options.hpp"
#include "support/data.hpp"

// Ordinary models of the kinds that the benchmarks race. Each gives the logits of `class_count` classes.
namespace lockstep::samples::benchmarks {

template <class Part>
using Parts = std::vector<std::reference_wrapper<Part>>;

inline std::string numbered(const std::string& name, std::size_t count) { return name + std::to_string(count + 1); }

struct Mlp : Layer<Mlp> {
  explicit Mlp(const parity::Options& options) {
    while (std::ssize(layers) < options.integer("layers")) {
      layers.emplace_back(add<Dense>(numbered("dense", layers.size()), {.units = options.integer("width")}));
    }
  }

  Tensor forward(Tensor x, Phase /*phase*/) {
    for (Dense& layer : layers) x = relu(layer(x));
    return head(x);
  }

  Parts<Dense> layers;
  Dense& head = add<Dense>("head", {.units = class_count});
};

/// The mean of some rows of a large table.
struct BagOfIds : Layer<BagOfIds> {
  explicit BagOfIds(const parity::Options& options)
      : table(add<Embedding>("table",
                             {.vocabulary = options.integer("vocabulary"), .units = options.integer("width")})) {}

  Tensor forward(const Tensor& ids, Phase /*phase*/) { return head(mean(table(ids), {1})); }

  Embedding& table;
  Dense& head = add<Dense>("head", {.units = class_count});
};

/// Classifies each time step.
struct StackedLstm : Layer<StackedLstm> {
  explicit StackedLstm(const parity::Options& options) {
    while (std::ssize(layers) < options.integer("layers")) {
      layers.emplace_back(
          add<Recurrent<LSTMCell>>(numbered("lstm", layers.size()),
                                   {.cell = {.units = options.integer("width")}, .returns = Returns::sequence}));
    }
  }

  Tensor forward(Tensor x, Phase /*phase*/) {
    for (Recurrent<LSTMCell>& layer : layers) x = layer(x);
    return head(x);
  }

  Parts<Recurrent<LSTMCell>> layers;
  Dense& head = add<Dense>("head", {.units = class_count});
};

/// Residual convolutions whose dilation doubles from each to the next. Classifies each sample.
struct DilatedNetwork : Layer<DilatedNetwork> {
  explicit DilatedNetwork(const parity::Options& options)
      : stem(add<Dense>("stem", {.units = options.integer("width")})) {
    while (std::ssize(layers) < options.integer("layers")) {
      layers.emplace_back(
          add<Conv1D>(numbered("conv", layers.size()), {.filters = options.integer("width"),
                                                        .kernel = 3,
                                                        .padding = Padding::same,
                                                        .dilation = std::int64_t{1} << layers.size() % 10}));
    }
  }

  Tensor forward(const Tensor& samples, Phase /*phase*/) {
    Tensor x = stem(samples);
    for (Conv1D& layer : layers) x += tanh(layer(x));
    return head(x);
  }

  Dense& stem;
  Parts<Conv1D> layers;
  Dense& head = add<Dense>("head", {.units = class_count});
};

struct ConvBatchNorm : Layer<ConvBatchNorm> {
  ConvBatchNorm(std::int64_t filters, std::int64_t kernel, std::int64_t stride = 1, std::int64_t groups = 1)
      : conv(add<Conv2D>("conv", {.filters = filters,
                                  .kernel = kernel,
                                  .stride = stride,
                                  .padding = kernel / 2,
                                  .groups = groups,
                                  .use_bias = false})) {}

  Tensor forward(const Tensor& x, Phase phase) { return norm(conv(x), phase); }

  Conv2D& conv;
  BatchNorm& norm = add<BatchNorm>("batchnorm", {.epsilon = 1e-5});
};

inline Tensor relu6(const Tensor& x) { return clip(x, 0, 6); }

struct InvertedResidual : Layer<InvertedResidual> {
  InvertedResidual(std::int64_t channels, std::int64_t expansion, std::int64_t filters, std::int64_t stride)
      : widen(expansion == 1 ? nullptr : &add<ConvBatchNorm>("widen", channels * expansion, 1)),
        depthwise(add<ConvBatchNorm>("depthwise", channels * expansion, 3, stride, channels * expansion)),
        narrow(add<ConvBatchNorm>("narrow", filters, 1)),
        residual(stride == 1 && channels == filters) {}

  Tensor forward(const Tensor& x, Phase phase) {
    const Tensor wide = widen == nullptr ? x : relu6((*widen)(x, phase));
    const Tensor result = narrow(relu6(depthwise(wide, phase)), phase);
    return residual ? x + result : result;
  }

  ConvBatchNorm* widen;
  ConvBatchNorm& depthwise;
  ConvBatchNorm& narrow;
  bool residual;
};

/// MobileNetV2, whose channels are multiples of `width`; 8 is the published model.
struct MobileNet : Layer<MobileNet> {
  explicit MobileNet(const parity::Options& options)
      : width(options.integer("width")),
        stem(add<ConvBatchNorm>("stem", 4 * width, 3, 2)),
        last(add<ConvBatchNorm>("last", 160 * width, 1)) {
    struct Stage {
      std::int64_t expansion, filters, blocks, stride;
    };
    constexpr std::array<Stage, 7> stages{
        {{1, 2, 1, 1}, {6, 3, 2, 2}, {6, 4, 3, 2}, {6, 8, 4, 2}, {6, 12, 3, 1}, {6, 20, 3, 2}, {6, 40, 1, 1}}};
    std::int64_t channels = 4 * width;
    for (const Stage& stage : stages) {
      for (std::int64_t index = 0; index < stage.blocks; ++index, channels = stage.filters * width) {
        blocks.emplace_back(add<InvertedResidual>(numbered("block", blocks.size()), channels, stage.expansion,
                                                  stage.filters * width, index == 0 ? stage.stride : 1));
      }
    }
  }

  Tensor forward(const Tensor& images, Phase phase) {
    Tensor x = relu6(stem(images, phase));
    for (InvertedResidual& block : blocks) x = block(x, phase);
    return head(mean(relu6(last(x, phase)), {1, 2}));
  }

  std::int64_t width;
  ConvBatchNorm& stem;
  Parts<InvertedResidual> blocks;
  ConvBatchNorm& last;
  Dense& head = add<Dense>("head", {.units = class_count});
};

struct DoubleConv : Layer<DoubleConv> {
  explicit DoubleConv(std::int64_t given) : filters(given) {}

  Tensor forward(const Tensor& x) { return silu(norm2(conv2(silu(norm1(conv1(x)))))); }

  std::int64_t filters;
  Conv2D& conv1 = add<Conv2D>("conv1", {.filters = filters, .kernel = 3, .padding = Padding::same});
  GroupNorm& norm1 = add<GroupNorm>("norm1", {.groups = 8, .epsilon = 1e-5});
  Conv2D& conv2 = add<Conv2D>("conv2", {.filters = filters, .kernel = 3, .padding = Padding::same});
  GroupNorm& norm2 = add<GroupNorm>("norm2", {.groups = 8, .epsilon = 1e-5});
};

/// Classifies each pixel.
struct UNet : Layer<UNet> {
  explicit UNet(const parity::Options& options) : width(options.integer("width")) {}

  static Tensor joined(const Tensor& coarse, const Tensor& fine) {
    return concat({resize(coarse, {fine.dim(1), fine.dim(2)}), fine}, 3);
  }

  Tensor forward(const Tensor& images, Phase /*phase*/) {
    const Tensor fine = down1(images);
    const Tensor middle = down2(average_pool(fine));
    const Tensor coarse = bottom(average_pool(middle));
    return head(up1(joined(up2(joined(coarse, middle)), fine)));
  }

  std::int64_t width;
  DoubleConv& down1 = add<DoubleConv>("down1", width);
  DoubleConv& down2 = add<DoubleConv>("down2", 2 * width);
  DoubleConv& bottom = add<DoubleConv>("bottom", 4 * width);
  DoubleConv& up2 = add<DoubleConv>("up2", 2 * width);
  DoubleConv& up1 = add<DoubleConv>("up1", width);
  Dense& head = add<Dense>("head", {.units = class_count});
};

}  // namespace lockstep::samples::benchmarks
