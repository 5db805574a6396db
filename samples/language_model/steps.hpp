#pragma once

#include "language_model/decoder.hpp"

namespace lockstep::samples::language_model {

/// A label that does not count, as in Hugging Face's data.
inline constexpr std::int64_t ignored = -100;

/// AdamW without decay on biases and norms, on gradients that are averaged over tokens and clipped.
struct FineTuning {
  FineTuning(Decoder& decoder, const AdamWOptions& options, Mode mode)
      : adam(decoder, options),
        accumulator(decoder),
        step(
            [&](const Tensor& tokens, const Tensor& labels, bool update) {
              Tensor loss = sparse_cross_entropy(decoder(tokens), labels, {.ignore_index = ignored});
              accumulator.add(adam.gradients(loss), sum(cast(not_equal(labels, ignored), DType::i64)));
              if (!update) return loss;
              const Gradients gradients = accumulator.take();
              update_if(all_finite(gradients), [&] { adam.apply(clip_by_global_norm(gradients, 1)); });
              return loss;
            },
            {.mode = mode}) {
    adam.add_group({.contains = is_bias_or_norm, .weight_decay = 0});
  }

  AdamW adam;
  GradientAccumulator accumulator;
  /// From tokens, the token after each, and whether this batch ends an update, to the loss.
  Step<Tensor(const Tensor&, const Tensor&, bool)> step;
};

/// One step for the prompt and all further tokens. It stops once every sequence has drawn the end token, if there is
/// one.
class Generation {
 public:
  Generation(Decoder& decoder, Random& random, std::int64_t capacity, const SamplingOptions& sampling, Mode mode,
             std::int64_t end_token = -1)
      : next_([&, sampling](const Tensor& tokens) {
          return expand_dims(random.categorical(decoder(tokens, std::span(caches_)), sampling), 1);
        }),
        end_token_(end_token),
        step_([this](const Tensor& prompt, std::int64_t count) { return generate(prompt, count); }, {.mode = mode}) {
    for (std::int64_t block = 0; block < decoder.config.blocks; ++block) caches_.emplace_back(capacity);
  }

  /// i64 [batch, length] to the next tokens, at most `count` for each. A sequence that has ended repeats the end token.
  Tensor operator()(const Tensor& prompt, std::int64_t count) {
    for (KeyValueCache& cache : caches_) cache.reset();
    const Named last = step_(prompt, count);
    return slice(last.at("tokens"), {{}, {0, static_cast<std::int64_t>(last.at("count").item())}});
  }

  std::int64_t trace_count() const { return step_.trace_count(); }

 private:
  Named generate(const Tensor& prompt, std::int64_t count) {
    const auto goes_on = [&](const Named& state) {
      return sum(cast(not_equal(state.at("last"), end_token_), DType::i64)) > 0;
    };
    const auto add_token = [&](const Named& state) {
      const Tensor& last = state.at("last");
      const Tensor token = where(equal(last, end_token_), last, next_(last));
      const Tensor place = reshape(state.at("count"), {1, 1});
      return Named{
          {"tokens", scatter(state.at("tokens"), place, token, 1)}, {"last", token}, {"count", state.at("count") + 1}};
    };
    const Tensor first = next_(prompt);
    const Named state{{"tokens", tile(first, {1, count})}, {"last", first}, {"count", scalar(1, DType::i64)}};
    return without_gradients([&] { return while_loop(goes_on, add_token, state, {.most_rounds = count - 1}); });
  }

  std::vector<KeyValueCache> caches_;
  std::function<Tensor(const Tensor&)> next_;
  std::int64_t end_token_;
  Step<Named(const Tensor&, std::int64_t)> step_;
};

}  // namespace lockstep::samples::language_model
