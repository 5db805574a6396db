#include "io/forged.hpp"
#include "lockstep/lockstep.hpp"
#include "support/same_bits.hpp"
#include "support/scratch.hpp"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct Published : testing::Test, Scratch {
  Published() {
    for (const char* name : {"block0", "block1"}) net.append<Dense>(name, {.units = 2, .use_bias = false});
  }

  const Named stored{{"wte.weight", from_values({1, 2, 3, 4, 5, 6}, {3, 2})},
                     {"h.0.fc.weight", from_values({1, 1, 0, 1}, {2, 2})},
                     {"h.0.mask", ones({4, 4})},
                     {"h.1.fc.weight", from_values({2, 0, 0, 3}, {2, 2})},
                     {"h.1.mask", ones({4, 4})}};
  std::vector<PyTorchName> names{
      {"wte", "tokens"}, {.from = "h.*.fc", .to = "block*", .transposed = true}, {.from = "h.*.mask", .skip = true}};
  Model model;
  Sequential& net = model.add<Sequential>("net");
  Embedding& tokens = net.append<Embedding>("tokens", {.vocabulary = 3, .units = 2});

  std::vector<double> output() const { return net(scalar(1, DType::i64)).to_vector(); }
};

TEST_F(Published, ShardsLoadFromTheirFolderByPatternsBeforeAnyCall) {
  std::array<Named, 2> shards;
  std::string index = R"({"weight_map": {)";
  for (const auto& [key, value] : stored) {
    const int shard = key.starts_with("h.1") ? 1 : 0;
    shards[shard].set(key, value);
    index += '"' + key + R"(": "part)" + std::to_string(shard) + R"(.safetensors",)";
  }
  index.back() = '}';
  EXPECT_THAT(error_of([&] { load_pytorch(folder, net, names); }), HasSubstr("holds no .safetensors file"));
  write("model.safetensors.index.json", index + "}");
  write_safetensors(folder / "part0.safetensors", shards[0]);
  EXPECT_THAT(error_of([&] { load_pytorch(folder, net, names); }), HasSubstr("part1.safetensors: cannot be read"));
  write_safetensors(folder / "part1.safetensors", shards[1]);
  load_pytorch(folder, net, names);
  EXPECT_EQ(model.parameters().size(), 3);
  EXPECT_THAT(output(), ElementsAre(6, 21));
  write("model.safetensors.index.json", R"({"weight_map": {"a": "../elsewhere"}})");
  EXPECT_THAT(error_of([&] { load_pytorch(folder, net, names); }), HasSubstr("a file of its own folder"));
}

TEST_F(Published, AnExtraTensorIsNamedWithTheWayToSkipIt) {
  write_safetensors(folder / "weights.safetensors", stored);
  names.pop_back();
  EXPECT_THAT(error_of([&] { load_pytorch(folder, net, names); }),
              AllOf(HasSubstr("extra in the file: h.0.mask"), HasSubstr(".skip = true")));
}

TEST_F(Published, SeparateProjectionsAreSavedUnderTheNamesThatTheyHad) {
  for (const std::string last : {"dense", "self.output"}) {
    Named weights;
    for (const std::string& module : std::vector<std::string>{"self.query", "self.key", "self.value", last}) {
      weights.set(module + ".weight", Sampler(weights.size()).normal({4, 4}));
      weights.set(module + ".bias", Sampler(weights.size()).normal({4}));
    }
    write_safetensors(folder / "in.safetensors", weights);
    Model other;
    other.add<MultiHeadAttention>("attention", {.heads = 2, .key_size = 2});
    names = {{"self", "attention"}};
    if (last == "dense") names.push_back({"dense", "attention/output"});
    load_pytorch(folder / "in.safetensors", other, names);
    save_pytorch(folder / "out.safetensors", other, names);
    const Named saved = read_safetensors(folder / "out.safetensors").tensors;
    ASSERT_EQ(saved.size(), weights.size());
    for (const auto& [name, value] : weights) EXPECT_TRUE(same_bits(saved.at(name), value)) << name;
  }
}

