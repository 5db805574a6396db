#include "lockstep/detail/buffer.hpp"
#include "lockstep/lockstep.hpp"
#include "support/both_modes.hpp"

namespace lockstep {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;

/// Under a constant gradient, each of Adam's updates moves a weight by the learning rate.
class DeferredUpdate : public BothModes {
 protected:
  static constexpr std::int64_t count = 1 << 16;

  void descend() { adam.minimize(sum(weight.value())); }
  void run(const std::function<void()>& body) const { Step(body, {.mode = GetParam()})(); }
  static auto all_are(double value) { return Each(DoubleNear(value, 1e-5)); }

  Model model;
  Variable weight = model.parameter("weight", {count}, initializers::ones());
  Adam adam{model, {.learning_rate = 0.25}};
};
LOCKSTEP_IN_BOTH_MODES(DeferredUpdate);

TEST_P(DeferredUpdate, KeepsNoSecondCopyOfTheState) {
  Step step([&] { descend(); }, {.mode = GetParam()});
  step();
  detail::reset_peak_memory();
  const std::size_t before = detail::memory_use().live_bytes;
  step();
  EXPECT_LT(detail::memory_use().peak_bytes - before, 2 * weight.type().bytes());
  EXPECT_THAT(weight.value().to_vector(), all_are(0.5));
}

TEST_P(DeferredUpdate, LeavesEarlierReadsAsTheyWere) {
  const Tensor outside = weight.value();
  Step step(
      [&] {
        Tensor before = weight.value();
        descend();
        return before;
      },
      {.mode = GetParam()});
  step();
  EXPECT_THAT(step().to_vector(), all_are(0.75));
  EXPECT_THAT(outside.to_vector(), all_are(1));
}

TEST_P(DeferredUpdate, ComesBeforeLaterReadsAndUpdates) {
  Step step(
      [&] {
        descend();
        Tensor between = weight.value();
        descend();
        descend();
        return between;
      },
      {.mode = GetParam()});
  EXPECT_THAT(step().to_vector(), all_are(0.75));
  EXPECT_THAT(weight.value().to_vector(), all_are(0.25));
}

TEST_P(DeferredUpdate, ComesBeforeALaterWrite) {
  run([&] {
    descend();
    weight.assign(zeros({count}));
  });
  EXPECT_THAT(weight.value().to_vector(), all_are(0));
}

TEST_P(DeferredUpdate, IsDroppedWithAStepThatThrows) {
  const auto failing = [&] {
    descend();
    descend();
    throw Error("late");
  };
  EXPECT_THROW(run(failing), Error);
  EXPECT_THAT(weight.value().to_vector(), all_are(1));
  for (const Variable& slot : model.variables()) {
    if (slot.role() != Role::optimizer) continue;
    EXPECT_THAT(slot.value().to_vector(), Each(0)) << slot.name();
  }
}

}  // namespace
}  // namespace lockstep
