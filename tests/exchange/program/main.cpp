// exchange-models onnx FOLDER: writes NAME.onnx, and in NAME-BATCH-LENGTH.safetensors our inputs and outputs at several
// sizes. exchange-models encoder FOLDER OUTPUT: the same for a published sentence encoder. exchange-models weights
// FOLDER: loads in.safetensors, and writes the output for input.safetensors and the weights again. exchange-models
// decoder FOLDER OUTPUT: from a published folder and OUTPUT/batches.safetensors, writes logits and losses.
#include <iostream>

#include "exchange/program/encoder.hpp"
#include "ganomaly/networks.hpp"
#include "language_model/steps.hpp"
#include "lockstep/onnx.hpp"
#include "resnet/resnet.hpp"

namespace lockstep::samples {
namespace {

namespace fs = std::filesystem;

using Input = std::function<Tensor(std::int64_t batch, std::int64_t length)>;
using Function = std::function<Tensors(const Tensor&)>;

const OnnxOptions any_length{.free_axes = {{"length", 1}}};

struct Lengths {
  std::int64_t example = 6;
  std::vector<std::int64_t> tried = {1, 7, 70};
};

void export_case(const fs::path& stem, const Input& input, const Function& function, const OnnxOptions& options = {},
                 const Lengths& lengths = {}) {
  Step step(function);
  export_onnx(stem.native() + ".onnx", options, step, input(2, lengths.example));
  for (const std::int64_t batch : {1, 3, 8}) {
    for (const std::int64_t length : options.free_axes.empty() ? std::vector{lengths.example} : lengths.tried) {
      Named values{{"input", input(batch, length)}};
      for (const Tensor& output : step(input(batch, length)))
        values.set(values.size() == 1 ? "output" : "output_" + std::to_string(values.size() - 1), output);
      write_safetensors(stem.native() + '-' + std::to_string(batch) + '-' + std::to_string(length) + ".safetensors",
                        values);
    }
  }
}

/// An extent of 0 stands for the length.
Input noise(const Shape& example) {
  return [example](std::int64_t batch, std::int64_t length) {
    Shape shape{batch};
    for (const std::int64_t extent : example) shape.push_back(extent == 0 ? length : extent);
    return Sampler(batch).normal(shape);
  };
}

Input tokens_below(std::int64_t vocabulary) {
  return [vocabulary](std::int64_t batch, std::int64_t length) {
    return cast(Sampler(batch).uniform({batch, length}) * vocabulary, DType::i64);
  };
}

Tensors every_loop(const Tensor& x) {
  const auto halve = [](const Tensor& y) { return cond(max(y) > 2, [&] { return y / 4; }, [&] { return y / 2; }); };
  const auto shrunk = [&](const Tensor& y) {
    return while_loop([](const Tensor& now) { return max(now) > 0.3; }, halve, y, {.most_rounds = 3});
  };
  const auto round = [&](const Tensor& state, const Tensor& step) {
    return std::pair(tanh(state + step), state - mean(step, 0));
  };
  const Tensor first = zeros({x.dim(0), x.dim(2)});
  const auto [last, outputs] = scan(round, first, x, {.axis = 1, .reverse = true});
  const Tensor nested =
      scan([&](const Tensor& state, const Tensor& step) { return round(shrunk(state), step); }, first, x, {.axis = 1})
          .second;
  const Tensor squared = while_loop([](const Tensor& y) { return max(y) < 50; },
                                    [](const Tensor& y) { return square(y) + 0.5; }, sigmoid(x));
  const Tensor chosen = cond(sum(x) > 0, [&] { return sin(x); }, [&] { return x * x; });
  return {last,
          outputs + x,
          nested + x,
          shrunk(x),
          grad(sum(sin(outputs)) + sum(last), x),
          grad(squared, x),
          grad(chosen, x),
          slice(x, {{}, {x.dim(1) / 2, x.dim(1) / 2 * 2}}),
          slice(x, {{}, {0, (x.dim(1) + 1) / 2}}),
          mean(x, {0, 1})};
}

/// At a length of 1, none of these has a round.
Tensors every_empty_scan(const Tensor& x) {
  const auto round = [](const Tensor& state, const Tensor& step) {
    const Tensor next = sin(matmul(state, full({4, 4}, 0.3)) - step);
    return std::pair(next, next);
  };
  const Tensor rest = slice(x, {{}, {.start = 1}});
  const Tensor forwards = scan(round, select(x, 1, 0), rest, {.axis = 1}).second;
  const Tensor backwards = scan(round, select(x, 1, -1), rest, {.axis = 1, .reverse = true}).second;
  const auto running_sums = [](const Tensor& state, const Tensor& rows) {
    const auto add = [](const Tensor& total, const Tensor& row) { return std::pair(total + row, total); };
    return std::pair(state, scan(add, state, rows).second);
  };
  const auto whole = [&](const Tensor& state, const Tensor& step) { return std::pair(state, x * step); };
  return {forwards,
          sum(backwards, 1),
          concat({x, backwards}, 1),
          grad(sum(square(forwards)), x),
          scan(running_sums, ones({4}), rest).second,
          scan(whole, scalar(0), ones({0})).second};
}

/// Ranges that reach beyond a short axis, and what is worked out from their extents.
Tensors every_range(const Tensor& x) {
  const auto part = [](const Tensor& y, const Range& range) { return slice(y, {{}, range}); };
  Tensors all;
  for (const Range& range : std::vector<Range>{{.start = 3},
                                               {2, -2},
                                               {.start = -5},
                                               {.stop = 5},
                                               {.stop = 40},
                                               {2, 3},
                                               {-6, -2},
                                               {.stop = -3},
                                               {.start = 2, .step = 4},
                                               {1, 12, 5},
                                               {.start = -4, .step = -1},
                                               {5, 1, -2},
                                               {.stop = -4, .step = -1}}) {
    const Tensor y = part(x, range);
    all.insert(all.end(), {y, reshape(y, {y.dim(0), y.dim(1) * 4}), sum(y, 1) + y.dim(1)});
    if (range.step == 1) all.push_back(grad(sum(square(y)), x));
  }
  const Tensor head = part(x, {.stop = 8});
  all.insert(all.end(), {mean(head, 1), select(head, 1, -1), part(head, {.stop = -2}), part(head, {.start = -3}),
                         arange(head.dim(1)), pad(part(x, {.start = 2}), {0, 2, 0}, {0, 0, 0})});
  return all;
}

/// NaN, integers that f64 cannot hold, and a division by 0 that never runs.
Tensors every_odd_value(const Tensor& x) {
  const Tensor holed = log(x + 1.5);
  const Tensor large = cast(x * 9, DType::i64) + scalar((std::int64_t{1} << 54) + 1, DType::i64);
  const Tensor never = cond(max(x) > 100, [&] { return large / 0; }, [&] { return large + 1; });
  return {max(holed),
          max(holed, 2),
          min(holed, {1, 2}, KeepAxes::yes),
          argmax(holed, 2),
          maximum(holed, 0),
          minimum(0, holed),
          relu(holed),
          max_pool(expand_dims(holed, 3), {.window = 2}),
          max(x - INFINITY, 1),
          min(x + INFINITY, 1),
          sum(large),
          sum(large, {0, 2}, KeepAxes::yes),
          sum(slice(large, {{.start = 1}}), 0),
          max(large, 1),
          min(large, 2),
          cumsum(large, 1),
          never};
}

/// Adds the likeliest tokens to a prompt, until every sequence has the end token.
Tensors generate_greedily(language_model::Decoder& decoder, const Tensor& prompt) {
  constexpr std::int64_t most = 5;
  constexpr std::int64_t end_token = 3;
  const auto goes_on = [](const Named& state) {
    return sum(cast(not_equal(state.at("last"), end_token), DType::i64)) > 0;
  };
  const auto add_token = [&](const Named& state) {
    const Tensor& length = state.at("length");
    const Tensor logits = gather(decoder(state.at("tokens")), length - 1, 1);
    const Tensor last = where(equal(state.at("last"), end_token), state.at("last"), argmax(logits, 1));
    const Tensor is_next = equal(arange(prompt.dim(1) + most), length);
    return Named{{"tokens", where(is_next, expand_dims(last, 1), state.at("tokens"))},
                 {"length", length + 1},
                 {"last", last},
                 {"score", state.at("score") + max(logits, 1)}};
  };
  const Named first{{"tokens", pad(prompt, {0, 0}, {0, most})},
                    {"length", scalar(prompt.dim(1), DType::i64)},
                    {"last", select(prompt, 1, -1)},
                    {"score", zeros({prompt.dim(0)})}};
  const Named last = while_loop(goes_on, add_token, first, {.most_rounds = most});
  return {last.at("tokens"), last.at("length"), last.at("score")};
}

Tensors every_function(const Tensor& x) {
  const Tensor whole = cast(x * 9, DType::i64);
  Tensors smooth{-x,       square(x),   rsqrt(2 + sin(x)),  expm1(x),      log1p(abs(x)),  cos(x),
                 tanh(x),  erf(x),      sigmoid(x),         softplus(x),   gelu(x),        gelu_tanh(x),
                 silu(x),  elu(x, 0.5), leaky_relu(x, 0.2), softmax(x, 1), log_softmax(x), pow(abs(x), 1.5),
                 pow(2, x)};
  Tensors all = smooth;
  for (const Tensor& y : smooth) all.push_back(grad(y * x, x));
  for (const Tensor& y : {sign(x), floor(x), ceil(x), round(x), clip(x, -1, 1), maximum(x, 0.3), minimum(x, 0.3),
                          whole / 4, x * is_finite(log(x)), logical_or(x > 1, logical_and(not_equal(whole, 0), x <= 0)),
                          one_hot(argmax(x, 1), 4), where(x > 0, x > 1, x < -1)}) {
    all.push_back(y);
  }
  return all;
}

Tensors every_movement(const Tensor& x) {
  const Tensor places = top_k(x, 3).indices;
  const Tensor gamma = from_values({1, 2, 3, 4, 5, 6}, {6});
  const Tensor normalized = layer_norm(x, gamma, -gamma, 1e-3);
  return {mean(x),
          variance(x, {0, 2}),
          max(x, 1),
          min(x, -1, KeepAxes::yes),
          norm2(x, 2),
          logsumexp(x, 1),
          cumsum(x, 1),
          sort(x, 1).values,
          scatter(x, places, scalar(7), 2),
          scatter_add(x, places, take_along_axis(x, places, 2), 2),
          slice(x, {{.step = -1}, {1, 3}, {4, 0, -2}}),
          select(x, 0, -1),
          pad(x, {1, 0, 2}, {0, 1, 0}),
          pad(x, {0, 1, 2}, {0, 1, 0}, PadMode::reflect),
          tile(x, {2, 1, 2}),
          repeat(x, 2, 0),
          split(concat({x, -x}, 0), 2, 0)[1],
          matmul(x, x, {.transpose_left = true}),
          gather(x, arange(x.dim(0))),
          rms_norm(x, gamma, 1e-3),
          grad(square(gather(x, arange(5) / 2, 1)), x),
          normalized,
          grad(sin(normalized), x),
          batch_norm(x, gamma, gamma, 1e-3).output,
          sparse_cross_entropy(x, argmax(sin(x), 2), {.ignore_index = 1, .label_smoothing = 0.1}),
          dot_product_attention(reshape(x, {-1, 4, 2, 3}), reshape(x, {-1, 8, 1, 3}), reshape(x, {-1, 8, 1, 3}),
                                {.mask = reshape(max(x, 2) > 1, {-1, 1, 4, 1})})};
}

Tensors every_image_op(const Tensor& x) {
  const Tensor kernel = reshape(sin(arange(72, DType::f32)), {3, 2, 2, 6});
  const Tensor convolved =
      conv2d(x, kernel, ones({6}), {.stride = {2, 1}, .padding = Padding::same, .dilation = {1, 2}, .groups = 2});
  Tensors all{
      convolved, grad(square(convolved), x), depth_to_space(x, 2),
      max_pool(x, {.window = 3, .stride = 2, .padding = 1}),
      conv2d_transpose(convolved, kernel, ones({4}), {.stride = 2, .padding = 1, .groups = 2, .output_padding = 1})};
  for (const bool flag : {false, true}) {
    all.push_back(max_pool(x, {.window = 2, .ceil_mode = flag}));
    all.push_back(average_pool(x, {.window = 3, .stride = 2, .padding = 1, .count_padding = flag, .ceil_mode = true}));
  }
  for (const auto interpolation : {Interpolation::nearest, Interpolation::bilinear, Interpolation::bicubic}) {
    for (const Grid grid : {Grid::half_pixel, Grid::asymmetric, Grid::align_corners})
      for (const int height : {11, 4}) all.push_back(resize(x, {height, 4}, {interpolation, grid}));
  }
  return all;
}

void export_all(const fs::path& folder) {
  export_case(folder / "functions", noise({4, 6}), every_function);
  export_case(folder / "movements", noise({4, 6}), every_movement);
  export_case(folder / "odd-values", noise({4, 6}), every_odd_value);
  export_case(folder / "images", noise({7, 6, 4}), every_image_op);

  Model model;
  ganomaly::Networks nets(model, 4, 6);
  export_case(folder / "ganomaly", noise({32, 32, 1}), [&](const Tensor& x) -> Tensors {
    const Tensor code = nets.g_encoder(x, Phase::eval);
    return {mean(square(code - nets.encoder(nets.g_decoder(code, Phase::eval), Phase::eval)), {1, 2, 3})};
  });
  auto& resnet = model.add<resnet::ResNet>("resnet", 4, 1, 10);
  resnet(noise({16, 16, 3})(8, 0), Phase::train);
  export_case(folder / "resnet", noise({16, 16, 3}), [&](const Tensor& x) { return Tensors{resnet(x, Phase::eval)}; });
  auto& lstm = model.add<Recurrent<LSTMCell>>("lstm", {{.units = 5}, Returns::sequence});
  auto& gru = model.add<Recurrent<GRUCell>>("gru", {{.units = 3}, Returns::last, true});
  export_case(
      folder / "recurrent", noise({0, 4}),
      [&](const Tensor& x) { return Tensors{gru(lstm(x)), lstm(x), lstm(x, Sequences{.mask = max(x, 2) > 0})}; },
      any_length);
  export_case(folder / "loops", noise({0, 4}), every_loop, any_length);
  export_case(folder / "empty-scans", noise({0, 4}), every_empty_scan, any_length, {.tried = {1, 2, 7}});
  export_case(folder / "short-ranges", noise({0, 4}), every_range, any_length, {.tried = {1, 2, 3}});
  export_case(folder / "ranges", noise({0, 4}), every_range, any_length, {.tried = {4, 7, 70}});
  auto& frames = model.add<Conv1D>("frames", {.filters = 5, .kernel = 250, .stride = 96});
  export_case(folder / "frames", noise({0, 1}), [&](const Tensor& x) { return Tensors{gru(frames(x))}; }, any_length,
              {500, {250, 345, 1018}});
  export_case(folder / "chunks", noise({0}),
              [](const Tensor& x) { return Tensors{mean(reshape(x, {x.dim(0), -1, 19}), 1)}; }, any_length,
              {38, {19, 57, 190}});
  auto& strided = model.add<Conv2D>("strided", {.filters = 3, .kernel = 3, .stride = 2, .padding = 1});
  const auto any_image = [&](const Tensor& x) -> Tensors {
    const Tensor y = strided(x);
    const Size2 twice{2 * y.dim(1), 2 * y.dim(2)};
    return {mean(y, {1, 2}), reshape(y, {y.dim(0), -1, 3}), resize(y, {x.dim(1), x.dim(2)}),
            resize(y, twice, {Interpolation::nearest}), arange(y.dim(1) * y.dim(2))};
  };
  export_case(folder / "any-image",
              [](std::int64_t batch, std::int64_t length) { return noise({length, length + 3, 2})(batch, 0); },
              any_image, {.free_axes = {{"length", 1}, {"width", 2}}});
  for (const bool llama : {false, true}) {
    const std::string name = llama ? "llama" : "gpt2";
    auto& decoder =
        model.add<language_model::Decoder>(name, language_model::Config{llama, 11, 80, 16, 24, 2, 4, llama ? 2 : 4});
    export_case(folder / name, tokens_below(11), [&](const Tensor& x) { return Tensors{decoder(x)}; }, any_length);
    export_case(
        folder / (name + "-generation"), tokens_below(11),
        [&](const Tensor& x) { return generate_greedily(decoder, x); }, any_length);
  }
}

/// Tokens below 3 count as padding, except the first.
void export_encoder(const fs::path& folder, const fs::path& output) {
  Model model;
  auto& encoder = model.add<SentenceEncoder>("encoder", folder);
  const auto embed = [&](const Tensor& tokens) {
    return Tensors{encoder(tokens, cast(logical_or(tokens >= 3, equal(arange(tokens.dim(1)), 0)), DType::i64))};
  };
  export_case(output / "encoder", tokens_below(20), embed, any_length);
}

/// `Mixed` of test_exchange.py.
struct Mixed : Layer<Mixed> {
  SpectralNorm<Conv2D>& conv = add<SpectralNorm<Conv2D>>("conv", {{.filters = 4, .kernel = {3, 2}}});
  BatchNorm& norm = add<BatchNorm>("norm", {.epsilon = 1e-5});
  Conv2DTranspose& up = add<Conv2DTranspose>("up", {.filters = 2, .kernel = 2});
  SpectralNorm<Dense>& flat = add<SpectralNorm<Dense>>("flat", {{.units = 12}});
  Recurrent<LSTMCell>& lstm = add<Recurrent<LSTMCell>>("lstm", {{.units = 4, .two_biases = true}, Returns::sequence});
  Recurrent<LSTMCell>& second =
      add<Recurrent<LSTMCell>>("second", {{.units = 4, .two_biases = true}, Returns::sequence});
  Recurrent<GRUCell>& gru = add<Recurrent<GRUCell>>("gru", {{.units = 4}, Returns::sequence});
  MultiHeadAttention& attention = add<MultiHeadAttention>("attention", {.heads = 2, .key_size = 2});
  RMSNorm& last = add<RMSNorm>("last");

