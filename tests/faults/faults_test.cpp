#include <gtest/gtest.h>

#include <set>

#include "faults/exam/oracle.hpp"
#include "faults/exam/scoring.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::faults {
namespace {

using parity::Cause;
using parity::CauseKind;

class Faults : public testing::Test {
  void SetUp() override { set_thread_count(1); }
  void TearDown() override { set_thread_count(0); }
};

TEST_F(Faults, PlantedFaultsAreFoundAtTheirFirstStepAndLocated) {
  const Results results = examine(90, 0, 1);
  EXPECT_EQ(results.by_kind.size(), 9U);
  EXPECT_TRUE(results.passed()) << to_string(results);
}

TEST_F(Faults, CorrectPairsRaiseNoAlarm) {
  const Results results = examine(0, 20, 1);
  EXPECT_EQ(results.false_alarms, 0) << to_string(results);
}

TEST_F(Faults, FaultsInsideBodiesAreLocatedToo) {
  const Results results = examine(36, 6, 1, looping_specimens());
  EXPECT_TRUE(results.passed()) << to_string(results);
}

// The exam itself must be right: these hold it to plain runs and to reports written by hand.

TEST_F(Faults, EveryChangeOfFormComputesTheSameInF64) {
  std::vector<Specimen> all(specimens().begin(), specimens().end());
  all.insert(all.end(), held_out_specimens().begin(), held_out_specimens().end());
  for (const Specimen& specimen : all) {
    std::set<std::string_view> seen;
    for (Edit form : catalogue(specimen)) {
      if (form.change.kind || !seen.insert(form.change.name).second) continue;
      for (form.variant = 0; form.variant < 2; ++form.variant) {
        const Trial trial{.specimen = &specimen, .steps = 2, .versions = {Version{}, Version{{form}}}};
        EXPECT_LT(plain_gaps(trial, 1e-6).back(), 1e-6) << to_string(trial);
      }
    }
  }
}

TEST_F(Faults, PlainRunsPartAtTheStepWhereAWeightChanges) {
  const Specimen& gan = specimens()[0];
  Edit fault = *std::ranges::find(catalogue(gan), "weight", [](const Edit& edit) { return edit.change.name; });
  fault.from_step = 3;
  fault.size = 0.01;
  const std::vector<double> gaps = plain_gaps({.specimen = &gan, .steps = 5, .versions = {Version{{fault}}, {}}}, 0);
  ASSERT_EQ(gaps.size(), 3U);
  EXPECT_EQ(gaps[1], 0);
  EXPECT_GT(gaps[2], 1e-3);
}

TEST_F(Faults, TheStepTheLineAndTheLayerAreScoredApart) {
  const Edit fault{{"slope", CauseKind::attribute}, {.scope = "net/block1", .line = 7}};
  const FaultTrial drawn{.trial = {.specimen = specimens().data(), .versions = {Version{{fault}}, {}}},
                         .first_step = 2,
                         .effective = {fault}};
  const auto score = [&](std::int64_t step, const std::vector<Cause>& causes) {
    Results results;
    score_faults(0, drawn, {.first = parity::FirstDivergence{step}, .causes = causes}, results);
    return std::tuple(results.all.found, results.all.at_line, results.all.at_layer);
  };
  const Cause right{.site = "net/block1", .source = "models.cpp:7", .confirmed = true};
  const Cause other_line{.site = "net/block1", .source = "models.cpp:77", .confirmed = true};
  const Cause other_layer{.site = "net/block11", .source = "models.cpp:7", .confirmed = true};
  const Cause unconfirmed{.site = "net/block1", .source = "models.cpp:7"};
  EXPECT_EQ(score(2, {right}), std::tuple(1, 1, 1));
  EXPECT_EQ(score(3, {right}), std::tuple(0, 1, 1));
  EXPECT_EQ(score(2, {other_line}), std::tuple(1, 0, 1));
  EXPECT_EQ(score(2, {right, other_line}), std::tuple(1, 0, 1));
  EXPECT_EQ(score(2, {other_layer}), std::tuple(1, 1, 0));
  EXPECT_EQ(score(2, {unconfirmed}), std::tuple(1, 0, 0));
}

}  // namespace
}  // namespace lockstep::faults
