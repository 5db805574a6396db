#include <cmath>

#include "io/killing.hpp"
#include "lockstep/lockstep.hpp"
#include "support/scratch.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// The names whose bits differ, or that only one side has.
std::vector<std::string> differences(const Named& left, const Named& right) {
  std::vector<std::string> names;
  for (const auto& [name, value] : left) {
    if (!right.contains(name) || !same_bits(value, right.at(name))) names.push_back(name);
  }
  for (const auto& [name, value] : right) {
    if (!left.contains(name)) names.push_back(name);
  }
  return names;
}

TEST(Safetensors, ReadsEveryTypeThatPythonWrites) {
  const auto [tensors, metadata] = read_safetensors(fixture("other/numpy.safetensors"));
  for (const std::string name : {"int8", "int16", "int32", "int64", "float32", "float64"}) {
    EXPECT_THAT(tensors.at(name).to_vector(), ElementsAre(0, 1, 100, -1, 0, 7)) << name;
  }
  for (const std::string name : {"uint8", "uint16", "uint32", "uint64"}) {
    EXPECT_TRUE(same_bits(tensors.at(name), from_values({0, 1, 100, 0, 0, 7}, {2, 3}, DType::i64))) << name;
  }
  EXPECT_TRUE(same_bits(tensors.at("bool"), from_values({0, 1, 1, 1, 0, 1}, {2, 3}, DType::boolean)));
  EXPECT_TRUE(same_bits(tensors.at("float16"), from_values({1, -2.5, 65504, 0x1p-24, INFINITY}, {5})));
  EXPECT_TRUE(same_bits(tensors.at("scalar"), scalar(2.5)));
  EXPECT_EQ(tensors.at("empty").shape(), Shape({0, 3}));
  EXPECT_EQ(metadata.at("note"), "a \"größe\"\n");
  EXPECT_TRUE(same_bits(read_safetensors(fixture("other/pytorch-io.safetensors")).tensors.at("bfloat16"),
                        from_values({1, -2.5, 0x1p100, 0x1p-133}, {4})));
}

TEST(Safetensors, WritesTheVeryBytesThatPythonWrites) {
  const Scratch scratch;
  write_safetensors(scratch.folder / "file",
                    {{"count", scalar(-3, DType::i64)},
                     {"wide", from_values({0.1}, {1}, DType::f64)},
                     {"param/größe", from_values({1, 2, 3}, {1, 3})},
                     {"flags", from_values({1, 0}, {2}, DType::boolean)}},
                    {{"note", "a \"b\"\n"}});
  EXPECT_EQ(contents(scratch.folder / "file"), contents(fixture("other/written.safetensors")));
}

struct Classifier : Layer<Classifier> {
  Conv2D& conv = add<Conv2D>("conv", {.filters = 4, .kernel = 3});
  BatchNorm& norm = add<BatchNorm>("norm");
  Dropout& dropout = add<Dropout>("dropout", {.rate = 0.3});
  Dense& head = add<Dense>("head", {.units = 10});

  Tensor forward(const Tensor& x, Phase phase) { return head(flatten(dropout(relu(norm(conv(x), phase)), phase))); }
};

struct Training {
  explicit Training(Mode mode, std::uint64_t seed = 1) : model({.seed = seed}) { train.set_mode(mode); }

  void run(std::int64_t from, std::int64_t to) {
    for (std::int64_t step = from; step < to; ++step) train(loader.batch(step));
  }

  Model model;
  Classifier& net = model.add<Classifier>("net");
  Adam adam{net};
  Loader loader{generated_images(30, 0, {.size = 6}), {.batch_size = 4, .seed = 5, .keep_short_batch = true}};
  Step<void(const Named&)> train{[this](const Named& batch) {
    adam.minimize(sparse_cross_entropy(net(batch.at("images"), Phase::train), batch.at("labels")));
  }};
};

class Checkpoints : public BothModes {
 protected:
  void SetUp() override {
    saved.run(0, 10);
    save_checkpoint(path, saved.model, 10, {{"run", "first"}});
  }

  Scratch scratch;
  fs::path path = scratch.folder / "new folder" / "checkpoint";
  Training saved{GetParam()};
};
LOCKSTEP_IN_BOTH_MODES(Checkpoints);