TEST_F(Published, ErrorsUseTheFilesNamesAndMakeNothing) {
  net.append<Dense>("block2", {.units = 2, .use_bias = false});
  Named other = stored;
  other.set("h.1.fc.weight", ones({2, 5}));
  other.set("h.1.fc.bias", ones({5}));
  write_safetensors(folder / "weights.safetensors", other);
  EXPECT_THAT(error_of([&] { load_pytorch(folder, net, names); }),
              AllOf(HasSubstr("missing from the file: h.2.fc.weight for param/net/block2/kernel"),
                    HasSubstr("h.1.fc.weight as param/net/block1/kernel is f32[2, 5] where the model has f32[any, 2]"),
                    HasSubstr("extra in the file: h.1.fc.bias")));
  EXPECT_TRUE(model.variables().empty());
  EXPECT_THAT(error_of([&] { load_pytorch(folder, net, {{"h.*", "block"}}); }), HasSubstr("as many stars"));
}

TEST_F(Published, ATiedHeadTakesTheEmbeddingAndANewOneItsInitializer) {
  net.append<Dense>("head", {.units = 3, .use_bias = false, .kernel_initializer = initializers::ones()});
  const fs::path path = folder / "model.safetensors";
  write_safetensors(path, stored);
  names.push_back({.to = "head", .skip = true});
  load_pytorch(path, net, names);
  EXPECT_THAT(output(), ElementsAre(27, 27, 27));

  names.back() = {"wte", "head"};
  load_pytorch(path, net, names);
  EXPECT_THAT(output(), ElementsAre(48, 102, 156));
  net.variable("head/kernel").assign(zeros({2, 3}));
  EXPECT_THAT(error_of([&] { save_pytorch(path, net, names); }),
              HasSubstr("two different weights the name wte.weight"));
  names.pop_back();
  write_safetensors(path, stored, {{"head.weight", "wte.weight"}});
  load_pytorch(path, net, names);
  EXPECT_THAT(output(), ElementsAre(48, 102, 156));
}

TEST_F(Published, TwoNamesOfOneWeightMustAgreeAndAreBothSaved) {
  const fs::path path = folder / "model.safetensors";
  names.push_back({"lm_head", "tokens"});
  write_safetensors(path, stored);
  load_pytorch(path, net, names);
  save_pytorch(path, net, names);
  Named saved = read_safetensors(path).tensors;
  expect_same_bits(saved, {{"wte.weight", stored.at("wte.weight")},
                           {"lm_head.weight", stored.at("wte.weight")},
                           {"h.0.fc.weight", stored.at("h.0.fc.weight")},
                           {"h.1.fc.weight", stored.at("h.1.fc.weight")}});
  saved.set("lm_head.weight", zeros({3, 2}));
  write_safetensors(path, saved);
  EXPECT_THAT(error_of([&] { load_pytorch(path, net, names); }), HasSubstr("so the two are not tied"));
}

TEST_F(Published, WeightsAloneAreSavedAndLoadedIntoAModelThatHasNotRun) {
  Model trained({.seed = 9});
  auto& norm = trained.add<BatchNorm>("norm");
  Adam adam(trained);
  Step([&](const Tensor& x) { adam.minimize(sin(norm(x, Phase::train))); })(Sampler(1).normal({4, 3}));
  save_weights(folder / "weights", trained);
  Model fresh;
  fresh.add<BatchNorm>("norm");
  load_weights(folder / "weights", fresh);
  expect_same_bits(fresh.state(), read_safetensors(folder / "weights").tensors);
  EXPECT_EQ(fresh.state().size(), 4);
  EXPECT_TRUE(same_bits(fresh.variable("norm/moving_mean"), norm.moving_mean()));
}

TEST_F(Published, TokenIdsAreReadInAnyIntegerTypeAndOrder) {
  using namespace std::string_literals;
  const Tensor ids = read_array(write("ids.npy", npy(">u2", "3,", "\xC4\x50\0\1\1\0"s)));
  EXPECT_TRUE(same_bits(ids, from_values({50'256, 1, 256}, {3}, DType::i64)));
  EXPECT_TRUE(same_bits(read_array(fixture("grey/fortran.npy")), read_array(fixture("grey/u1.npy"))));
  EXPECT_THAT(error_of([] { read_array(fixture("grey/zip64.npz")); }), HasSubstr("zip64.npz: holds several arrays"));
}

}  // namespace
}  // namespace lockstep