  Tensor forward(const Tensor& x) {
    const Tensor resized = resize(x, {8, 7}, {.interpolation = Interpolation::bicubic});
    const Tensor pooled =
        average_pool(resized, {.window = 3, .stride = 2, .padding = 1, .count_padding = true, .ceil_mode = true});
    const Tensor images =
        max_pool(up(norm(conv(pooled, Phase::eval), Phase::eval)), {.window = 3, .stride = 2, .ceil_mode = true});
    const Tensor sequence = gru(second(lstm(reshape(flat(flatten(images), Phase::eval), {-1, 4, 3}))));
    return last(gelu_tanh(attention(sequence, Phase::eval)));
  }
};

void pass_weights_through(const fs::path& folder) {
  const std::vector<PyTorchName> names{{.from = "flat", .to = "flat", .input_channels = 2}, {"lstm.l1", "second"}};
  Model model;
  auto& net = model.add<Mixed>("net");
  load_pytorch(folder / "in.safetensors", net, names);
  save_pytorch(folder / "out.safetensors", net, names);
  const Tensor x = read_safetensors(folder / "input.safetensors").tensors.at("x");
  Named results{{"before", net(x)}};
  SGD sgd({net.lstm, net.second}, {.learning_rate = 1});
  Step([&] { sgd.minimize(sum(sin(net(x)))); })();
  results.set("after", net(x));
  write_safetensors(folder / "results.safetensors", results);
}

void fine_tune_decoder(const fs::path& folder, const fs::path& output) {
  using namespace language_model;
  const Named batches = read_safetensors(output / "batches.safetensors").tensors;
  const Tensors tokens = unstack(batches.at("tokens"), 0);
  const Tensors labels = unstack(batches.at("labels"), 0);
  Named results;
  for (const Mode mode : {Mode::eager, Mode::graph}) {
    const std::string prefix = std::string(to_string(mode)) + '/';
    Model model;
    auto& decoder = model.add<Decoder>("decoder", read_config(folder));
    load_pytorch(folder, decoder, names_of(decoder.config));
    results.set(prefix + "logits", Step([&](const Tensor& x) { return decoder(x); }, {.mode = mode})(tokens[0]));
    Generation generation(decoder, model.add<Random>("random"), tokens[0].dim(1) + 4, {.temperature = 0}, mode);
    results.set(prefix + "generated", generation(tokens[0], 4));
    const Tensor row = slice(tokens[0], {{0, 1}});
    const auto second = static_cast<std::int64_t>(select(select(results.at(prefix + "generated"), 0, 0), 0, 1).item());
    Generation ending(decoder, model.add<Random>("ending"), row.dim(1) + 4, {.temperature = 0}, mode, second);
    results.set(prefix + "ended", ending(row, 4));
    FineTuning tuning(decoder, {.learning_rate = batches.at("rate").item(), .weight_decay = 0.1}, mode);
    Tensors losses;
    for (std::size_t batch = 0; batch < tokens.size(); ++batch)
      losses.push_back(tuning.step(tokens[batch], labels[batch], batch % 2 == 1));
    results.set(prefix + "losses", stack(losses, 0));
  }
  write_safetensors(output / "results.safetensors", results);
}

}  // namespace
}  // namespace lockstep::samples

int main(int argc, char** argv) try {
  using namespace lockstep::samples;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "onnx") export_all(words.at(1));
  if (words.at(0) == "encoder") export_encoder(words.at(1), words.at(2));
  if (words.at(0) == "weights") pass_weights_through(words.at(1));
  if (words.at(0) == "decoder") fine_tune_decoder(words.at(1), words.at(2));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
