#pragma once

#include <fstream>
#include <nlohmann/json.hpp>

#include "lockstep/lockstep.hpp"

namespace lockstep::samples {

/// BERT with mean pooling, as sentence-transformers publishes it.
struct SentenceEncoder : Layer<SentenceEncoder> {
  struct Block : Layer<Block> {
    Block(std::int64_t width, std::int64_t heads, std::int64_t hidden)
        : attention(add<MultiHeadAttention>("attention", {.heads = heads, .key_size = width / heads})),
          up(add<Dense>("up", {.units = hidden})),
          down(add<Dense>("down", {.units = width})) {}

    Tensor forward(const Tensor& x, const Tensor& visible) {
      const Tensor attended = first_norm(x + attention(x, Attend{.mask = visible}, Phase::eval));
      return second_norm(attended + down(gelu(up(attended))));
    }

    MultiHeadAttention& attention;
    Dense& up;
    Dense& down;
    LayerNorm& first_norm = add<LayerNorm>("first_norm", {.epsilon = 1e-12});
    LayerNorm& second_norm = add<LayerNorm>("second_norm", {.epsilon = 1e-12});
  };

  explicit SentenceEncoder(const std::filesystem::path& folder)
      : config(nlohmann::json::parse(std::ifstream(folder / "config.json"))) {
    for (int block = 0; block < config.at("num_hidden_layers"); ++block)
      blocks.push_back(&add<Block>("block" + std::to_string(block), width, config.at("num_attention_heads"),
                                   config.at("intermediate_size")));
    load_pytorch(folder, *this,
                 {{"embeddings.*_embeddings", "*"},
                  {"embeddings.LayerNorm", "norm"},
                  {.from = "embeddings.position_ids", .skip = true},
                  {"encoder.layer.*.attention.self.*", "block*/attention/*"},
                  {"encoder.layer.*.attention.output.dense", "block*/attention/output"},
                  {"encoder.layer.*.attention.output.LayerNorm", "block*/first_norm"},
                  {"encoder.layer.*.intermediate.dense", "block*/up"},
                  {"encoder.layer.*.output.dense", "block*/down"},
                  {"encoder.layer.*.output.LayerNorm", "block*/second_norm"},
                  {.from = "pooler", .skip = true}});
  }

  /// `mask` is 1 for a token and 0 for padding.
  Tensor forward(const Tensor& tokens, const Tensor& mask) {
    Tensor x = norm(word(tokens) + token_type(zeros_like(tokens)) + slice(position.embeddings(), {{0, tokens.dim(1)}}));
    for (Block* block : blocks) x = (*block)(x, expand_dims(mask > 0, 1));
    const Tensor weights = expand_dims(cast(mask, x.dtype()), 2);
    const Tensor pooled = sum(x * weights, 1) / sum(weights, 1);
    return pooled / norm2(pooled, 1, KeepAxes::yes);
  }

  nlohmann::json config;
  std::int64_t width = config.at("hidden_size");
  Embedding& word = add<Embedding>("word", {.vocabulary = config.at("vocab_size"), .units = width});
  Embedding& token_type = add<Embedding>("token_type", {.vocabulary = config.at("type_vocab_size"), .units = width});
  Embedding& position =
      add<Embedding>("position", {.vocabulary = config.at("max_position_embeddings"), .units = width});
  LayerNorm& norm = add<LayerNorm>("norm", {.epsilon = 1e-12});
  std::vector<Block*> blocks;
};

}  // namespace lockstep::samples
