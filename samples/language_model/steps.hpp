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

/// A graph is traced once for the prompt and once for all further tokens.
struct Generation {
  Generation(Decoder& decoder, Random& random, std::int64_t capacity, const SamplingOptions& sampling, Mode mode)
      : step(
            [&, sampling](const Tensor& tokens) {
              return expand_dims(random.categorical(decoder(tokens, std::span(caches)), sampling), 1);
            },
            {.mode = mode}) {
    for (std::int64_t block = 0; block < decoder.config.blocks; ++block) caches.emplace_back(capacity);
  }

  /// i64 [batch, length] to the next [batch, count].
  Tensor operator()(Tensor tokens, std::int64_t count) {
    for (KeyValueCache& cache : caches) cache.reset();
    Tensors drawn;
    while (std::ssize(drawn) < count) drawn.push_back(tokens = step(tokens));
    return concat(drawn, 1);
  }

  std::vector<KeyValueCache> caches;
  Step<Tensor(const Tensor&)> step;
};

}  // namespace lockstep::samples::language_model
