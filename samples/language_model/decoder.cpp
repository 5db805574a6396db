#include "language_model/decoder.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

namespace lockstep::samples::language_model {
namespace {

Config parse_config(const nlohmann::json& json) {
  const auto given = [&](const char* key) { return json.contains(key) && !json[key].is_null(); };
  const auto require = [&](const char* key, const nlohmann::json& supported) {
    if (given(key) && json[key] != supported)
      throw Error(std::string(key) + " must be " + supported.dump() + " for this sample");
  };
  Config config{.llama = json.at("model_type") == "llama", .vocabulary = json.at("vocab_size")};
  require("tie_word_embeddings", true);
  if (given("eos_token_id") && json["eos_token_id"].is_number_integer()) config.end_token = json["eos_token_id"];
  if (config.llama) {
    require("hidden_act", "silu");
    require("rope_scaling", nullptr);
    config.positions = json.at("max_position_embeddings");
    config.width = json.at("hidden_size");
    config.hidden = json.at("intermediate_size");
    config.blocks = json.at("num_hidden_layers");
    config.heads = json.at("num_attention_heads");
    config.key_heads = json.value("num_key_value_heads", config.heads);
    config.epsilon = json.at("rms_norm_eps");
    const nlohmann::json& rotary = given("rope_parameters") ? json["rope_parameters"] : json;
    if (rotary.value("rope_type", "default") != "default") throw Error("rope_type must be \"default\" for this sample");
    config.rotary_base = rotary.value("rope_theta", config.rotary_base);
  } else {
    require("model_type", "gpt2");
    require("activation_function", "gelu_new");
    require("scale_attn_weights", true);
    require("scale_attn_by_inverse_layer_idx", false);
    config.positions = json.at("n_positions");
    config.width = json.at("n_embd");
    config.hidden = given("n_inner") ? json["n_inner"].get<std::int64_t>() : 4 * config.width;
    config.blocks = json.at("n_layer");
    config.heads = config.key_heads = json.at("n_head");
    config.epsilon = json.at("layer_norm_epsilon");
  }
  if (config.blocks < 1 || config.heads < 1 || config.width % config.heads != 0) {
    throw Error("needs at least one layer, and heads that divide its width");
  }
  return config;
}

Norm add_norm(Module& owner, const char* name, const Config& config) {
  if (config.llama)
    return [&norm = owner.add<RMSNorm>(name, {.epsilon = config.epsilon})](const Tensor& x) { return norm(x); };
  return [&norm = owner.add<LayerNorm>(name, {.epsilon = config.epsilon})](const Tensor& x) { return norm(x); };
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "config.json";
  std::ifstream file(path);
  if (!file) throw Error(path.string() + ": cannot be read");
  try {
    return parse_config(nlohmann::json::parse(file));
  } catch (const std::exception& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

void copy_config(const std::filesystem::path& from, const std::filesystem::path& to) {
  auto json = nlohmann::ordered_json::parse(std::ifstream(from / "config.json"));
  // transformers rounds the weights to this format as it loads them.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (json.contains(key)) json[key] = "float32";
  }
  if (!(std::ofstream(to / "config.json") << json.dump(2) << '\n' << std::flush))
    throw Error((to / "config.json").string() + ": cannot be written");
}

std::vector<PyTorchName> names_of(const Config& config) {
  if (config.llama) {
    return {{"model.embed_tokens", "tokens"},
            {"lm_head", "tokens"},
            {"model.layers.*.input_layernorm", "block*/attention_norm"},
            {"model.layers.*.self_attn.*_proj", "block*/attention/*"},
            {"model.layers.*.post_attention_layernorm", "block*/feed_forward_norm"},
            {"model.layers.*.mlp.*_proj", "block*/feed_forward/*"},
            {"model.norm", "norm"}};
  }
  return {{"transformer.wte", "tokens"},
          {"lm_head", "tokens"},
          {"transformer.wpe", "positions"},
          {"transformer.h.*.ln_1", "block*/attention_norm"},
          {.from = "transformer.h.*.attn.c_attn", .to = "block*/attention/qkv", .transposed = true},
          {.from = "transformer.h.*.attn.c_proj", .to = "block*/attention/o", .transposed = true},
          {.from = "transformer.h.*.attn.bias", .skip = true},
          {"transformer.h.*.ln_2", "block*/feed_forward_norm"},
          {.from = "transformer.h.*.mlp.c_fc", .to = "block*/feed_forward/up", .transposed = true},
          {.from = "transformer.h.*.mlp.c_proj", .to = "block*/feed_forward/down", .transposed = true},
          {"transformer.ln_f", "norm"}};
}

std::vector<PyTorchName> published_names_of(const Config& config) {
  std::vector<PyTorchName> names = names_of(config);
  for (PyTorchName line : names_of(config)) {
    if (line.from == "lm_head") continue;
    line.from.erase(0, line.from.find('.') + 1);
    names.push_back(line);
  }
  return names;
}

Block::Block(const Config& config) : config_(config), attention_norm_(add_norm(*this, "attention_norm", config)) {
  const auto dense = [&](Module& owner, const char* name, std::int64_t units) {
    return &owner.add<Dense>(name, {.units = units, .use_bias = !config.llama});
  };
  auto& attention = add<Module>("attention");
  const std::int64_t key_width = config.width / config.heads * config.key_heads;
  if (config.llama) {
    projections_ = {dense(attention, "q", config.width), dense(attention, "k", key_width),
                    dense(attention, "v", key_width)};
  } else {
    projections_ = {dense(attention, "qkv", 3 * config.width)};
  }
  output_ = dense(attention, "o", config.width);
  feed_forward_norm_ = add_norm(*this, "feed_forward_norm", config);
  auto& feed_forward = add<Module>("feed_forward");
  if (config.llama) gate_ = dense(feed_forward, "gate", config.hidden);
  up_ = dense(feed_forward, "up", config.hidden);
  down_ = dense(feed_forward, "down", config.width);
}

Tensor Block::attention(const Tensor& x, const Tensor& positions, KeyValueCache* cache) {
  Tensors parts;
  for (Dense* projection : projections_) parts.push_back((*projection)(x));
  if (!config_.llama) parts = split(parts[0], 3, -1);
  for (Tensor& part : parts) part = reshape(part, {x.dim(0), x.dim(1), -1, config_.width / config_.heads});
  if (config_.llama) {
    for (const int part : {0, 1})
      parts[part] = rotary_embedding(parts[part], expand_dims(positions, 1), {.base = config_.rotary_base});
  }
  const Tensor attended = cache != nullptr ? cache->attend(parts[0], parts[1], parts[2])
                                           : dot_product_attention(parts[0], parts[1], parts[2], {.causal = true});
  return (*output_)(reshape(attended, x.shape()));
}

Tensor Block::forward(const Tensor& x, const Tensor& positions, KeyValueCache* cache) {
  const Tensor attended = x + attention(attention_norm_(x), positions, cache);
  const Tensor normalized = feed_forward_norm_(attended);
  const Tensor raised = (*up_)(normalized);
  return attended + (*down_)(config_.llama ? silu((*gate_)(normalized)) * raised : gelu_tanh(raised));
}

Decoder::Decoder(const Config& given)
    : config(given), tokens_(add<Embedding>("tokens", {.vocabulary = config.vocabulary, .units = config.width})) {
  if (!config.llama) positions_ = &add<Embedding>("positions", {.vocabulary = config.positions, .units = config.width});
  for (std::int64_t block = 0; block < config.blocks; ++block)
    blocks_.push_back(&add<Block>("block" + std::to_string(block), config));
  norm_ = add_norm(*this, "norm", config);
}

Tensor Decoder::features(const Tensor& tokens, std::span<KeyValueCache> caches) {
  const Tensor positions = caches.empty() ? arange(tokens.dim(1)) : caches[0].positions(tokens.dim(1));
  Tensor x = tokens_(tokens);
  if (positions_ != nullptr) x += (*positions_)(positions);
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    const auto block = [&] { return (*blocks_[index])(x, positions, caches.empty() ? nullptr : &caches[index]); };
    x = config.recompute ? recompute(block) : block();
  }
  return x;
}

}  // namespace lockstep::samples::language_model
