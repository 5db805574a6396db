#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <iostream>

#include "language_model/steps.hpp"
#include "support/program.hpp"

#ifdef LOCKSTEP_WITH_ONNX
#include "lockstep/onnx.hpp"
#endif

namespace lockstep::samples::language_model {
namespace {

namespace fs = std::filesystem;

struct Settings : CommonSettings {
  std::string model;
  std::string output = "fine-tuned";
  std::int64_t length = 128;
  std::int64_t accumulate = 1;
  double rate = 5e-5;
  std::int64_t every = 100;
  bool recompute = false;
  std::int64_t prompt = 8;
  std::int64_t generate = 40;
  double temperature = 0.8;
};

Tensor read_tokens(const Settings& settings, const Config& config) {
  Tensor tokens = read_array(settings.data);
  const auto refuse = [&](const std::string& cause) { throw Error(settings.data + ": " + cause); };
  if (tokens.dtype() != DType::i64 || tokens.rank() != 1)
    refuse("must be a list of token ids, not " + to_string(tokens.type()));
  const std::int64_t needed = std::max(settings.batch * settings.length + 1, settings.prompt);
  if (tokens.count() < needed)
    refuse("has " + std::to_string(tokens.count()) + " tokens, and a batch needs " + std::to_string(needed));
  if (min(tokens).item() < 0 || max(tokens).item() >= static_cast<double>(config.vocabulary)) {
    refuse("has ids outside the model's vocabulary of " + std::to_string(config.vocabulary));
  }
  return tokens;
}

/// Windows that follow each other, with the token after each place as its label.
Loader windows_of(const Tensor& tokens, const Settings& settings) {
  const auto fetch = [tokens, length = settings.length](std::span<const std::int64_t> windows) {
    const auto rows = [&](std::int64_t shift) {
      std::vector<std::int64_t> ids;
      for (const std::int64_t window : windows) {
        std::ranges::copy(tokens.values<std::int64_t>().subspan(window * length + shift, length),
                          std::back_inserter(ids));
      }
      return from_values(ids, {std::ssize(windows), length});
    };
    return Named{{"tokens", rows(0)}, {"labels", rows(1)}};
  };
  return {(tokens.count() - 1) / settings.length,
          fetch,
          {.batch_size = settings.batch, .seed = static_cast<std::uint64_t>(settings.seed)}};
}

/// A terminal gets a bar that is redrawn, and anything else a line for each step.
void show_progress(std::int64_t done, std::int64_t total, double loss, double seconds_left) {
  constexpr std::int64_t width = 30;
  const bool terminal = ::isatty(STDOUT_FILENO) != 0;
  std::string bar(done * width / total, '#');
  bar.resize(width, '.');
  std::printf("%s[%s] step %ld of %ld  loss %.4f  %.0f s left %s", terminal ? "\r" : "", bar.c_str(), done, total, loss,
              seconds_left, terminal && done < total ? "" : "\n");
  std::fflush(stdout);
}

/// False if it was asked to stop.
bool fine_tune(Model& model, Decoder& decoder, const Tensor& tokens, const Settings& settings) {
  FineTuning tuning(decoder, {.learning_rate = settings.rate, .weight_decay = 0.01}, settings.mode);
  Loader loader = windows_of(tokens, settings);
  const auto run = [&](std::int64_t number) {
    const Named batch = loader.batch(number);
    return tuning.step(batch.at("tokens"), batch.at("labels"), (number + 1) % settings.accumulate == 0).item();
  };
  const fs::path checkpoint = fs::path(settings.output) / "checkpoint.safetensors";
  std::int64_t first = 0;
  if (fs::exists(checkpoint)) {
    const Named batch = loader.batch(0);
    tuning.step.build(batch.at("tokens"), batch.at("labels"), true);
    first = load_checkpoint(checkpoint, model);
    std::cout << "resuming after step " << first << '\n';
  }

  catch_stop_requests();
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t done = first; done < settings.steps;) {
    double loss = 0;
    for (std::int64_t part = 0; part < settings.accumulate; ++part) loss += run(done * settings.accumulate + part);
    ++done;
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    show_progress(done, settings.steps, loss / static_cast<double>(settings.accumulate),
                  spent.count() * static_cast<double>(settings.steps - done) / static_cast<double>(done - first));
    const bool stop = stop_requested();
    if (stop || done % settings.every == 0 || done == settings.steps) save_checkpoint(checkpoint, model, done);
    if (stop) return false;
  }
  return true;
}

void generate(Model& model, Decoder& decoder, const Tensor& tokens, const Settings& settings) {
  Generation generation(decoder, model.add<Random>("sampling"), settings.prompt + settings.generate,
                        {.temperature = settings.temperature, .top_k = 50}, settings.mode, decoder.config.end_token);
  const Tensor prompt = expand_dims(slice(tokens, {{0, settings.prompt}}), 0);
  const Tensor all = concat({prompt, generation(prompt, settings.generate)}, 1);
  std::cout << "generated:";
  for (const std::int64_t token : all.values<std::int64_t>()) std::cout << ' ' << token;
  std::cout << '\n';
}

void publish(Decoder& decoder, const Settings& settings) {
  const fs::path folder = settings.output;
  save_pytorch(folder / "model.safetensors", decoder, names_of(decoder.config));
  copy_config(settings.model, folder);
#ifdef LOCKSTEP_WITH_ONNX
  Step serve([&](const Named& inputs) { return Named{{"logits", decoder(inputs.at("tokens"))}}; });
  export_onnx(folder / "model.onnx", {.free_axes = {{"length", 1}}}, serve,
              {{"tokens", zeros({1, settings.length}, DType::i64)}});
#endif
  std::cout << "the model is in " << folder.string() << '\n';
}

void run(const Settings& settings) {
  if (settings.model.empty() || settings.data.empty()) throw Error("give --model FOLDER and --data TOKENS.npy");
  Config config = read_config(settings.model);
  config.recompute = settings.recompute;
  if (std::max(settings.length, settings.prompt + settings.generate) > config.positions) {
    throw Error("the model takes at most " + std::to_string(config.positions) + " tokens at once");
  }
  const Tensor tokens = read_tokens(settings, config);
  fs::create_directories(settings.output);
  if (fs::equivalent(settings.output, settings.model))
    throw Error("--output would overwrite the model that it starts from");

  Model model({.seed = static_cast<std::uint64_t>(settings.seed)});
  auto& decoder = model.add<Decoder>("decoder", config);
  load_pytorch(settings.model, decoder, published_names_of(config));
  if (!fine_tune(model, decoder, tokens, settings)) {
    std::cout << "\nstopped; the same command resumes\n";
    return;
  }
  if (settings.generate > 0) generate(model, decoder, tokens, settings);
  publish(decoder, settings);
}

}  // namespace
}  // namespace lockstep::samples::language_model

int main(int argc, char** argv) {
  using namespace lockstep::samples;
  language_model::Settings settings{
      {.steps = 200, .batch = 4, .example = "window", .data_help = "a .npy file of token ids"}};
  return run_program(
      argc, argv, "Fine-tunes a published GPT-2 or Llama model, then generates and exports.", settings,
      {{"--model", &settings.model, "its folder, with config.json and safetensors"},
       {"--output", &settings.output, "a folder for the checkpoint and the model; a run resumes from it"},
       {"--length", &settings.length, "tokens per window"},
       {"--accumulate", &settings.accumulate, "batches per step"},
       {"--rate", &settings.rate, "the learning rate", 0},
       {"--every", &settings.every, "steps between checkpoints"},
       {"--recompute", &settings.recompute, "keep only each block's input for the gradients"},
       {"--prompt", &settings.prompt, "how many of the first tokens to go on from"},
       {"--generate", &settings.generate, "the most tokens to generate", 0},
       {"--temperature", &settings.temperature, "0 always takes the likeliest", 0}},
      [&] { run(settings); });
}
