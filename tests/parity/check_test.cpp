#include "lockstep/detail/buffer.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "parity/programs.hpp"
#include "scenarios.hpp"
#include "support/both_modes.hpp"

namespace lockstep::parity {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

/// The losses of a program that no checker watches.
std::vector<double> bare_losses(const NetSettings& settings, DType dtype, std::int64_t steps) {
  const DefaultDType scope(dtype);
  Net bare({.dtype = dtype}, plain_body, settings);
  std::vector<double> losses;
  for (std::int64_t step = 1; step <= steps; ++step) {
    const Named batch = batch_of(step);
    losses.push_back(bare.step(cast(batch.at("x"), dtype), cast(batch.at("y"), dtype)).item());
  }
  return losses;
}

TEST(Check, OneProgramInTwoModesIsIdenticalInEveryGroup) {
  const Report report = check(net(), batch_of, {.steps = 6});
  EXPECT_EQ(report.verdict, Verdict::identical) << report;
  EXPECT_EQ(report.judged_steps, 6);
  std::vector<std::int64_t> counts;
  for (const char* group : {"loss", "grad", "state", "param", "opt"})
    counts.push_back(group_in(report, group).compared);
  EXPECT_THAT(counts, ElementsAre(1, 6, 2, 6, 18));
  EXPECT_EQ(report.losses.at(0).right, bare_losses({}, DType::f32, 6));
  EXPECT_THAT(report.health, testing::IsEmpty());
}

TEST(Check, TheCurvesAreThoseOfFreeRuns) {
  const Report rounding = check(net(), batch_of, {.steps = 6, .right = {Mode::graph, DType::f64}});
  EXPECT_EQ(rounding.verdict, Verdict::rounding) << rounding;
  EXPECT_EQ(rounding.losses.at(0).left, bare_losses({}, DType::f32, 6));
  EXPECT_EQ(rounding.losses.at(0).right, bare_losses({}, DType::f64, 6));

  const NetSettings other{.norm = {.epsilon = 0.5}};
  EXPECT_EQ(check_pair(net(), net(plain_body, other)).losses.at(0).right, bare_losses(other, DType::f32, 5));
}

constexpr Side bf16_side{.matmul_precision = MatmulPrecision::bf16};

TEST(Check, Bf16ProductsAreRoundingAndHideNoFault) {
  const Side graph{.mode = Mode::graph, .matmul_precision = MatmulPrecision::bf16};
  EXPECT_EQ(check(net(), batch_of, {.steps = 6, .left = bf16_side, .right = graph}).verdict, Verdict::identical);
  for (const Side right : {Side{}, Side{Mode::graph}, Side{.dtype = DType::f64}}) {
    const Report report = check(net(), batch_of, {.steps = 20, .left = bf16_side, .right = right});
    EXPECT_EQ(report.verdict, Verdict::rounding) << report;
  }
  // Far below the noise of bf16.
  const Report report = check(net(), net(plain_body, {.norm = {.epsilon = 1.1e-3}}), batch_of, {.left = bf16_side});
  EXPECT_EQ(sole_cause(report).subject, "epsilon");
}

TEST(Check, AProductThatBf16RuinsIsAPrecisionCauseUnlessItOptsOut) {
  std::string line;
  const auto program = [&](bool opts_out) {
    return net([&, opts_out](Net& own, const Tensor& x, const Tensor& y) {
      const Tensor far = own.predict(x) + 100;
      Tensor products;
      {
        const UseMatmulPrecision precision(opts_out ? MatmulPrecision::f32 : matmul_precision());
        line = "check_test.cpp:" + std::to_string(__LINE__ + 1);
        products = matmul(far, y + 100, {.transpose_right = true});
      }
      const Tensor distances = square(far) + swap_axes(square(y + 100), 0, 1) - 2 * products;
      Tensor loss = mean(log(abs(distances) + 1));
      own.adam.minimize(loss);
      return loss;
    });
  };
  const Cause cause = sole_cause(check(program(false), batch_of, {.steps = 3, .left = bf16_side}));
  EXPECT_EQ(cause.kind, CauseKind::precision);
  EXPECT_THAT(cause.source, testing::EndsWith(line));
  const Report healthy = check(program(true), batch_of, {.steps = 3, .left = bf16_side});
  EXPECT_EQ(healthy.verdict, Verdict::rounding) << healthy;
}

/// One dense layer on a batch that it can fit exactly.
struct Fitting : Program {
  Fitting(const parity::Setup& given, bool labels) : Program(given), classifies(labels) {}
  void train(const Named& batch) override { step(batch.at("x")); }
  bool classifies;
  Dense& line = model.add<Dense>("line", {.units = 2});
  SGD sgd{model, {.learning_rate = classifies ? 200 : 0.4}};
  Step<Tensor(const Tensor&)> step{[this](const Tensor& x) {
    Tensor loss = classifies ? sparse_cross_entropy(line(x), argmax(x, 1)) : squared_error(line(x), 0.7 * x);
    sgd.minimize(loss);
    return loss;
  }};
};

TEST(Check, AModelMayFitItsDataDownToTheNoise) {
  const auto batch = [](std::int64_t /*step*/) { return Named{{"x", from_values({1.1, 0.2, -0.9, 0.3}, {2, 2})}}; };
  const Report fitted = check(program<Fitting>(false), batch, {.steps = 150, .left = bf16_side});
  EXPECT_EQ(fitted.verdict, Verdict::rounding) << fitted;
  const Report sure = check(program<Fitting>(true), batch, {.steps = 30, .right = {.dtype = DType::f64}});
  EXPECT_EQ(sure.verdict, Verdict::rounding) << sure;
}

TEST(Check, ABranchThatBf16TipsIsRoundingIfItChangesLittle) {
  const auto program = [](double factor) {
    return net([=](Net& own, const Tensor& x, const Tensor& y) {
      const Tensor error = mean(square(own.predict(x) - y));
      const Tensor is_exact = matmul(full({1, 1}, 257), ones({1, 1})) > 256.5;
      Tensor loss = cond(is_exact, [&] { return error * factor; }, [&] { return error * 1; });
      own.adam.minimize(loss);
      return loss;
    });
  };
  EXPECT_EQ(check(program(1.02), batch_of, {.steps = 2, .left = bf16_side, .right = {}}).verdict, Verdict::rounding);
  EXPECT_EQ(check(program(1.5), batch_of, {.steps = 2, .left = bf16_side, .right = {}}).verdict, Verdict::diverged);
}

TEST(Check, ARuinedProductThatOnlyAMetricUsesIsFoundToo) {
  const auto variance = [](Net& own, const Tensor& x, const Tensor& y) {
    own.adam.minimize(mean(square(own.predict(x) - y)));
    const Tensor far = y + 300;
    return mean(matmul(far, far, {.transpose_left = true})) / far.dim(0) - square(mean(far));
  };
  EXPECT_EQ(sole_cause(check(net(variance), batch_of, {.steps = 3, .left = bf16_side})).kind, CauseKind::precision);
}

TEST(Check, OtherFirstWeightsAreACauseAndTheSearchGoesOn) {
  const NetSettings other{.norm = {.gamma_initializer = initializers::zeros()}};
  const Report report = check_pair(net(), net(plain_body, other));
  const Cause cause = sole_cause(report);
  EXPECT_EQ(cause.kind, CauseKind::initial_state);
  EXPECT_EQ(cause.source, to_string(Net::norm_line));
  EXPECT_EQ(report.first->name, "param/norm/gamma");
  EXPECT_EQ(report.losses.at(0).right, bare_losses(other, DType::f32, 5));

  const Report two = check_pair(net(), net(plain_body, {.norm = other.norm, .adam = {.learning_rate = 0.5}}));
  EXPECT_THAT(two.causes,
              ElementsAre(Field(&Cause::kind, CauseKind::initial_state), Field(&Cause::subject, "learning_rate")));
}

TEST(Check, OneProgramThatStartsAnewEachTimeIsToldThatItsWeightsWereShared) {
  const auto counting = [made = std::make_shared<int>(0)](const Shape& shape, Sampler&) {
    return full(shape, ++*made);
  };
  const Report report = check(net(plain_body, {.norm = {.gamma_initializer = counting}}), batch_of, {.steps = 2});
  EXPECT_EQ(report.verdict, Verdict::identical);
  EXPECT_THAT(report.notes, ElementsAre(HasSubstr("own param/norm/gamma differed")));
}

/// Three updates in a turn, with host code between them.
struct Repeating : Net {
  Repeating(const parity::Setup& given, double last_shift) : Net(given, plain_body, {}), shift(last_shift) {}
  void train(const Named& batch) override {
    const Tensor loss = step(batch.at("x"), batch.at("y"));
    step(batch.at("x") * loss, batch.at("y"));
    step(batch.at("x"), batch.at("y") + shift);
  }
  static inline const std::string shift_line = line_at(-2);
  double shift;
};

TEST(Check, EveryUpdateOfATurnIsCompared) {
  const Report report = check_pair(program<Repeating>(1.0), program<Repeating>(2.0));
  EXPECT_EQ(report.first->name, "loss/loss#3");
  EXPECT_EQ(group_in(report, "grad").compared, 18);
  EXPECT_EQ(sole_cause(report).source, Repeating::shift_line);
  EXPECT_EQ(check(program<Repeating>(1.0), batch_of, {.steps = 5, .right = {Mode::graph, DType::f64}}).verdict,
            Verdict::rounding);
}

/// Takes its gradients out of the step, and updates on the host.
struct UpdatingOnTheHost : Program {
  UpdatingOnTheHost(const parity::Setup& given, bool slows) : Program(given), slowing(slows) {}
  void train(const Named& batch) override {
    const Tensor gradient = step(batch.at("x"), batch.at("y"));
    if (slowing && ++turn == 3) adam->set_learning_rate(1e-4);
    adam->apply({{line.kernel(), gradient}});
  }
  static inline const std::string rate_line = line_at(-3);
  bool slowing;
  int turn = 0;
  Dense& line = model.add<Dense>("line", {.units = 1});
  std::unique_ptr<Adam> adam = std::make_unique<Adam>(line);
  Step<Tensor(const Tensor&, const Tensor&)> step{[this](const Tensor& x, const Tensor& y) {
    const Tensor loss = mean(square(line(x) - y));
    return grad(loss, line.kernel());
  }};
};

TEST(Check, WhatTheHostDoesBetweenStepsIsLoggedToo) {
  EXPECT_EQ(group_in(check(program<UpdatingOnTheHost>(true), batch_of), "grad").compared, 1);
  const Report report = check_pair(program<UpdatingOnTheHost>(false), program<UpdatingOnTheHost>(true));
  const Cause cause = sole_cause(report);
  EXPECT_EQ(cause.step, 3);
  EXPECT_EQ(cause.subject, "learning_rate");
  EXPECT_EQ(cause.source, UpdatingOnTheHost::rate_line);
}

TEST(Check, ProgressCanEndTheRunWithTheReportSoFar) {
  const Report report =
      check(net(), batch_of, {.steps = 50, .progress = [](std::int64_t done, std::int64_t) { return done < 3; }});
  EXPECT_TRUE(report.interrupted);
  EXPECT_THAT(report.curve_steps, ElementsAre(1, 2, 3));
}

TEST(Check, ALongRunKeepsItsMemoryAndItsMapBounded) {
  std::vector<std::size_t> live;
  const auto note = [&](std::int64_t done, std::int64_t) {
    if (done == 10 || done == 450) live.push_back(detail::memory_use().live_bytes);
    return true;
  };
  const Report report = check(net(), batch_of, {.steps = 450, .progress = note});
  EXPECT_EQ(live.at(0), live.at(1));
  EXPECT_LE(report.map_steps.size(), 200);
  EXPECT_EQ(report.map.at(0).relative.size(), report.map_steps.size());
  EXPECT_EQ(report.curve_steps.size(), 450);
}

TEST(Check, RefusesWhatItCannotDo) {
  EXPECT_THAT(error_of([] { check(net(), batch_of, {.steps = -1}); }), HasSubstr("at least 1"));
  EXPECT_THAT(error_of([] { check(net(), batch_of, {.require = {"gradients"}}); }),
              HasSubstr("no group \"gradients\""));
  const auto no_update = [](Net& net, const Tensor& x, const Tensor&) { return mean(net.predict(x)); };
  EXPECT_THAT(error_of([&] { check(net(no_update), batch_of, {.steps = 1, .require = {"grad"}}); }),
              HasSubstr("grad is required"));
  struct Idle : Program {
    using Program::Program;
    void train(const Named& /*batch*/) override {}
  };
  EXPECT_THAT(error_of([] { check(program<Idle>(), batch_of, {.steps = 1}); }), HasSubstr("nothing to compare"));
}

TEST(Check, StartsFromACheckpointAtItsStep) {
  const Scratch scratch;
  Net trained({}, plain_body, {});
  for (std::int64_t step = 1; step <= 3; ++step) trained.train(batch_of(step));
  save_checkpoint(scratch / "three", trained.model, 3);
  const Report report = check(net(), batch_of, {.steps = 2, .checkpoint = scratch / "three"});
  EXPECT_THAT(report.curve_steps, ElementsAre(4, 5));
  EXPECT_EQ(report.losses.at(0).right.at(1), bare_losses({}, DType::f32, 5).at(4));

  trained.model.add<Dense>("spare", {.units = 1})(ones({1, 1}));
  save_checkpoint(scratch / "larger", trained.model, 3);
  EXPECT_THAT(error_of([&] { check(net(), batch_of, {.steps = 2, .checkpoint = scratch / "larger"}); }),
              HasSubstr("no variable for param/spare/"));
}

TEST(Check, FromACheckpointAsksForEachBatchOnce) {
  const Scratch scratch;
  Net trained({}, plain_body, {});
  trained.train(batch_of(1));
  save_checkpoint(scratch / "one", trained.model, 1);
  std::vector<std::int64_t> asked;
  const auto batches = [&](std::int64_t step) { return batch_of(asked.emplace_back(step)); };
  EXPECT_TRUE(check(net(), batches, {.steps = 2, .checkpoint = scratch / "one"}));
  EXPECT_THAT(asked, ElementsAre(2, 3));
}

TEST(Check, ACheckpointOfAnotherSizeIsRefusedWithEveryName) {
  const Scratch scratch;
  Net wider({}, plain_body, {.units = 7});
  wider.train(batch_of(1));
  save_checkpoint(scratch / "wider", wider.model, 1);
  EXPECT_THAT(error_of([&] { check(net(), batch_of, {.steps = 2, .checkpoint = scratch / "wider"}); }),
              testing::AllOf(HasSubstr("wider: does not fit"), HasSubstr("param/hidden/kernel"),
                             HasSubstr("param/head/kernel")));
}

TEST(Check, SaysWhichVariablesACheckpointLacks) {
  const Scratch scratch;
  const Body without_norm = [](Net& net, const Tensor& x, const Tensor& y) {
    return net.descend(mean(square(net.head(net.hidden(x)) - y)));
  };
  Net smaller({}, without_norm, {});
  smaller.train(batch_of(1));
  save_checkpoint(scratch / "smaller", smaller.model, 1);
  const CheckOptions options{.steps = 2, .checkpoint = scratch / "smaller"};
  EXPECT_THAT(check(net(), batch_of, options).notes, ElementsAre(HasSubstr("The checkpoint lacks param/norm/")));
  EXPECT_THAT(check(net(without_norm), batch_of, options).notes, testing::IsEmpty());
}

TEST(Health, TwoSidesThatBothReachNaNDoNotAgree) {
  const std::string line = line_at(3);
  const auto body = [](Net& net, const Tensor& x, const Tensor& y) {
    const Tensor harmless = where(y < 100, y, log(y * 0));
    const Tensor root = sqrt(harmless);
    return plain_body(net, x, root);
  };
  const Report report = check(net(body), batch_of, {.steps = 3});
  EXPECT_EQ(report.verdict, Verdict::diverged);
  EXPECT_EQ(report.first->tensors.at(0).remark, "not finite");
  EXPECT_THAT(report.causes, testing::IsEmpty());
  const auto names_the_op =
      AllOf(Field(&HealthFinding::kind, HealthKind::non_finite), Field(&HealthFinding::step, 1),
            Field(&HealthFinding::detail, HasSubstr("sqrt")), Field(&HealthFinding::source, line));
  EXPECT_THAT(report.health, ElementsAre(names_the_op, names_the_op));
}

TEST(Health, ALossThatFallsToZeroIsReportedOnItsSideOnly) {
  const auto fading = [](Net& net, const Tensor& x, const Tensor& y) {
    return plain_body(net, x, y) * (net.turn < 8 ? 1 : 1e-4);
  };
  const Report report = check(net(fading), net(), batch_of, {.steps = 15});
  EXPECT_THAT(report.health, ElementsAre(AllOf(Field(&HealthFinding::kind, HealthKind::collapse),
                                               Field(&HealthFinding::side, "left"), Field(&HealthFinding::step, 8))));
}

TEST(Health, LayersBehindDeadUnitsHaveVanishingGradients) {
  const auto dead = [](Net& net, const Tensor& x, const Tensor& y) {
    return net.descend(mean(square(net.head(relu(net.norm(net.hidden(x), Phase::train) - 100)) - y)));
  };
  EXPECT_THAT(check(net(dead), batch_of, {.steps = 6}).health,
              Contains(AllOf(Field(&HealthFinding::kind, HealthKind::vanishing_gradient),
                             Field(&HealthFinding::detail, HasSubstr("hidden, norm")))));
}

const CheckOptions small_ganomaly{
    .steps = 3, .set = {{"batch", "4"}, {"width", "4"}, {"latent", "5"}}, .data = "synthetic"};

TEST(Ganomaly, TheReportedScriptsDifferInThreePlacesAndFreezingIsNotOne) {
  const Report report = check(samples::ganomaly_reported_scenario(), small_ganomaly);
  std::vector<std::string> found;
  for (const Cause& cause : report.causes) {
    EXPECT_TRUE(cause.confirmed);
    found.push_back(std::string(to_string(cause.kind)) + ": " + cause.left + " against " + cause.right);
  }
  EXPECT_THAT(found, testing::UnorderedElementsAre("phase: eval against batch_stats", "constant: 50 against 1",
                                                   "state-write: train against batch_stats"));
  EXPECT_THAT(report.causes, Contains(Field(&Cause::site, "discriminator/batchnorm1")));
  EXPECT_TRUE(report.explained);
}

TEST(Ganomaly, AGeneratorThatIsNeverThawedIsTheCauseAtStepOne) {
  const Report report = check(samples::ganomaly_collapse_scenario(), small_ganomaly);
  const Cause cause = sole_cause(report);
  EXPECT_EQ(report.first->step, 1);
  EXPECT_EQ(cause.left, "frozen");
  std::vector<std::string> sites = cause.other_sites;
  sites.push_back(cause.site);
  EXPECT_THAT(sites, testing::UnorderedElementsAre("g_encoder", "g_decoder"));
}

TEST(Check, SeesThroughAnUpdateUnderACondition) {
  const auto guarded = [](double (*factor)(const Net&)) {
    return net([=](Net& own, const Tensor& x, const Tensor& y) {
      Tensor loss = factor(own) * mean(square(own.predict(x) - y));
      const Gradients gradients = own.adam.gradients(loss);
      update_if(all_finite(gradients), [&] { own.adam.apply(gradients); });
      return loss;
    });
  };
  const ProgramFactory plain = guarded([](const Net&) { return 1.0; });
  const ProgramFactory stale = guarded([](const Net& own) { return static_cast<double>(own.turn); });
  EXPECT_EQ(sole_cause(check(stale, batch_of, {.steps = 3})).kind, CauseKind::stale_trace);
  EXPECT_EQ(sole_cause(check_pair(plain, guarded([](const Net&) { return 2.0; }))).kind, CauseKind::constant);
  EXPECT_TRUE(check_pair(net(), plain));
}

std::string at_line(int line) { return "check_test.cpp:" + std::to_string(line); }

TEST(Check, NamesTheLineAndTheRoundAtWhichAHostCounterLeavesTheGraphBehind) {
  int line = 0;
  const ProgramFactory counting = net([&](Net& own, const Tensor& x, const Tensor& y) {
    int done = 0;
    const auto round = [&](const Tensor& state, const Tensor& /*index*/) {
      line = __LINE__ + 1;
      const Tensor next = tanh(state) * (++done < 3 ? 1.5 : 2);
      return std::pair(next, Tensors());
    };
    Tensor loss = mean(square(scan(round, own.predict(x), arange(4)).first - y));
    own.adam.minimize(loss);
    return loss;
  });
  const Cause cause = sole_cause(check(counting, batch_of, {.steps = 2}));
  EXPECT_THAT(cause.source, testing::EndsWith(at_line(line)));
  EXPECT_EQ(cause.round, 3);
}

TEST(Check, OtherBranchesAreTheCauseUnlessAnotherDifferenceDecidesThem) {
  int scale_line = 0;
  int test_line = 0;
  const auto program = [&](double scale, double threshold) {
    return net([&, scale, threshold](Net& own, const Tensor& x, const Tensor& y) {
      scale_line = __LINE__ + 1;
      const Tensor error = scale * square(own.predict(x) - y);
      test_line = __LINE__ + 1;
      const Tensor is_large = mean(error) > threshold;
      Tensor loss = cond(is_large, [&] { return mean(sqrt(error + 1)); }, [&] { return mean(error); });
      own.adam.minimize(loss);
      return loss;
    });
  };
  const Cause branch = sole_cause(check_pair(program(1, 1e-3), program(1, 1e3)));
  EXPECT_EQ(branch.subject, "branch");
  EXPECT_EQ(branch.left, "the first branch");
  EXPECT_EQ(branch.right, "the second branch");
  EXPECT_THAT(branch.source, testing::EndsWith(at_line(test_line)));
  EXPECT_THAT(branch.advice, testing::HasSubstr(at_line(test_line + 1)));

  const Cause scale = sole_cause(check_pair(program(1, 1e3), program(1e6, 1e3)));
  EXPECT_THAT(scale.source, testing::EndsWith(at_line(scale_line)));
  EXPECT_THAT(scale.advice, testing::HasSubstr("another way"));
  EXPECT_TRUE(check_pair(program(1, 1e3), program(1, 1e4)));
}

TEST(Check, ABranchThatIsOnlyWrittenOtherwiseIsNoCause) {
  enum class Form { plain, opposite, host };
  int factor_line = 0;
  int cond_line = 0;
  const auto program = [&](Form form, double threshold, double factor) {
    return net([&, form, threshold, factor](Net& own, const Tensor& x, const Tensor& y) {
      const Tensor error = square(own.predict(x) - y);
      const auto large = [&] { return mean(sqrt(error + 1)); };
      const auto small = [&] { return mean(tanh(error) * error); };
      Tensor loss;
      cond_line = __LINE__ + 1;
      if (form == Form::plain) loss = cond(mean(error) > threshold, large, small);
      if (form == Form::opposite) loss = cond(mean(error) <= threshold, small, large);
      if (form == Form::host) loss = mean(error).item() > threshold ? large() : small();
      factor_line = __LINE__ + 1;
      loss = loss * factor;
      own.adam.minimize(loss);
      return loss;
    });
  };
  const auto against = [&](Form form, double threshold, double factor) {
    return check(program(Form::plain, 1e-3, 2), program(form, threshold, factor), batch_of,
                 {.steps = 2, .right = {Mode::eager}});
  };
  for (const Form form : {Form::opposite, Form::host}) {
    const Cause factor = sole_cause(against(form, 1e-3, 3));
    EXPECT_THAT(factor.source, testing::EndsWith(at_line(factor_line)));
  }
  const Report hidden = against(Form::host, 1e3, 2);
  ASSERT_EQ(hidden.causes.size(), 1) << hidden;
  EXPECT_FALSE(hidden.causes[0].confirmed);
  EXPECT_THAT(hidden.causes[0].source, testing::EndsWith(at_line(cond_line)));
}

TEST(Check, AScanOfAnotherLengthOrDirectionIsTheCauseAndNotItsBody) {
  int line = 0;
  const auto program = [&](std::int64_t count, bool reverse, bool adds) {
    return net([&, count, reverse, adds](Net& own, const Tensor& x, const Tensor& y) {
      const auto round = [&](const Tensor& state, const Tensor& time) {
        return std::pair(sin(adds ? state + time : state), Tensors());
      };
      const Tensor first = own.predict(x);
      const Tensor times = arange(count, DType::f32);
      line = __LINE__ + 1;
      const Tensor last = scan(round, first, times, {.reverse = reverse}).first;
      Tensor loss = mean(square(last - y));
      own.adam.minimize(loss);
      return loss;
    });
  };
  const Cause shorter = sole_cause(check_pair(program(4, false, false), program(3, false, false)));
  EXPECT_EQ(shorter.right, "3 rounds");
  EXPECT_THAT(shorter.source, testing::EndsWith(at_line(line)));
  const Cause reversed = sole_cause(check_pair(program(4, false, true), program(4, true, true)));
  EXPECT_EQ(reversed.right, "from the end");
  EXPECT_THAT(reversed.source, testing::EndsWith(at_line(line)));
}

TEST(Check, AnotherNumberOfRoundsIsTheCause) {
  const auto program = [](double tolerance, std::int64_t most) {
    return net([=](Net& own, const Tensor& x, const Tensor& y) {
      const auto goes_on = [&](const Tensors& state) { return state[1] > tolerance; };
      const auto round = [](const Tensors& state) { return Tensors{sin(state[0]), state[1] / 2}; };
      Tensor loss =
          mean(square(while_loop(goes_on, round, Tensors{own.predict(x), scalar(1)}, {.most_rounds = most})[0] - y));
      own.adam.minimize(loss);
      return loss;
    });
  };
  const Cause rounds = sole_cause(check_pair(program(0.1, 9), program(0.3, 9)));
  EXPECT_EQ(rounds.left, "4 rounds");
  EXPECT_EQ(rounds.right, "2 rounds");
  EXPECT_EQ(sole_cause(check_pair(program(2, 9), program(0.3, 9))).left, "0 rounds");
  EXPECT_EQ(sole_cause(check_pair(program(0.1, 3), program(0.1, 9))).left, "no more than most_rounds");
}

}  // namespace
}  // namespace lockstep::parity
