// Every word of the script stands on a line of its own, because the line is what tells two places apart.

#include "faults/programs/models.hpp"

#include <array>

#include "faults/programs/scripted.hpp"
#include "lockstep/initializers.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::faults {
namespace {

constexpr std::int64_t vocabulary = 11;

struct Generator : Network<Generator> {
  using Network::Network;
  Part project = script.dense(*this, "project", 12);
  Part norm = script.batch_norm(*this, "norm");
  Part conv = script.conv(*this, "conv", 1, 1);

  Tensor forward(const Tensor& code, Phase phase) {
    Tensor x = project(code);
    x = norm(reshape(x, {-1, 2, 2, 3}), phase);
    x = script.activate(x, Activation::relu);
    x = script.enlarge(x, 4);
    x = conv(x);
    return script.squash(x);
  }
};

struct Discriminator : Network<Discriminator> {
  using Network::Network;
  Part conv = script.conv(*this, "conv", 3, 2);
  Part norm = script.batch_norm(*this, "norm");
  Part head = script.dense(*this, "head", 1);

  Tensor forward(const Tensor& image, Phase phase) {
    Tensor x = conv(image);
    x = norm(x, phase);
    x = script.activate(x, Activation::leaky_relu);
    return head(flatten(x));
  }
};

/// Two optimizers, and two updates in one step.
struct Gan : Scripted {
  using Scripted::Scripted;
  Part generator = script.network<Generator>(model, "generator", Memory::statistics);
  Part discriminator = script.network<Discriminator>(model, "discriminator", Memory::statistics);
  Random& noise = model.add<Random>("noise");
  Update update_generator = script.adam(generator, 0.01, 0.5);
  Update update_discriminator = script.adam(discriminator, 0.005, 0.5);

  Named learn(const Named& batch) override {
    const Tensor& real = batch.at("image");
    const Tensor code = script.normal(noise, {batch_size, 3});
    const Tensor fake = generator(code, Phase::train);
    const auto [on_real, on_fake] = discriminator.in_turn(real, stop_gradient(fake), Phase::train);

    const Tensor real_loss = script.binary_loss(on_real, 1);
    const Tensor fake_loss = script.binary_loss(on_fake, 0);
    const Tensor d_loss = script.total({real_loss, fake_loss});
    update_discriminator(d_loss);

    const Tensor judged = discriminator(fake, Phase::batch_stats);
    const Tensor fooling = script.binary_loss(judged, 1);
    Tensor likeness = script.distance(fake, real);
    likeness = script.average(likeness);
    likeness = script.weighted(5, likeness);
    Tensor g_loss = script.total({fooling, likeness});
    g_loss = script.regularized(g_loss, fake);
    update_generator(g_loss);
    return {{"d_loss", d_loss}, {"g_loss", g_loss}};
  }
};

struct ConvNet : Network<ConvNet> {
  using Network::Network;
  Part conv1 = script.conv(*this, "conv1", 3, 1);
  Part norm = script.batch_norm(*this, "norm");
  Part conv2 = script.conv(*this, "conv2", 4, 1);
  Part dropout = script.dropout(*this, "dropout", 0.25);
  Part head = script.dense(*this, "head", 3);

  Tensor forward(const Tensor& image, Phase phase) {
    Tensor x = conv1(image);
    x = norm(x, phase);
    x = script.activate(x, Activation::relu);
    x = script.pool(x);
    x = conv2(x);
    x = script.squash(x);
    x = dropout(flatten(max_pool(x)), phase);
    x = head(x);
    return script.weighted(1.5, x);
  }
};

/// SGD, and a second step that validates.
struct Classifier : Scripted {
  using Scripted::Scripted;
  Part net = script.network<ConvNet>(model, "net", Memory::statistics);
  Update update = script.sgd(net, 0.05);
  Step<Named(const Named&, std::int64_t)> validate{[this](const Named& batch, std::int64_t) { return score(batch); },
                                                   {.mode = setup.mode, .name = "validate"}};

