// `costs CASE eager|graph SIZE` runs one case in this process, and prints its seconds, its peak megabytes and how often
// it was traced. costs.py makes tables of these.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "language_model/steps.hpp"
#include "lockstep/parity.hpp"

namespace lockstep::samples::language_model {
namespace {

struct Cost {
  double seconds = 0;
  std::int64_t traces = 0;
};

constexpr Config distilgpt2{false, 50'257, 1024, 768, 3072, 6, 12, 12};

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds_of(int runs, const std::function<void()>& work) {
  std::vector<double> times(runs);
  for (double& time : times) time = seconds_of(work);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Tensor tokens_of(const Shape& shape, std::int64_t vocabulary, std::int64_t seed = 1) {
  return cast(Sampler(seed).uniform(shape) * (vocabulary - 1), DType::i64);
}

/// Makes `count` sibling layers, and takes three steps.
Cost layers(Mode mode, std::int64_t count) {
  return {seconds_of([&] {
    Model model;
    std::vector<Dense*> all(count);
    for (std::int64_t index = 0; index < count; ++index)
      all[index] = &model.add<Dense>("layer" + std::to_string(index), {.units = 2});
    Adam adam(model);
    Step step(
        [&](Tensor x) {
          for (Dense* layer : all) x = tanh((*layer)(x));
          adam.minimize(sum(x));
        },
        {.mode = mode});
    for (int turn = 0; turn < 3; ++turn) step(ones({2, 2}));
  })};
}

Cost grouped_convolutions(Mode mode, std::int64_t steps, bool new_shapes) {
  Model model;
  auto& conv = model.add<Conv2D>("conv", {.filters = 4, .kernel = 3, .padding = Padding::same, .groups = 2});
  Adam adam(model);
  Step step([&](const Tensor& x) { adam.minimize(mean(square(conv(x)))); }, {.mode = mode});
  return {seconds_of([&] {
    // Each hundred shapes have about the same number of pixels in all.
    for (std::int64_t turn = 0; turn < steps; ++turn) {
      const std::int64_t number = new_shapes ? turn * 1237 % 10'000 : 0;
      step(ones({1 + number / 2500, 3 + number % 50, 3 + number / 50 % 50, 4}));
    }
  })};
}

Cost attention(Mode mode, std::int64_t length) {
  Model model;
  auto& layer = model.add<MultiHeadAttention>("attention", {.heads = 6, .key_size = 64, .causal = true});
  Adam adam(model);
  Step step([&](const Tensor& x) { adam.minimize(mean(square(layer(x, Phase::train)))); }, {.mode = mode});
  const Tensor x = Sampler(1).normal({1, length, 384});
  return {median_seconds_of(3, [&] { step(x); })};
}

Cost train_decoder(const Config& config, const Shape& batch, Mode mode) {
  Model model;
  auto& decoder = model.add<Decoder>("decoder", config);
  AdamW adam(model);
  Step step([&](const Tensor& x) { adam.minimize(sparse_cross_entropy(decoder(x), x)); }, {.mode = mode});
  return {median_seconds_of(3, [&] { step(tokens_of(batch, config.vocabulary)); })};
}

template <bool recomputes>
Cost twelve_blocks(Mode mode, std::int64_t length) {
  return train_decoder({false, 256, 1024, 256, 1024, 12, 4, 4, 1e-5, 0, recomputes}, {2, length}, mode);
}

/// Per token.
template <MatmulPrecision precision>
Cost generate(Mode mode, std::int64_t count) {
  const UseMatmulPrecision products(precision);
  Model model;
  auto& decoder = model.add<Decoder>("decoder", distilgpt2);
  Generation generation(decoder, model.add<Random>("random"), 8 + count, {.temperature = 0}, mode);
  const double seconds = median_seconds_of(3, [&] { generation(tokens_of({1, 8}, 1000), count); });
  return {seconds / static_cast<double>(count), generation.trace_count()};
}

/// Graph mode pads to buckets, which eager mode has no need of.
Cost varying_lengths(Mode mode, std::int64_t batches) {
  Model model;
  auto& decoder = model.add<Decoder>("decoder", Config{false, 256, 256, 64, 256, 2, 4, 4});
  Adam adam(model);
  Step step(
      [&](const Tensor& x, const Tensor& labels) {
        adam.minimize(sparse_cross_entropy(decoder(x), labels, {.ignore_index = ignored}));
      },
      {.mode = mode});
  const Buckets buckets = Buckets::up_to(256);
  const double seconds = seconds_of([&] {
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      const Tensor x = tokens_of({8, 8 + batch * 97 % 249}, 256, batch);
      mode == Mode::eager ? step(x, x) : step(buckets.pad(x).values, buckets.pad(x, ignored).values);
    }
  });
  return {seconds, step.trace_count()};
}

/// In f64: four layers of 64 units are fitted to u'' = -sin x.
Cost second_derivatives(Mode mode, std::int64_t points) {
  Model model({.dtype = DType::f64});
  auto& net = model.add<Sequential>("net");
  for (int index = 0; index < 4; ++index) {
    net.append<Dense>("hidden" + std::to_string(index), {.units = 64});
    net.append([](const Tensor& x) { return tanh(x); });
  }
  net.append<Dense>("out", {.units = 1, .use_bias = false});
  Adam adam(model);
  Step step([&](const Tensor& x) { adam.minimize(mean(square(grad(grad(net(x), x), x) + sin(x)))); }, {.mode = mode});
  const Tensor x = cast(Sampler(1).normal({points, 1}), DType::f64);
  return {median_seconds_of(51, [&] { step(x); })};
}

Cost diagnose(const parity::ProgramFactory& left, const parity::ProgramFactory& right, const Tensor& x) {
  return {seconds_of([&] {
    const auto batch = [&](std::int64_t /*step*/) { return Named{{"x", x}}; };
    const parity::Report report = parity::check(left, right, batch, {.steps = 1});
    if (report.causes.size() != 1 || !report.causes[0].confirmed) throw Error("the fault was not confirmed");
  })};
}

struct LanguageModel : parity::Program {
  LanguageModel(const parity::Setup& given, const Config& config)
      : Program(given), decoder(model.add<Decoder>("decoder", config)) {}
  void train(const Named& batch) override { step(batch.at("x")); }

  Decoder& decoder;
  Adam adam{decoder};
  Step<Tensor(const Tensor&)> step{[this](const Tensor& x) {
    Tensor loss = sparse_cross_entropy(decoder(x), x);
    adam.minimize(loss);
    return loss;
  }};
};

Cost check_large(Mode /*mode*/, std::int64_t length) {
  Config faulty = distilgpt2;
  faulty.epsilon = 1e-3;
  return diagnose(parity::program<LanguageModel>(distilgpt2), parity::program<LanguageModel>(faulty),
                  tokens_of({1, length}, faulty.vocabulary));
}

/// Residual blocks, of which the middle one has the given slope.
struct Deep : parity::Program {
  Deep(const parity::Setup& given, std::int64_t count, double middle_slope) : Program(given), slope(middle_slope) {
    for (std::int64_t index = 0; index < count; ++index)
      blocks.push_back(&model.add<Dense>("block" + std::to_string(index), {.units = 8}));
  }
  void train(const Named& batch) override { step(batch.at("x")); }

  double slope;
  std::vector<Dense*> blocks;
  SGD sgd{model};
  Step<Tensor(const Tensor&)> step{[this](Tensor x) {
    for (Dense* block : blocks) x += 0.01 * leaky_relu((*block)(x), block == blocks[blocks.size() / 2] ? slope : 0.2);
    Tensor loss = mean(square(x));
    sgd.minimize(loss);
    return loss;
  }};
};

Cost check_deep(Mode /*mode*/, std::int64_t blocks) {
  return diagnose(parity::program<Deep>(blocks, 0.2), parity::program<Deep>(blocks, 0.5), Sampler(1).normal({4, 8}));
}

const std::map<std::string, Cost (*)(Mode, std::int64_t)>& cases() {
  static const std::map<std::string, Cost (*)(Mode, std::int64_t)> all{
      {"layers", layers},
      {"shapes", [](Mode mode, std::int64_t count) { return grouped_convolutions(mode, count, true); }},
      {"steps", [](Mode mode, std::int64_t count) { return grouped_convolutions(mode, count, false); }},
      {"attention", attention},
      {"distilgpt2", [](Mode mode, std::int64_t length) { return train_decoder(distilgpt2, {4, length}, mode); }},
      {"keeping", twelve_blocks<false>},
      {"recomputing", twelve_blocks<true>},
      {"generate", generate<MatmulPrecision::f32>},
      {"generate-bf16", generate<MatmulPrecision::bf16>},
      {"varying-lengths", varying_lengths},
      {"second-derivatives", second_derivatives},
      {"check-large", check_large},
      {"check-deep", check_deep}};
  return all;
}

}  // namespace
}  // namespace lockstep::samples::language_model

int main(int argc, char** argv) try {
  using namespace lockstep;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto [seconds, traces] = samples::language_model::cases().at(words.at(0))(
      words.at(1) == "graph" ? Mode::graph : Mode::eager, std::stoll(words.at(2)));
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << seconds << ' ' << usage.ru_maxrss / 1024 << ' ' << traces << '\n';
} catch (const std::exception& error) {
  std::cerr << "costs CASE eager|graph SIZE: " << error.what() << '\n';
  return 2;
}
