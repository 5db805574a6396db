#include "lockstep/detail/ranks.hpp"
#include "support.hpp"

namespace lockstep::distributed {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Ranks = BothModes;
LOCKSTEP_IN_BOTH_MODES(Ranks);

bool is_last() { return rank() == rank_count() - 1; }
std::string last_rank() { return "rank " + std::to_string(rank_count() - 1); }

TEST_P(Ranks, SumsAddInRankOrderWhateverTheirSize) {
  for (const DType dtype : {DType::f32, DType::f64, DType::i64}) {
    const auto values_of = [&](int owner) {
      Tensors values;
      for (const std::int64_t count : {1, 0, 777, 20'001, 60'000, 3, 400'003}) {
        values.push_back(cast(normal({count}, count + owner, DType::f64) * (1000 / 3.0), dtype));
      }
      return values;
    };
    Tensors expected = values_of(0);
    for (int other = 1; other < rank_count(); ++other) {
      const Tensors more = values_of(other);
      for (std::size_t index = 0; index < more.size(); ++index) expected[index] += more[index];
    }
    // In a graph the products are summed in place.
    Step in_one_bucket(
        [](Tensors values) {
          for (Tensor& value : values) value = -value;
          values = detail::sum_over_ranks(values);
          for (Tensor& value : values) value = -value;
          return values;
        },
        {.mode = GetParam()});
    const Tensors own = values_of(rank());
    const Tensors together = in_one_bucket(own);
    for (std::size_t index = 0; index < own.size(); ++index) {
      EXPECT_TRUE(same_bits(together[index], expected[index])) << to_string(own[index].type());
      EXPECT_TRUE(same_bits(sum_over_ranks(own[index]), expected[index])) << to_string(own[index].type());
    }
  }
}

TEST_P(Ranks, SumsOfConstantsAreNeitherFoldedNorMerged) {
  Step step(
      [] {
        Tensor of_ranks = sum_over_ranks(scalar(rank()));
        return Tensors{of_ranks, sum_over_ranks(scalar(0))};
      },
      {.mode = GetParam()});
  const Tensors sums = step();
  EXPECT_EQ(sums[0].item(), rank_count() * (rank_count() - 1) / 2);
  EXPECT_EQ(sums[1].item(), 0);
}

TEST_P(Ranks, MeansWeighUnevenAndEmptyShardsWithoutAStaleTrace) {
  Step average([](const Tensor& x) { return mean_over_ranks(mean(x)); }, {.mode = GetParam()});
  for (const std::int64_t size : {6, 5, 4, 1, 2, 7, 6}) {
    EXPECT_NEAR(average(shard(arange(size, DType::f64))).item(), static_cast<double>(size - 1) / 2, 1e-14) << size;
  }
}

TEST(Shards, CoverTheBatchInOrderAndRefuseTensorsOfOtherLengths) {
  const Named part = shard(Named{{"rate", scalar(7)}, {"x", arange(rank_count() + 1)}});
  EXPECT_EQ(part.at("rate").item(), 7);
  EXPECT_EQ(part.at("x").to_vector(), rank() == 0 ? std::vector({0.0, 1.0}) : std::vector({rank() + 1.0}));
  EXPECT_THAT(error_of([] { shard(Named{{"x", zeros({4})}, {"y", zeros({5, 2})}}); }), HasSubstr("\"y\" is [5, 2]"));
  EXPECT_THAT(error_of([] { shard(0); }), HasSubstr("at least one example"));
  EXPECT_THAT(error_of([] { Step([] { shard(4); })(); }), HasSubstr("outside the step"));
}

TEST_P(Ranks, DrawTheirOwnRowsOfWhatOneProcessDraws) {
  const auto draw = [](const Shape& shape) {
    Model model({.seed = 5});
    auto& noise = model.add<Random>("noise");
    return Step([&] { return noise.normal(shape); }, {.mode = GetParam()})();
  };
  const Tensor whole = [&] {
    const Alone alone;
    return draw({7, 101});
  }();
  const Tensor expected = shard(whole);
  EXPECT_TRUE(same_bits(draw(expected.shape()), expected));

  const Tensor unbatched = draw({5});
  EXPECT_GT(largest_difference(sum_over_ranks(unbatched) / rank_count(), unbatched), 0.01);
}

TEST_P(Ranks, SynchronisedStatisticsAreTheWholeBatchsEvenFarFromZero) {
  Model model;
  auto& norm = model.add<BatchNorm>("norm", {.momentum = 0, .epsilon = 0});
  Step step([&](const Tensor& x) { return norm(x, Phase::train); }, {.mode = GetParam()});
  const Tensor output = step(shard(from_values({-3, -1, 0, 1, 3}, {5, 1}) + 1e6));
  EXPECT_THAT(norm.moving_mean().value().to_vector(), ElementsAre(1e6));
  EXPECT_THAT(norm.moving_variance().value().to_vector(), ElementsAre(5));
  EXPECT_LT(largest_difference(output, shard(from_values({-1.5, -0.5, 0, 0.5, 1.5}, {5, 1}))), 1e-6);
}

TEST_P(Ranks, PerReplicaStatisticsAreTheShardsAndAnEmptyOneLeavesThem) {
  Model model;
  auto& norm = model.add<BatchNorm>("norm", {.momentum = 0, .statistics = BatchStatistics::per_replica});
  Step step([&](const Tensor& x) { return norm(x, Phase::train); }, {.mode = GetParam()});
  step(shard(reshape(arange(2 * rank_count(), DType::f32), {-1, 1})));
  EXPECT_EQ(norm.moving_mean().item(), 2 * rank() + 0.5);
  step(shard(full({1, 1}, 9)));
  EXPECT_EQ(norm.moving_mean().item(), rank() == 0 ? 9 : 2 * rank() + 0.5);
}

TEST(Graphs, RunARepeatedSynchronisedNormOnceAndUpdateItTwice) {
  Model model;
  auto& norm = model.add<BatchNorm>("norm", {.momentum = 0.9});
  Step step(
      [&](const Tensor& x) {
        for (int turn = 0; turn < 2; ++turn) norm(x, Phase::train);
      },
      {.mode = Mode::graph});
  const detail::Ranks& ranks = detail::current_replica()->ranks;
  const std::int64_t before = ranks.traffic().collectives;
  step(shard(full({4, 1}, 10)));
  EXPECT_EQ(ranks.traffic().collectives - before, 1);
  EXPECT_FLOAT_EQ(norm.moving_mean().item(), 1.9F);
}

TEST(Graphs, KeepTwoNormsThatAreEqualOnlyForOneSizeOfShard) {
  Step step(
      [](const Tensor& x) {
        Tensor by_size = batch_norm(x * x.dim(0), ones({1}), zeros({1}), 1e-3).mean;
        return Tensors{by_size, batch_norm(x * 1, ones({1}), zeros({1}), 1e-3).mean};
      },
      {.mode = Mode::graph});
  const Tensors means = step(shard(ones({rank_count() + 1, 1})));
  EXPECT_FLOAT_EQ(means[0].item(), (rank_count() + 3.0) / (rank_count() + 1));
  EXPECT_FLOAT_EQ(means[1].item(), 1);
}

using Function = Tensor (*)(const Tensor& x, const Tensor& gamma);

/// This rank's terms of a scalar of the whole batch, then of one scalar of its gradients after another. Each rank has
/// weights of its own. With each comes its slope along a direction.
Tensors objectives_and_slopes(Function function, const Tensor& x, const Tensor& gamma, const Tensors& direction) {
  Sampler sampler(rank());
  const auto weighted = [&](const Tensor& values) {
    return sum(values * cast(sampler.normal(values.shape()), x.dtype()));
  };
  Tensor objective = weighted(sin(function(x, gamma)));
  Tensors results;
  for (int order = 1; order <= 3; ++order) {
    const Tensors gradients = grad(objective, Tensors{x, gamma});
    results.push_back(sum_over_ranks(objective));
    results.push_back(sum_over_ranks(sum(gradients[0] * direction[0]) + sum(gradients[1] * direction[1])));
    objective = weighted(gradients[0]);
    // Without gamma's gradient the second order takes the fused kernel, and the third its decomposition.
    if (x.dim(1) == 3) objective += weighted(gradients[1]);
  }
  return results;
}

void expect_right_gradients(Function function, const Shape& shape, Mode mode) {
  Step step([&](const Tensors& in) { return objectives_and_slopes(function, in[0], in[1], {in[2], in[3]}); },
            {.mode = mode});
  const auto at = [&](double distance, DType dtype) {
    const Tensor along_x = shard(normal(shape, 1, dtype));
    const Tensor along_gamma = normal({shape[2]}, 2, dtype);
    return step({shard(normal(shape, 3, dtype)) + distance * along_x,
                 normal({shape[2]}, 4, dtype) + distance * along_gamma, along_x, along_gamma});
  };
  constexpr double distance = 1e-6;
  const Tensors exact = at(0, DType::f64);
  const Tensors ahead = at(distance, DType::f64);
  const Tensors behind = at(-distance, DType::f64);
  const Tensors narrow = at(0, DType::f32);
  for (std::size_t order = 0; order < 3; ++order) {
    SCOPED_TRACE(to_string(shape) + ", order " + std::to_string(order + 1));
    const double slope = exact[2 * order + 1].item();
    const double change = ahead[2 * order].item() - behind[2 * order].item();
    EXPECT_NEAR(slope, change / (2 * distance), 1e-6 * (1 + std::abs(slope)));
    EXPECT_NEAR(slope, narrow[2 * order + 1].item(), 1e-3 * (1 + std::abs(slope)));
  }
}

TEST_P(Ranks, GradientsToTheThirdOrderMatchFiniteDifferences) {
  const Function summed = [](const Tensor& x, const Tensor& gamma) {
    return x * sum_over_ranks(sum(sin(x), {0}) * gamma);
  };
  const Function normalized = [](const Tensor& x, const Tensor& gamma) {
    return leaky_relu(batch_norm(x, gamma, gamma * 0.5, 1e-2).output, 0.2);
  };
  for (const Shape& shape : {Shape{5, 3, 2}, Shape{5, 4, 2}, Shape{1, 3, 2}, Shape{2, 4, 19}}) {
    expect_right_gradients(summed, shape, GetParam());
    expect_right_gradients(normalized, shape, GetParam());
  }
}

TEST_P(Ranks, WithOtherShapesAllGetAnErrorAndCanGoOn) {
  Step step([](const Tensor& x) { return sum_over_ranks(x); }, {.mode = GetParam()});
  EXPECT_THAT(error_of([&] { step(zeros(is_last() ? Shape{3, 2} : Shape{2, 3})); }),
              AllOf(HasSubstr(last_rank() + " is at sum_over_ranks with f32[3, 2]"), HasSubstr("f32[2, 3]"),
                    HasSubstr("collectives_test.cpp")));
  EXPECT_EQ(step(ones({})).item(), rank_count());
}

TEST_P(Ranks, ThatSkipDifferentStepsAddNothingUntilTheyMeetAgain) {
  Model model;
  const Variable weight = model.parameter("weight", {}, initializers::zeros());
  SGD sgd(model, {.learning_rate = 1});
  Step train([&](const Tensor& x) { sgd.minimize(weight * reshape(x, {})); }, {.mode = GetParam()});
  std::vector<int> taken;
  for (int step = 1; step <= 6; ++step) {
    const bool bad = step == (is_last() ? 4 : 2);
    const std::string error = error_of([&] { train(full({bad ? 2 : 1}, step)); });
    if (error == "no error") taken.push_back(step);
    if (error != "no error" && !bad) {
      EXPECT_THAT(error, HasSubstr("the ranks are at different steps"));
    }
  }
  EXPECT_THAT(taken, ElementsAre(1, 5, 6));
  EXPECT_FLOAT_EQ(weight.item(), -12);
}

TEST_P(Ranks, ThatMissABatchAreStoppedUntilTheyTakeOneState) {
  Model model;
  const auto fetch = [](std::span<const std::int64_t>) -> Named { throw Error("the file is damaged"); };
  Loader loader(1, fetch, {.batch_size = 1, .prefetch = 0});
  const std::vector<std::function<void()>> mishaps{[&] { error_of([&] { loader.batch(0); }); }, [] { shard(4); }};
  for (const auto& mishap : mishaps) {
    if (is_last()) mishap();
    EXPECT_THAT(error_of([] { sum_over_ranks(scalar(1)); }), HasSubstr(last_rank() + " has sharded"));
    if (rank() == 0) model.set_state({{"opt/later/m", full({2, 1}, 3)}});
    broadcast_state(model);
    EXPECT_EQ(sum(sum_over_ranks(model.waiting_state().at("opt/later/m"))).item(), 6 * rank_count());
  }
}

TEST_P(Ranks, ThatSkipALayerAreNamedAndNoVariableChanges) {
  Model model;
  auto& first = model.add<BatchNorm>("first");
  auto& second = model.add<BatchNorm>("second");
  auto& third = model.add<BatchNorm>("third");
  Step step(
      [&](Tensor x) {
        x = first(x, Phase::train);
        return third(is_last() ? x : second(x, Phase::train), Phase::train);
      },
      {.mode = GetParam()});
  EXPECT_THAT(error_of([&] { step(ones({2, 3})); }),
              AllOf(HasSubstr(last_rank() + " is at batch_norm (third, "), HasSubstr("at batch_norm (second, ")));
  EXPECT_EQ(sum(first.moving_mean()).item(), 0);
}

TEST_P(Ranks, WithAnotherLayerOrSeedAreNamedAtTheFirstUpdate) {
  const auto error_with = [](std::int64_t units, std::uint64_t seed) {
    Model model({.seed = is_last() ? seed : 0});
    auto& dense = model.add<Dense>("dense", {.units = is_last() ? units : 2});
    SGD sgd(model, {.learning_rate = 1});
    Step step([&](const Tensor& x) { sgd.minimize(mean(dense(x))); }, {.mode = GetParam()});
    return error_of([&] { step(ones({2, 3})); });
  };
  EXPECT_THAT(error_with(5, 0), HasSubstr(last_rank() + " is at sum_over_ranks with dense/kernel f32[3, 5]"));
  EXPECT_THAT(error_with(2, 8), HasSubstr(last_rank() + " is at sum_over_ranks with seed 8"));
}

}  // namespace
}  // namespace lockstep::distributed
