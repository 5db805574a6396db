#include "benchmarks/networks.hpp"
#include "scenarios.hpp"
#include "support/data.hpp"
#include "support/examples.hpp"

namespace lockstep::samples {
namespace {

template <class Network>
struct Classification : parity::Program {
  using Program::Program;

  Tensor update(const Tensor& x, const Tensor& y) {
    Tensor loss = sparse_cross_entropy(network(x, Phase::train), y);
    adam.minimize(loss);
    return loss;
  }

  void train(const Named& batch) override { step(batch.at("x"), batch.at("y")); }

  Network& network = model.template add<Network>("network", setup.options);
  Adam adam{network, {.learning_rate = 1e-3}};
  Step<Tensor(const Tensor&, const Tensor&)> step{[this](const Tensor& x, const Tensor& y) { return update(x, y); },
                                                  {.mode = setup.mode}};
};

/// Random inputs, with a random class for each position along their first `labelled_axes`.
template <Tensor (*inputs)(const parity::Options& options, Sampler& sampler), int labelled_axes>
parity::Data generated(const parity::DataRequest& request) {
  if (is_users(request.path)) {
    throw Error("the scenario runs on generated values, and has no use for the images in " + request.path);
  }
  const auto batch = [request](std::int64_t step) {
    Sampler sampler = sampler_for(request.seed, step);
    const Tensor x = inputs(request.options, sampler);
    return Named{{"x", x},
                 {"y", random_integers(sampler, Shape(std::span(x.shape().begin(), labelled_axes)), class_count)}};
  };
  return {batch, "generated values"};
}

Tensor vectors(const parity::Options& options, Sampler& sampler) {
  return sampler.normal({options.integer("batch"), options.integer("width")});
}

Tensor ids(const parity::Options& options, Sampler& sampler) {
  return random_integers(sampler, {options.integer("batch"), options.integer("length")}, options.integer("vocabulary"));
}

Tensor sequences(const parity::Options& options, Sampler& sampler) {
  return sampler.normal({options.integer("batch"), options.integer("length"), options.integer("inputs")});
}

template <bool by_pixel>
parity::Data images(const parity::DataRequest& request) {
  const std::int64_t size = request.options.integer("image");
  return image_data(
      request, {.count = request.options.integer("batch"), .size = size, .channels = 3}, [size](Draw& draw) {
        return Named{{"x", draw.images},
                     {"y", by_pixel ? random_integers(draw.sampler, {draw.images.dim(0), size, size}, class_count)
                                    : draw.labels}};
      });
}

}  // namespace

std::vector<parity::Scenario> benchmark_scenarios() {
  using namespace benchmarks;
  return {{.name = "mlp",
           .description = "Dense layers with ReLUs",
           .options = {{"batch", 192, "examples per step"},
                       {"width", 1536, "inputs, and units of each layer"},
                       {"layers", 4, "hidden layers"}},
           .data = generated<vectors, 1>,
           .program = parity::program<Classification<Mlp>>()},
          {.name = "embedding",
           .description = "The mean of some rows of a large embedding",
           .options = {{"batch", 2048, "examples per step"},
                       {"length", 16, "ids per example"},
                       {"vocabulary", 500'000, "rows of the table"},
                       {"width", 32, "values per row"}},
           .data = generated<ids, 1>,
           .program = parity::program<Classification<BagOfIds>>()},
          {.name = "lstm",
           .description = "Stacked LSTMs that classify each time step",
           .options = {{"batch", 32, "sequences per step"},
                       {"length", 50, "time steps"},
                       {"inputs", 128, "values per time step"},
                       {"width", 384, "units of each layer"},
                       {"layers", 2, "LSTM layers"}},
           .data = generated<sequences, 2>,
           .program = parity::program<Classification<StackedLstm>>()},
          {.name = "dilated",
           .description = "Dilated one-dimensional convolutions that classify each sample",
           .options = {{"batch", 2, "signals per step"},
                       {"length", 8000, "samples per signal"},
                       {"inputs", 1, "values per sample"},
                       {"width", 64, "channels"},
                       {"layers", 10, "convolutions, with dilations from 1 to 512"}},
           .data = generated<sequences, 2>,
           .program = parity::program<Classification<DilatedNetwork>>()},
          {.name = "mobilenet",
           .description = "A MobileNetV2 classifier",
           .options = {{"batch", 16, "images per step"},
                       {"image", 128, "height and width of the images"},
                       {"width", 8, "what all channels are multiples of"}},
           .data = images<false>,
           .program = parity::program<Classification<MobileNet>>()},
          {.name = "unet",
           .description = "A U-Net with group norm that classifies each pixel",
           .options = {{"batch", 8, "images per step"},
                       {"image", 48, "height and width of the images"},
                       {"width", 48, "channels at full size, a multiple of 8"}},
           .data = images<true>,
           .program = parity::program<Classification<UNet>>()}};
}

}  // namespace lockstep::samples