  Named learn(const Named& batch) override {
    const Tensor logits = net(batch.at("image"), Phase::train);
    Tensor loss = script.class_loss(logits, batch.at("label"));
    loss = script.regularized(loss, logits);
    update(loss);
    return {{"loss", loss}};
  }

  Named score(const Named& batch) {
    const Tensor logits = net(batch.at("other_image"), Phase::eval);
    return {{"validation", script.class_loss(logits, batch.at("label"))}};
  }

  void train(const Named& batch) override {
    Scripted::train(batch);
    for (const auto& [name, loss] : validate(batch, stage)) losses.set(name, loss);
  }
};

struct Loop : Network<Loop> {
  using Network::Network;
  Part input = script.dense(*this, "input", 4);
  Part memory = script.dense(*this, "memory", 4);
  Part norm = script.batch_norm(*this, "norm");
  Part head = script.dense(*this, "head", 2);

  Tensor forward(const Tensor& sequence, Phase phase) {
    Tensor state = zeros({batch_size, 4});
    for (const Tensor& frame : unstack(sequence, 1)) {
      const Tensor seen = input(frame);
      const Tensor recalled = memory(state);
      state = script.total({seen, recalled});
      state = norm(state, phase);
      state = script.activate(state, Activation::tanh);
    }
    state = script.squash(state);
    return head(state);
  }
};

/// Batch norm inside a loop, noisy inputs, and a running mean of the user's own.
struct Recurrent : Scripted {
  using Scripted::Scripted;
  Part cell = script.network<Loop>(model, "cell", Memory::statistics);
  Random& jitter = model.add<Random>("jitter");
  Variable running_loss = model.statistic("running_loss", {}, initializers::ones());
  Update update = script.adam(cell, 0.01, 0.9);

  Named learn(const Named& batch) override {
    Tensor noise = script.normal(jitter, batch.at("sequence").shape());
    noise = script.weighted(0.3, noise);
    const Tensor prediction = cell(batch.at("sequence") + noise, Phase::train);
    Tensor loss = script.distance(prediction, batch.at("target"));
    loss = script.average(loss);
    loss = script.regularized(loss, prediction);
    script.track(running_loss, loss);
    update(loss);
    return {{"loss", loss}};
  }
};

struct Critic : Network<Critic> {
  using Network::Network;
  Part conv = script.conv(*this, "conv", 3, 2);
  Part norm = script.layer_norm(*this, "norm");
  Part head = script.dense(*this, "head", 1);

  Tensor forward(const Tensor& image, Phase /*phase*/) {
    Tensor x = conv(image);
    x = script.activate(x, Activation::leaky_relu);
    x = script.enlarge(x, 3);
    x = norm(flatten(x));
    x = script.squash(x);
    return head(x);
  }
};

/// Gradients of the second order.
struct Penalty : Scripted {
  using Scripted::Scripted;
  Part critic = script.network<Critic>(model, "critic", Memory::none);
  Random& mixing = model.add<Random>("mixing");
  Update update = script.adam(critic, 0.005, 0);

  Named learn(const Named& batch) override {
    Tensor share = script.normal(mixing, {batch_size, 1, 1, 1});
    share = script.activate(share, Activation::sigmoid);
    const Tensor mixed = lerp(batch.at("image"), batch.at("other_image"), share);
    const Tensor slope = grad(critic(mixed), mixed);
    const auto [on_real, on_fake] = critic.in_turn(batch.at("image"), batch.at("other_image"), Phase::eval);

    const Tensor real_score = script.average(on_real);
    const Tensor fake_score = script.average(on_fake);
    Tensor penalty = script.distance(norm2(slope, {1, 2, 3}), 1);
    penalty = script.average(penalty);
    const Tensor cost = script.weighted(10, penalty);
    const Tensor loss = script.total({fake_score, -real_score, cost});
    update(loss);
    return {{"loss", loss}, {"penalty", penalty}};
  }
};

struct Block : Network<Block> {
  using Network::Network;
  Part norm = script.layer_norm(*this, "norm");
  Part query = script.dense(*this, "query", 4);
  Part key = script.dense(*this, "key", 4);
  Part value = script.dense(*this, "value", 4);
  Part dropout = script.dropout(*this, "dropout", 0.2);
  Part mix = script.dense(*this, "mix", 4);

