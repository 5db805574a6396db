#include <fstream>

#include "lockstep/detail/ranks.hpp"
#include "lockstep/parity/check.hpp"
#include "support.hpp"
#include "support/same_bits.hpp"
#include "support/scratch.hpp"

namespace lockstep::distributed {
namespace {

using ::testing::Contains;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using Replicas = BothModes;
LOCKSTEP_IN_BOTH_MODES(Replicas);

/// Some shards are uneven, some empty, and rank 0 meets one size of shard with several shares.
void train_on_changing_batches(Training& training) {
  std::int64_t number = 0;
  for (const std::int64_t batch_size : {6, 5, 4, 1, 2, 7}) training.train(number++, batch_size);
}

TEST_P(Replicas, TrainAsOneProcessDoesOnTheWholeBatch) {
  Training single(GetParam(), DType::f64);
  {
    const Alone alone;
    train_on_changing_batches(single);
  }
  Training shared(GetParam(), DType::f64);
  train_on_changing_batches(shared);
  const Named expected = single.model.state();
  for (const auto& [name, value] : shared.model.state()) {
    EXPECT_LT(largest_difference(value, expected.at(name)), 1e-11) << name;
  }
}

TEST(Modes, GiveAllRanksTheSameBits) {
  Training eager(Mode::eager, DType::f32);
  Training graph(Mode::graph, DType::f32);
  train_on_changing_batches(eager);
  train_on_changing_batches(graph);
  expect_same_bits(eager.model.state(), graph.model.state());
  EXPECT_THAT(find_dissent(detail::current_replica()->ranks, graph.model.state()), IsEmpty());
}

TEST_P(Replicas, AddLossesPerExampleAndWeighScalarOnesInSeveralBuckets) {
  Model model;
  const Variable large = model.parameter("large", {4'200'000}, initializers::ones());
  const Variable small = model.parameter("small", {}, initializers::ones());
  const SGD sgd(model, {.learning_rate = 1});
  Step step(
      [&](const Tensor& x, bool scalar_loss) {
        const Tensor terms = x * (sum(large) + 2 * small);
        const Gradients gradients = sgd.gradients(scalar_loss ? mean(terms) : terms);
        return stack({min(gradients[0].value), max(gradients[0].value), gradients[1].value}, 0);
      },
      {.mode = GetParam()});
  const Tensor x = shard(arange(5, DType::f32));
  EXPECT_LT(largest_difference(step(x, false), from_values({10, 10, 20}, {3})), 1e-6);
  EXPECT_LT(largest_difference(step(x, true), from_values({2, 2, 4}, {3})), 1e-6);
}

TEST_P(Replicas, DoNotReuseATraceThatWasMadeAlone) {
  Step step([](const Tensor& x) { return batch_norm(x, ones({1}), zeros({1}), 1e-3).mean; }, {.mode = GetParam()});
  const Tensor own = shard(reshape(arange(rank_count(), DType::f32), {-1, 1}));
  {
    const Alone alone;
    EXPECT_EQ(step(own).item(), own.item());
  }
  EXPECT_EQ(step(own).item(), (rank_count() - 1) / 2.0);
}

/// Each rank has a path of its own, so a rank other than 0 that touches its file is found out.
class Checkpoints : public ::testing::Test, protected Scratch {
 protected:
  fs::path path = folder / "checkpoint.safetensors";
};

TEST_F(Checkpoints, AreWrittenOnceAndResumeEachRanksOwnStatistics) {
  Training first(Mode::graph, DType::f32, BatchStatistics::per_replica);
  first.train(0, 7);
  distributed::save_checkpoint(path, first.model, 1);
  EXPECT_EQ(std::filesystem::exists(path), rank() == 0);

  Training second(Mode::graph, DType::f32, BatchStatistics::per_replica);
  second.step.build(shard(zeros({7, 3, 4})));
  EXPECT_EQ(resume(path, second.model), 1);
  first.train(1, 7);
  second.train(1, 7);
  expect_same_bits(first.model.state(), second.model.state());
}

TEST_F(Checkpoints, ThatAreMissingStartAtZeroAndThatAreDamagedFailOnAllRanks) {
  Model model;
  EXPECT_EQ(resume(path, model), 0);
  std::ofstream(path) << "not a checkpoint";
  EXPECT_THAT(error_of([&] { resume(path, model); }), HasSubstr(".safetensors"));
  EXPECT_THAT(error_of([&] { distributed::save_checkpoint(path / "below", model, 1); }), HasSubstr("below"));
}

TEST_F(Checkpoints, NameWeightsThatHavePartedUntilTheyAreBroadcast) {
  Model model;
  const Variable weight = model.parameter("weight", {2}, initializers::ones());
  weight.assign(full({2}, rank() == 1 ? 5 : 4));
  EXPECT_THAT(error_of([&] { distributed::save_checkpoint(path, model, 1); }), HasSubstr("param/weight on rank 1"));
  EXPECT_EQ(std::filesystem::exists(path), rank() == 0);
  broadcast_state(model);
  EXPECT_EQ(sum(weight).item(), 8);
  distributed::save_checkpoint(path, model, 1);
}

enum class Slip { none, summed_loss, own_statistic, per_replica, stale_constant, stale_on_last_rank, writing_rule };

struct Slipping : parity::Program {
  Slipping(const parity::Setup& given, Slip chosen) : Program(given), slip(chosen) {}