TEST_P(Checkpoints, TenStepsAndTenMoreInTheOtherModeGiveTheBitsOfTwenty) {
  Training resumed(GetParam() == Mode::eager ? Mode::graph : Mode::eager);
  resumed.train.build(resumed.loader.batch(0));
  resumed.run(load_checkpoint(path, resumed.model), 20);
  saved.run(10, 20);
  EXPECT_THAT(differences(resumed.model.state(), saved.model.state()), ElementsAre());

  const Checkpoint checkpoint = read_checkpoint(path);
  EXPECT_EQ(checkpoint.notes, Metadata({{"run", "first"}}));
  EXPECT_THAT(differences(checkpoint.state, saved.model.state()), testing::Contains("param/net/conv/kernel"));
}

TEST_P(Checkpoints, AModelThatIsNotBuiltOrHasAnotherSeedIsRefused) {
  Training other(GetParam(), 2);
  EXPECT_THAT(error_of([&] { load_checkpoint(path, other.model); }), HasSubstr("call Step::build"));
  other.train.build(other.loader.batch(0));
  const Named before = other.model.state();
  EXPECT_THAT(error_of([&] { load_checkpoint(path, other.model); }), HasSubstr("seed 1, and the model has seed 2"));
  EXPECT_THAT(differences(other.model.state(), before), ElementsAre());
}

TEST_P(Checkpoints, WeightsAloneLoadIntoAModelOrAPartOfOne) {
  const Tensor images = saved.loader.batch(0).at("images");
  const Tensor expected = saved.net(images, Phase::eval);
  Model model({.seed = 7});
  auto& net = model.add<Classifier>("net");
  net(images, Phase::eval);
  load_weights(path, net.head);
  EXPECT_THAT(differences(model.state(), saved.model.state()), Not(testing::Contains("param/net/head/kernel")));
  EXPECT_FALSE(same_bits(net(images, Phase::eval), expected));
  load_weights(path, model);
  EXPECT_TRUE(same_bits(net(images, Phase::eval), expected));
}

void add_parameters(Model& model, const std::map<std::string, std::int64_t>& sizes, double value) {
  for (const auto& [name, size] : sizes)
    model.parameter(name, {size}, initializers::zeros()).assign(full({size}, value));
}

TEST(Checkpoint, AMisfitListsEveryNameAndChangesNothing) {
  const Scratch scratch;
  const fs::path path = scratch.folder / "checkpoint";
  Model saved;
  add_parameters(saved, {{"fits", 1}, {"old1", 1}, {"old2", 1}, {"short", 2}, {"tall", 5}}, 1);
  save_checkpoint(path, saved, 0);
  Model model;
  add_parameters(model, {{"fits", 1}, {"new1", 1}, {"new2", 1}, {"short", 3}, {"tall", 4}}, 2);
  const Named before = model.state();
  EXPECT_EQ(error_of([&] { load_checkpoint(path, model); }),
            path.native() +
                ": does not fit the model; missing from the file: param/new1, param/new2; misshapen: param/short is "
                "f32[2] where the model has f32[3], param/tall is f32[5] where the model has f32[4]; extra in the "
                "file: param/old1, param/old2");
  EXPECT_THAT(differences(model.state(), before), ElementsAre());
  EXPECT_TRUE(model.waiting_state().empty());
}

TEST(Checkpoint, KeepsStateThatStillWaitsForItsVariable) {
  const Scratch scratch;
  Model model;
  model.set_state({{"param/later", scalar(3)}});
  save_checkpoint(scratch.folder / "checkpoint", model, 0);
  EXPECT_EQ(read_checkpoint(scratch.folder / "checkpoint").state.at("param/later").item(), 3);
}

TEST(Checkpoint, IsWholeWheneverTheSaverIsKilled) {
  const Scratch scratch;
  const fs::path path = scratch.folder / "checkpoint";
  std::array<Model, 2> models;
  for (const int parity : {0, 1}) add_parameters(models[parity], {{"a", 50'000}, {"b", 50'000}}, parity);
  save_checkpoint(path, models[0], 0);
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    kill_at_random(random, [&](const auto& ready) {
      ready();
      for (std::int64_t step = round;; ++step) save_checkpoint(path, models[step % 2], step);
    });
    const Checkpoint found = read_checkpoint(path);
    ASSERT_THAT(differences(found.state, models[found.step % 2].state()), ElementsAre()) << round;
  }
}

