#include "lockstep/lockstep.hpp"
#include "support/same_bits.hpp"
#include "support/scratch.hpp"

namespace lockstep {
namespace {

using ::testing::HasSubstr;

class Resuming : public BothModes, protected Scratch {
 protected:
  const fs::path path = folder / "checkpoint";
};
LOCKSTEP_IN_BOTH_MODES(Resuming);

/// The body trains from step 2 on. The heads take turns for three steps each, and an update takes two steps.
struct TwoTasks {
  TwoTasks(Mode mode, bool one_optimizer)
      : body_adam(one_optimizer ? nullptr : std::make_unique<Adam>(body, skipping)) {
    train.set_mode(mode);
  }

  void until(std::int64_t end, std::int64_t step) {
    for (; step < end; ++step) {
      step < 2 ? body.freeze() : body.thaw();
      train(Sampler(step).normal({3, 2}), step / 3 % 2 == 0, step % 2 == 1);
    }
  }

  AdamOptions skipping{.learning_rate = 0.1, .unreached = Unreached::skip};
  Model model;
  Dense& body = model.add<Dense>("body", {.units = 2});
  Dense& left = model.add<Dense>("left", {.units = 1});
  Dense& right = model.add<Dense>("right", {.units = 1});
  std::unique_ptr<Adam> body_adam;
  Adam adam{body_adam ? Modules{left, right} : Modules{model}, skipping};
  GradientAccumulator accumulator{model};
  Step<void(const Tensor&, bool, bool)> train{[this](const Tensor& x, bool first, bool update) {
    const Tensor hidden = body(x);
    const Tensors outputs{left(hidden), right(hidden)};
    const Tensor loss = mean(square(outputs[first ? 0 : 1]));
    accumulator.add(adam.gradients(loss));
    if (body_adam) body_adam->minimize(loss);
    if (update) adam.apply(accumulator.take());
  }};
};

TEST_P(Resuming, GivesTheSameBitsFromAnyStepWhateverWasFrozenOrIdleAtBuild) {
  for (const bool one_optimizer : {true, false}) {
    TwoTasks unbroken(GetParam(), one_optimizer);
    unbroken.until(10, 0);
    for (std::int64_t stop = 1; stop < 8; ++stop) {
      for (const bool frozen_at_build : {true, false}) {
        // A file without any of an optimizer's slots speaks of another optimizer.
        if (stop < 2 && !frozen_at_build) continue;
        SCOPED_TRACE(std::to_string(stop) + (frozen_at_build ? " frozen" : " thawed") + (one_optimizer ? " 1" : " 2"));
        TwoTasks first(GetParam(), one_optimizer);
        first.body.freeze();
        first.train.build(zeros({3, 2}), true, true);
        first.until(stop, 0);
        save_checkpoint(path, first.model, stop);

        TwoTasks second(GetParam(), one_optimizer);
        if (frozen_at_build) second.body.freeze();
        second.train.build(zeros({3, 2}), true, true);
        second.until(10, load_checkpoint(path, second.model));
        expect_same_bits(second.model.state(), unbroken.model.state());
      }
    }
  }
}

template <class Kind, class Options>
void train_once(Model& model, const Options& options) {
  const Variable weight = model.parameter("weight", {}, initializers::ones());
  Kind optimizer(model, options);
  Step([&] { optimizer.minimize(square(weight)); })();
}

TEST_P(Resuming, WithAnotherOptimizerIsRefused) {
  Model adam;
  Model plain;
  Model momentum;
  train_once<Adam>(adam, AdamOptions());
  train_once<SGD>(plain, SGDOptions());
  train_once<SGD>(momentum, SGDOptions{.momentum = 0.9});
  save_checkpoint(path, adam, 1);
  EXPECT_THAT(error_of([&] { load_checkpoint(path, plain); }), HasSubstr("extra in the file: opt/weight/m,"));
  EXPECT_THAT(error_of([&] { load_checkpoint(path, momentum); }), HasSubstr("missing from the file: opt/weight/mom"));
  save_checkpoint(path, plain, 1);
  EXPECT_THAT(error_of([&] { load_checkpoint(path, adam); }), HasSubstr("missing from the file: opt/weight/m,"));
}

TEST_P(Resuming, TakesAnAccumulatorsTotalWithoutItsFlag) {
  Model model;
  const Variable weight = model.parameter("w", {}, initializers::zeros());
  GradientAccumulator accumulator(model);
  Step take([&] { return accumulator.take().size(); }, {.mode = GetParam()});
  EXPECT_EQ(take(), 0);
  write_safetensors(
      path, {{"param/w", scalar(1)}, {"opt/w/accumulated", scalar(6)}, {"control/accumulator/weight", scalar(2)}},
      {{"lockstep.checkpoint", "1"}, {"lockstep.step", "1"}, {"lockstep.seed", "0"}});
  load_checkpoint(path, model);
  EXPECT_EQ(take(), 1);
  EXPECT_EQ(take(), 0);
}

TEST_P(Resuming, IsRefusedFromAveragesInTheWeightsPlaces) {
  Model model;
  const Variable weight = model.parameter("weight", {}, initializers::zeros());
  SGD sgd(model, {.learning_rate = 1});
  WeightAverage average(model, {.momentum = 0.5});
  Step train(
      [&] {
        sgd.minimize(weight * 1);
        average.update();
      },
      {.mode = GetParam()});
  train();
  train();
  const auto save = [&] { save_checkpoint(path, model, 2); };
  const auto load = [&] { load_checkpoint(path, model); };

  average.swap_weights();
  save();
  average.swap_weights();
  EXPECT_THAT(error_of(load), HasSubstr("averages in the weights' places"));
  save();
  EXPECT_EQ(error_of(load), "no error");
  EXPECT_THAT(error_of([&] { average.use(load); }), HasSubstr("inside WeightAverage::use"));
  EXPECT_THAT(error_of([&] { average.use([&] { train(); }); }), HasSubstr("`update` cannot be called inside `use`"));
  average.use([&] { average.use(save); });
  EXPECT_THAT(error_of(load), HasSubstr("load_weights"));
  EXPECT_EQ(weight.item(), -2);
  load_weights(path, model);
  EXPECT_EQ(weight.item(), -1.5);
}

}  // namespace
}  // namespace lockstep