  Tensor update(const Tensor& x) {
    const Tensor errors = square(norm(dense(x), Phase::train) - factor) * x;
    // Rank 0 writes what one process does, so only a comparison of the replicas can tell.
    if (slip == Slip::own_statistic) centre.assign(scalar(rank()));
    if (slip == Slip::stale_on_last_rank) calls.assign(scalar(rank() == rank_count() - 1 ? turns : 0));
    Tensor loss = slip == Slip::summed_loss ? sum(errors) : mean(errors);
    const auto counting = [this](const Tensor& gradient, const Tensors&, const Tensor&) {
      calls.assign(calls + 1);
      return Tensors{gradient};
    };
    if (slip == Slip::writing_rule) loss = custom_gradient(loss, {loss}, counting);
    sgd.minimize(loss);
    return loss;
  }

  void train(const Named& batch) override {
    ++turns;
    if (slip == Slip::stale_constant) factor += 1;
    step(batch.at("x"));
  }

  Slip slip;
  double factor = 1;
  double turns = 0;
  Dense& dense = model.add<Dense>("dense", {.units = 3});
  BatchNorm& norm = model.add<BatchNorm>(
      "norm", {.statistics = slip == Slip::per_replica ? BatchStatistics::per_replica : BatchStatistics::synchronised});
  Variable centre = model.statistic("centre", {}, initializers::zeros());
  Variable calls = model.variable(Role::control, "calls", {model.dtype(), {}}, initializers::zeros());
  SGD sgd{model, {.learning_rate = 0.1}};
  Step<Tensor(const Tensor&)> step{[this](const Tensor& x) { return update(x); }};
};

parity::Report check_with(Slip slip, bool against_single) {
  const auto batches = [](std::int64_t step) { return Named{{"x", normal({11, 3}, step)}}; };
  return parity::check(parity::program<Slipping>(slip), batches, {.steps = 3, .against_single = against_single});
}

TEST(Checker, PassesARightProgramAndTellsAllRanks) {
  EXPECT_EQ(check_with(Slip::none, true).verdict, parity::Verdict::rounding);
  EXPECT_EQ(check_with(Slip::none, false).verdict, parity::Verdict::identical);
  EXPECT_EQ(check_with(Slip::per_replica, false).verdict, parity::Verdict::identical);
  EXPECT_EQ(check_with(Slip::summed_loss, true).verdict, parity::Verdict::diverged);
}

TEST(Checker, StatesTheRuleThatItUsedWhenAStepCannotBeReplayed) {
  const parity::Report measured = check_with(Slip::none, true);
  const parity::Report bounded = check_with(Slip::writing_rule, true);
  EXPECT_EQ(bounded.verdict, parity::Verdict::rounding);
  if (rank() != 0) return;
  EXPECT_THAT(measured.rule, HasSubstr("noise, measured"));
  EXPECT_THAT(bounded.rule, HasSubstr("fixed bounds"));
}

TEST(Checker, NamesARankWhoseStateIsItsOwn) {
  for (const bool against_single : {true, false}) {
    const parity::Report report = check_with(Slip::own_statistic, against_single);
    EXPECT_EQ(report.verdict, parity::Verdict::diverged);
    if (rank() != 0) continue;
    EXPECT_EQ(report.first.value().name, "state/centre");
    EXPECT_THAT(report.first.value().tensors,
                Contains(Field(&parity::Difference::remark, "rank 1 differs from rank 0")));
  }
}

TEST(Checker, NamesAndProvesANormThatIsPerReplica) {
  const parity::Report report = check_with(Slip::per_replica, true);
  if (rank() != 0) return;
  ASSERT_EQ(report.causes.size(), 1);
  EXPECT_EQ(report.causes[0].site, "norm");
  EXPECT_THAT(report.causes[0].source, HasSubstr("training_test.cpp"));
  EXPECT_TRUE(report.causes[0].confirmed && report.explained);
}

TEST(Checker, FindsAStaleTraceOnAnyRank) {
  EXPECT_EQ(check_with(Slip::stale_on_last_rank, false).verdict, parity::Verdict::diverged);
  const parity::Report report = check_with(Slip::stale_constant, false);
  if (rank() != 0) return;
  EXPECT_THAT(report.causes, Contains(Field(&parity::Cause::kind, parity::CauseKind::stale_trace)));
}

}  // namespace
}  // namespace lockstep::distributed
