#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "lockstep/lockstep.hpp"

// The decoders of GPT-2 and Llama, as Hugging Face publishes them. Their output layer is the embedding.
namespace lockstep::samples::language_model {

struct Config {
  /// GPT-2 has learned positions, layer norms and GELU. Llama has rotary ones, RMS norms and a gated SiLU.
  bool llama = false;
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;
  std::int64_t width = 0;
  std::int64_t hidden = 0;
  std::int64_t blocks = 0;
  std::int64_t heads = 0;
  std::int64_t key_heads = 0;
  double epsilon = 1e-5;
  double rotary_base = 10'000;
  /// Whether training keeps only each block's input.
  bool recompute = false;
  /// Negative if there is none.
  std::int64_t end_token = -1;
};

/// From the folder's config.json. A model that the decoder would not reproduce is an error.
Config read_config(const std::filesystem::path& folder);

/// Copies the folder's config.json, with f32 as the format of the weights.
void copy_config(const std::filesystem::path& from, const std::filesystem::path& to);

/// For `save_pytorch`.
std::vector<PyTorchName> names_of(const Config& config);
/// For `load_pytorch`. A file that was saved without the output layer lacks the first part of each name.
std::vector<PyTorchName> published_names_of(const Config& config);

/// Either kind of norm, as a function.
using Norm = std::function<Tensor(const Tensor&)>;

class Block : public Layer<Block> {
 public:
  explicit Block(const Config& config);
  /// `cache` may be null.
  Tensor forward(const Tensor& x, const Tensor& positions, KeyValueCache* cache);

 private:
  Tensor attention(const Tensor& x, const Tensor& positions, KeyValueCache* cache);

  Config config_;
  Norm attention_norm_;
  /// One for queries, keys and values together, or one each.
  std::vector<Dense*> projections_;
  Dense* output_;
  Norm feed_forward_norm_;
  Dense* gate_ = nullptr;
  Dense* up_;
  Dense* down_;
};

class Decoder : public Layer<Decoder> {
 public:
  explicit Decoder(const Config& given);

  /// i64 [batch, length] to logits [batch, length, vocabulary].
  Tensor forward(const Tensor& tokens) { return logits(features(tokens, {})); }
  /// The logits [batch, vocabulary] of what follows the tokens, which follow those in the caches, one per block.
  Tensor forward(const Tensor& tokens, std::span<KeyValueCache> caches) {
    return logits(select(features(tokens, caches), 1, -1));
  }

  const Config config;

 private:
  Tensor features(const Tensor& tokens, std::span<KeyValueCache> caches);
  Tensor logits(const Tensor& x) { return matmul(norm_(x), tokens_.embeddings(), {.transpose_right = true}); }

  Embedding& tokens_;
  Embedding* positions_ = nullptr;
  std::vector<Block*> blocks_;
  Norm norm_;
};

}  // namespace lockstep::samples::language_model