/// `Ported` of make_pytorch_fixture.py.
struct Ported : Layer<Ported> {
  Embedding& tokens = add<Embedding>("tokens", {.vocabulary = 4, .units = 4});
  Conv1D& mix = add<Conv1D>("mix", {.filters = 3, .kernel = 2});
  Dense& seed = add<Dense>("seed", {.units = 12});
  Conv2DTranspose& up = add<Conv2DTranspose>("up", {.filters = 3, .kernel = {2, 3}, .stride = 2});
  BatchNorm& norm = add<BatchNorm>("norm", {.epsilon = 1e-5});
  Conv2D& conv = add<Conv2D>("conv", {.filters = 3, .kernel = {3, 2}, .stride = 2});
  Dense& head = add<Dense>("head", {.units = 4});
  LayerNorm& last = add<LayerNorm>("last", {.epsilon = 1e-5});

  Tensor forward(const Tensor& indices) {
    const Tensor image = reshape(seed(flatten(mix(tokens(indices)))), {-1, 2, 3, 2});
    return last(head(flatten(conv(tanh(norm(up(image), Phase::eval))))));
  }
};

TEST(PyTorch, AStateDictGivesPyTorchsOutputs) {
  const Named run = read_safetensors(fixture("other/pytorch-io.safetensors")).tensors;
  const fs::path path = fixture("other/pytorch.safetensors");
  Model model;
  auto& net = model.add<Ported>("net");
  net(run.at("input"));

  const Named before = model.state();
  const std::string misfit = error_of([&] { load_pytorch(path, net, {{"body.0", "conv"}, {"seed", "seed", 4}}); });
  for (const char* part : {"missing from the file: norm.bias for param/net/norm/beta", "body.1.running_var",
                           "body.0.weight as param/net/conv/kernel is f32[2, 3, 3, 2]", "does not divide into 4"}) {
    EXPECT_THAT(misfit, HasSubstr(part));
  }
  EXPECT_THAT(differences(model.state(), before), ElementsAre());

  load_pytorch(path, net,
               {{.from = "seed", .to = "seed", .input_channels = 3, .output_channels = 2},
                {"body.0", "up"},
                {"body.1", "norm"},
                {"body.3", "conv"},
                {.from = "head", .to = "head", .input_channels = 3}});
  EXPECT_THAT(net(run.at("input")).to_vector(),
              testing::Pointwise(testing::DoubleNear(1e-5), run.at("output").to_vector()));
}

/// `Packed` of make_pytorch_fixture.py.
struct Packed : Layer<Packed> {
  Recurrent<LSTMCell>& lstm = add<Recurrent<LSTMCell>>("lstm", {{.units = 4}, Returns::sequence});
  Recurrent<LSTMCell>& second = add<Recurrent<LSTMCell>>("second", {{.units = 4}, Returns::sequence});
  Recurrent<GRUCell>& gru = add<Recurrent<GRUCell>>("gru", {{.units = 2}, Returns::sequence});
  Recurrent<GRUCell>& backward = add<Recurrent<GRUCell>>("backward", {{.units = 2}, Returns::sequence, true});
  MultiHeadAttention& own = add<MultiHeadAttention>("own", {.heads = 2, .key_size = 2});
  MultiHeadAttention& cross = add<MultiHeadAttention>("cross", {.heads = 2, .key_size = 2});
  GRUCell& last = add<GRUCell>("last", {.units = 4, .use_bias = false});

  Tensor forward(const Tensor& x) {
    const Tensor deep = second(lstm(x));
    Tensor h = concat({gru(deep), backward(deep)}, 2);
    h = h + own(h, Phase::eval);
    h = h + cross(h, Attend{.keys = x}, Phase::eval);
    const Tensors times = unstack(h, 1);
    return last(times.front(), times.back());
  }
};

TEST(PyTorch, RecurrentAndAttentionModulesAreUnpacked) {
  const Named run = read_safetensors(fixture("other/pytorch-packed-io.safetensors")).tensors;
  const fs::path path = fixture("other/pytorch-packed.safetensors");
  Model model;
  auto& net = model.add<Packed>("net");

  EXPECT_THAT(error_of([&] { load_pytorch(path, net); }), HasSubstr("lstm.weight_hh_l1"));
  load_pytorch(path, net, {{"lstm.l1", "second"}, {"gru.l0_reverse", "backward"}});
  EXPECT_THAT(net(run.at("input")).to_vector(),
              testing::Pointwise(testing::DoubleNear(1e-5), run.at("output").to_vector()));
}

}  // namespace
}  // namespace lockstep
