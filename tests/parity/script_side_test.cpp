#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "check/driver.hpp"
#include "check/script_sides.hpp"
#include "parity/toy_script.hpp"
#include "report/build.hpp"

namespace lockstep::parity::script {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Report check_toys(const ToyOptions& left, const ToyOptions& right, bool is_alone = false) {
  const auto setup = [](const ToyOptions& options, bool differences) {
    return ScriptSetup{"toy.py",    0,     true,
                       differences, false, [=](bool /*nudged*/) { return std::make_unique<ToyScript>(options); }};
  };
  Script one(setup(left, false));
  Script other(setup(right, is_alone));
  ScriptSides sides(one, other, {.steps = 3});
  return build_report(check_sides(sides, {.one_program = is_alone}));
}

TEST(ScriptSides, EqualScriptsAreIdenticalAndARewritingPasses) {
  const Report same = check_toys({}, {});
  EXPECT_EQ(same.verdict, Verdict::identical) << same;
  EXPECT_EQ(same.judged_steps, 3);
  // (0.55 - 0.2)^2 + (-0.375 - 1.3)^2 + (-1.4 + 0.4)^2 + (0.675 - 0.1)^2
  EXPECT_NEAR(same.losses.at(0).left.at(0), 4.25875, 1e-5);
  EXPECT_TRUE(check_toys({}, {.rewritten = true}));
  EXPECT_TRUE(check_toys({}, {}, true));
}

TEST(ScriptSides, TwoFaultsBesideARewritingAreConfirmedAtTheirLines) {
  const Report report = check_toys({}, {.rate = 0.25, .loss_weight = 1.5, .rewritten = true});
  ASSERT_EQ(report.causes.size(), 2) << report;
  EXPECT_TRUE(report.explained);
  EXPECT_EQ(std::tie(report.causes[0].source, report.causes[0].right), std::tuple("toy.py:5", "1.5"));
  EXPECT_EQ(std::tie(report.causes[1].source, report.causes[1].subject), std::tuple("toy.py:1", "lr"));
  EXPECT_EQ(report.causes[1].evidence, Evidence::replay);
  EXPECT_THAT(report.settings.at(0).right, testing::Each(0.25));
}

TEST(ScriptSides, ASideThatEndsEarlyHasDiverged) {
  EXPECT_EQ(check_toys({}, {.steps = 1}).first.value_or(FirstDivergence()).step, 2);
}

TEST(ScriptSides, ARealGradientThatTheTraceDoesNotGiveNeverPasses) {
  EXPECT_THAT([] { check_toys({}, {.spoiled = 1.01}); }, ThrowsMessage<Error>(HasSubstr("cannot be judged")));
}

TEST(ScriptSides, WeightsThatRoundingHoldsStillAreAFaultOfPrecision) {
  const ToyOptions stuck{.rate = 1e-4, .weight_format = "bfloat16"};
  const Report report = check_toys({.rate = 1e-4}, stuck);
  ASSERT_EQ(report.causes.size(), 1) << report;
  EXPECT_EQ(report.causes[0].kind, CauseKind::precision);
  EXPECT_THAT(to_text(report), HasSubstr("100% of the weights do not move"));
  const Report both = check_toys(stuck, stuck);
  EXPECT_TRUE(both.passed() && both.health.at(0).kind == HealthKind::precision) << both;
}

TEST(ScriptSides, FiniteDifferencesRefuteAWrongBackwardPass) {
  const Report report = check_toys({.slope = 2.5}, {.slope = 2.5}, true);
  ASSERT_EQ(report.causes.size(), 1) << report;
  EXPECT_EQ(report.causes[0].evidence, Evidence::measurement);
  EXPECT_THAT(report.causes[0].advice, HasSubstr("1.25 times the true slope"));
}

Json saved_turn(const std::string& framework) {
  return Json::parse(std::ifstream("tests/parity/turns/" + framework + ".turn"));
}

TEST(TurnReader, ReadsWhatBothAdaptersSendOfOneUpdateOfOneLayer) {
  for (const char* framework : {"pytorch", "keras"}) {
    const Steps steps = read_turns({saved_turn(framework)}, {});
    EXPECT_EQ(steps.exact.losses.size(), 1);
    EXPECT_EQ(steps.exact.updates.at(0)->type, "SGD");
    EXPECT_EQ(
        std::ranges::count_if(steps.exact.state, [](const StateTensor& each) { return each.gradient.has_value(); }), 1);
    EXPECT_GT(steps.as_run.trace.size(), steps.exact.trace.size());
  }
}

TEST(TurnReader, ATurnWithAnyFieldSpoiledIsReadOrRefused) {
  const Json turn = saved_turn("pytorch");
  const Json fields = turn.flatten();
  const Json strange = {nullptr, -1, 1e300, std::int64_t{1} << 62, "", Json::array(), Json::object(), true, 7};
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 150; ++round) {
    Json::json_pointer place(std::next(fields.begin(), static_cast<std::ptrdiff_t>(random() % fields.size())).key());
    if (round % 3 == 0 && !place.parent_pointer().empty()) place.pop_back();
    Json spoiled = turn;
    spoiled[place] = strange[random() % strange.size()];
    try {
      Steps steps = read_turns({spoiled}, {});
      Lineages().follow(steps);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 40);
}

TEST(TurnReader, RemovesNoFileThatIsNotTheChecksOwn) {
  const std::filesystem::path file = std::filesystem::path(testing::TempDir()) / "users.tensor";
  std::ofstream(file) << "weights";
  std::make_unique<Stored>(Json{{"file", file.string()}}).reset();
  EXPECT_TRUE(remove(file));
}

}  // namespace
}  // namespace lockstep::parity::script