  Tensor forward(const Tensor& tokens, Phase phase) {
    const Tensor normed = norm(tokens);
    const Tensor queries = query(normed);
    const Tensor keys = key(normed);
    Tensor scores = script.weighted(0.5, matmul(queries, keys, {.transpose_right = true}));
    scores = script.softmax(scores);
    scores = dropout(scores, phase);
    const Tensor attended = matmul(scores, value(normed));
    Tensor mixed = mix(attended);
    mixed = script.activate(mixed, Activation::gelu);
    return script.total({attended, mixed, tokens});
  }
};

struct Encoder : Network<Encoder> {
  using Network::Network;
  Part block1 = script.network<Block>(*this, "block1", Memory::draws);
  Part block2 = script.network<Block>(*this, "block2", Memory::draws);
  Part head = script.dense(*this, "head", 3);

  Tensor forward(const Tensor& tokens, Phase phase) {
    Tensor x = block1(tokens, phase);
    x = script.squash(x);
    x = block2(x, phase);
    return head(mean(x, {1}));
  }
};

/// Two layers that share their source lines.
struct Attention : Scripted {
  using Scripted::Scripted;
  Part encoder = script.network<Encoder>(model, "encoder", Memory::draws);
  Update update = script.adam(encoder, 0.01, 0.9);

  Named learn(const Named& batch) override {
    const Tensor logits = encoder(batch.at("sequence"), Phase::train);
    Tensor loss = script.class_loss(logits, batch.at("label"));
    loss = script.regularized(loss, logits);
    update(loss);
    return {{"loss", loss}};
  }
};

struct DecoderBlock : Network<DecoderBlock> {
  using Network::Network;
  Part attention_norm = script.rms_norm(*this, "attention_norm");
  Part query = script.dense(*this, "query", 16);
  Part key = script.dense(*this, "key", 8);
  Part value = script.dense(*this, "value", 8);
  Part out = script.dense(*this, "out", 8);
  Part feed_norm = script.rms_norm(*this, "feed_norm");
  Part gate = script.dense(*this, "gate", 12);
  Part up = script.dense(*this, "up", 12);
  Part down = script.dense(*this, "down", 8);

  static Tensor heads(const Tensor& x, Line line = {}) {
    return swap_axes(reshape(x, {batch_size, x.dim(1), -1, 4}, line), 1, 2, line);
  }

  Tensor forward(const Tensor& tokens, Phase /*phase*/) {
    Tensor normed = attention_norm(tokens);
    Tensor queries = heads(query(normed));
    Tensor keys = heads(key(normed));
    Tensor values = heads(value(normed));
    queries = script.rotate(queries);
    keys = script.rotate(keys);
    keys = script.share_heads(keys, 2);
    values = script.share_heads(values, 2);
    Tensor scores = script.weighted(0.5, matmul(queries, keys, {.transpose_right = true}));
    scores = script.mask_future(scores);
    scores = script.softmax(scores);
    Tensor x = out(reshape(swap_axes(matmul(scores, values), 1, 2), {batch_size, -1, 16}));
    x = script.total({x, tokens});
    normed = feed_norm(x);
    const Tensor opening = gate(normed);
    const Tensor opened = opening * script.activate(opening, Activation::sigmoid);
    const Tensor widened = up(normed);
    const Tensor fed = down(opened * widened);
    return script.total({fed, x});
  }
};

struct Decoder : Network<Decoder> {
  using Network::Network;
  Variable table = parameter("embeddings", {vocabulary, 8}, initializers::uniform(-1, 1));
  Part dropout = script.dropout(*this, "dropout", 0.1);
  Part block1 = script.network<DecoderBlock>(*this, "block1", Memory::none);
  Part block2 = script.network<DecoderBlock>(*this, "block2", Memory::none);
  Part norm = script.rms_norm(*this, "norm");

