#include "lockstep/layer.hpp"
#include "lockstep/model.hpp"
#include "lockstep/ops.hpp"
#include "lockstep/random.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using ::testing::HasSubstr;
using ::testing::SizeIs;

struct Scale : Layer<Scale> {
  Tensor forward(const Tensor& x) {
    return x *
           parameter("factor", {x.dim(-1)}, [](const Shape& shape, Sampler& sampler) { return sampler.normal(shape); });
  }
};

struct Pair : Layer<Pair> {
  Scale& first = add<Scale>("first");
  Scale& second = add<Scale>("second");

  Tensor forward(const Tensor& x) { return second(first(x)); }
};

Tensor first_value(const ModelOptions& options, const char* name) {
  Model model(options);
  return model.add<Scale>(name)(ones({5}, options.dtype));
}

TEST(Module, FirstValuesDependOnTheSeedAndThePathAlone) {
  Model crowded({.seed = 1});
  crowded.add<Scale>("earlier")(ones({3}));
  const Tensor value = crowded.add<Scale>("a")(ones({5}));
  EXPECT_TRUE(same_bits(value, first_value({.seed = 1}, "a")));
  EXPECT_FALSE(same_bits(value, first_value({.seed = 2}, "a")));
  EXPECT_FALSE(same_bits(value, first_value({.seed = 1}, "b")));
  EXPECT_TRUE(same_bits(cast(value, DType::f64), first_value({.seed = 1, .dtype = DType::f64}, "a")));
}

TEST(Module, NamesFollowTheTreeAndAreUnique) {
  Model model;
  auto& pair = model.add<Pair>("pair");
  pair(ones({2}));
  EXPECT_EQ(pair.variable("second/factor").name(), "param/pair/second/factor");
  EXPECT_THAT(error_of([&] { model.add<Scale>("pair"); }), HasSubstr("\"pair\" was already given at tests/common"));
  EXPECT_THAT(error_of([&] { model.add<Scale>("a/b"); }), HasSubstr("must not be empty or hold"));
  EXPECT_THAT(error_of([&] { const Scale loose; }), HasSubstr("made by its parent"));
  EXPECT_THAT(error_of([&] { pair(ones({3})); }),
              HasSubstr("was made as f32[2], but this call needs f32[3] (pair/first"));
}

TEST(Module, FreezingCoversAllBelowAndCanBeUndoneInPart) {
  Model model;
  auto& pair = model.add<Pair>("pair");
  pair(ones({2}));
  pair.freeze();
  EXPECT_THAT(model.trainable_parameters(), SizeIs(0));
  pair.second.thaw();
  EXPECT_EQ(model.trainable_parameters(), Variables{pair.variable("second/factor")});
}

TEST(Module, AValueForAVariableNotYetMadeWaitsForIt) {
  Model model;
  auto& scale = model.add<Scale>("scale");
  model.set_state({{"param/scale/factor", from_values({2, 3}, {2}, DType::f64)}});
  EXPECT_THAT(model.waiting_state(), SizeIs(1));
  EXPECT_EQ(sum(scale(ones({2}))).item(), 5);
  EXPECT_THAT(model.waiting_state(), SizeIs(0));
}

TEST(Module, AStateThatDoesNotFitChangesNothing) {
  Model model;
  auto& pair = model.add<Pair>("pair");
  const Tensor before = pair(ones({2}));
  const Named state{{"param/pair/first/factor", zeros({2})}, {"param/pair/second/factor", zeros({3})}};
  EXPECT_THAT(error_of([&] { model.set_state(state); }), HasSubstr("param/pair/second/factor is f32[2]"));
  EXPECT_TRUE(same_bits(pair(ones({2})), before));
}

TEST(Random, DrawsHaveTheirMomentsAndNeverRepeat) {
  Model model;
  auto& source = model.add<Random>("source");
  const Tensor normal = source.normal({100000});
  const Tensor uniform = source.uniform({100000});
  EXPECT_NEAR(mean(normal).item(), 0, 0.01);
  EXPECT_NEAR(variance(normal).item(), 1, 0.02);
  EXPECT_NEAR(mean(uniform).item(), 0.5, 0.005);
  EXPECT_NEAR(variance(uniform).item(), 1.0 / 12, 0.002);
  EXPECT_FALSE(same_bits(source.normal({100000}), normal));
}

TEST(Names, ThatCannotBeSavedOrToldApartAreRefusedWhenGiven) {
  Model model;
  const auto make = [](Module& owner, const std::string& name) {
    return error_of([&] { owner.parameter(name, {}, [](const Shape& shape, Sampler&) { return zeros(shape); }); });
  };
  auto& head = model.add<Module>("head");
  EXPECT_EQ(make(model, "head/bias"), "no error");
  EXPECT_THAT(make(head, "bias"), HasSubstr("param/head/bias is taken by a variable of the model"));
  EXPECT_EQ(make(head, "kernel"), "no error");
  EXPECT_THAT(make(model, "head/kernel"), HasSubstr("is taken by a variable of head"));
  EXPECT_EQ(make(head, "größe"), "no error");
  for (const std::string& name : {std::string("caf\xE9"), std::string("a\0b", 3), std::string("a\nb")}) {
    EXPECT_THAT(make(head, name), HasSubstr("must be UTF-8"));
    EXPECT_THAT(error_of([&] { model.add<Module>(name); }), HasSubstr("must be UTF-8"));
    EXPECT_THAT(error_of([&] { model.set_state({{name, scalar(0)}}); }), HasSubstr("no variable can be named"));
  }
  EXPECT_EQ(model.state().size(), 3);
}

}  // namespace
}  // namespace lockstep
