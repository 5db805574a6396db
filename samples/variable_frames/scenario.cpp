#include "scenarios.hpp"
#include "support/data.hpp"
#include "support/layers.hpp"

namespace lockstep::samples {
namespace {

/// Videos are padded to one length, and a tensor says how many frames count. So one plan serves every batch, and the
/// padding costs no time and never reaches the batch norm's statistics.
struct Training : parity::Program {
  using Program::Program;

  Tensor update(const Tensor& videos, const Tensor& targets, const Tensor& frames) {
    const auto has_more = [&](const Named& state) { return state.at("frame") < frames; };
    const auto add_frame = [&](const Named& state) {
      const Tensor& frame = state.at("frame");
      const Tensor predicted = conv2(norm(relu(conv1(gather(videos, frame, 1))), Phase::train));
      return Named{{"frame", frame + 1},
                   {"error", state.at("error") + mean(square(predicted - gather(targets, frame, 1)))}};
    };
    const Named last = while_loop(has_more, add_frame, Named{{"frame", scalar(0, DType::i64)}, {"error", scalar(0)}});
    Tensor loss = last.at("error") / cast(frames, videos.dtype());
    adam.minimize(loss);
    return loss;
  }

  void train(const Named& batch) override { step(batch.at("x"), batch.at("y"), batch.at("frames")); }

  Conv2D& conv1 = model.add<Conv2D>("conv1", conv3x3(setup.options.integer("width"), Padding::same));
  BatchNorm& norm = model.add<BatchNorm>("batchnorm", near_identity());
  Conv2D& conv2 = model.add<Conv2D>("conv2", conv3x3(3, Padding::same));
  Adam adam{model, {.learning_rate = 1e-3}};
  Step<Tensor(const Tensor&, const Tensor&, const Tensor&)> step{
      [this](const Tensor& x, const Tensor& y, const Tensor& frames) { return update(x, y, frames); },
      {.mode = setup.mode}};
};

parity::Data data(const parity::DataRequest& request) {
  const std::int64_t batch = request.options.integer("batch");
  const std::int64_t frames = request.options.integer("frames");
  const std::int64_t image = request.options.integer("image");
  return image_data(request, {.count = Shape{batch, frames}.count(), .size = image, .channels = 3}, [=](Draw& draw) {
    const Tensor clean = reshape(draw.images, {batch, frames, image, image, 3});
    const Tensor noisy = clean + 0.2 * draw.sampler.normal(clean.shape());
    return Named{{"x", noisy}, {"y", clean}, {"frames", random_integers(draw.sampler, {}, frames) + 1}};
  });
}

}  // namespace

parity::Scenario variable_frames_scenario() {
  return {.name = "variable-frames",
          .description = "Batch norm inside a while loop, over a number of frames that comes with the batch",
          .options = {{"batch", 2, "videos per step"},
                      {"frames", 19, "the most frames that a batch has"},
                      {"image", 32, "height and width of a frame"},
                      {"width", 32, "filters of the first convolution"}},
          .data = data,
          .program = parity::program<Training>()};
}

}  // namespace lockstep::samples