  Tensor forward(const Tensor& tokens, Phase phase) {
    Tensor x = dropout(gather(table, tokens), phase);
    x = block1(x);
    x = block2(x);
    x = norm(x);
    return matmul(x, table, {.transpose_right = true});
  }
};

/// As Llama: RMS norms, rotary positions, grouped queries, a causal mask, a gated feed-forward and tied embeddings.
struct LanguageModel : Scripted {
  using Scripted::Scripted;
  Part decoder = script.network<Decoder>(model, "decoder", Memory::draws);
  Update update = script.adam(decoder, 0.01, 0.9);

  Named learn(const Named& batch) override {
    const Tensor logits = decoder(slice(batch.at("tokens"), {{}, {0, -1}}), Phase::train);
    Tensor loss = script.class_loss(logits, slice(batch.at("tokens"), {{}, {1}}));
    loss = script.regularized(loss, logits);
    update(loss);
    return {{"loss", loss}};
  }
};

struct UNet : Network<UNet> {
  using Network::Network;
  Part enter = script.conv(*this, "enter", 3, 1);
  Part down = script.conv(*this, "down", 3, 2);
  Part down_norm = script.batch_norm(*this, "down_norm");
  Part middle = script.conv(*this, "middle", 3, 1);
  Part up = script.conv(*this, "up", 3, 1);
  Part up_norm = script.batch_norm(*this, "up_norm");
  Part leave = script.dense(*this, "leave", 1);

  Tensor forward(const Tensor& image, Phase phase) {
    Tensor skip = enter(image);
    skip = script.activate(skip, Activation::gelu);
    Tensor x = down(skip);
    x = down_norm(x, phase);
    x = script.activate(x, Activation::leaky_relu);
    const Tensor deeper = middle(x);
    x = script.total({deeper, x});
    x = script.squash(x);
    x = script.enlarge(x, 4);
    x = script.join(x, skip);
    x = up(x);
    x = up_norm(x, phase);
    x = script.activate(x, Activation::relu);
    return leave(x);
  }
};

/// A U-Net that predicts the noise in an image.
struct Diffusion : Scripted {
  using Scripted::Scripted;
  Part net = script.network<UNet>(model, "net", Memory::statistics);
  Random& levels = model.add<Random>("levels");
  Random& noises = model.add<Random>("noises");
  Variable running_loss = model.statistic("running_loss", {}, initializers::ones());
  Update update = script.sgd(net, 0.05);

  Named learn(const Named& batch) override {
    Tensor level = script.normal(levels, {batch_size, 1, 1, 1});
    level = script.activate(level, Activation::sigmoid);
    const Tensor noise = script.normal(noises, batch.at("image").shape());
    const Tensor predicted = net(lerp(batch.at("image"), noise, level), Phase::train);
    Tensor loss = script.distance(predicted, noise);
    loss = script.average(loss);
    loss = script.weighted(0.5, loss);
    script.track(running_loss, loss);
    update(loss);
    return {{"loss", loss}};
  }
};

}  // namespace

Specimens specimens() {
  static constexpr std::array all{Specimen{"gan", make<Gan>}, Specimen{"classifier", make<Classifier>},
                                  Specimen{"recurrent", make<Recurrent>}, Specimen{"penalty", make<Penalty>},
                                  Specimen{"attention", make<Attention>}};
  return all;
}

Specimens held_out_specimens() {
  static constexpr std::array all{Specimen{"llama", make<LanguageModel>}, Specimen{"diffusion", make<Diffusion>}};
  return all;
}

Named make_batch(std::uint64_t seed, std::int64_t step, DType dtype) {
  const DefaultDType single(DType::f32);
  Sampler sampler(seed * 1000 + static_cast<std::uint64_t>(step));
  return {{"image", cast(sampler.normal({batch_size, 4, 4, 1}), dtype)},
          {"other_image", cast(sampler.uniform({batch_size, 4, 4, 1}), dtype)},
          {"sequence", cast(sampler.normal({batch_size, 3, 4}), dtype)},
          {"target", cast(sampler.normal({batch_size, 2}), dtype)},
          {"label", cast(3 * sampler.uniform({batch_size}), DType::i64)},
          {"tokens", cast(vocabulary * sampler.uniform({batch_size, 5}), DType::i64)}};
}

}  // namespace lockstep::faults
