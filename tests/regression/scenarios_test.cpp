#include "scenarios.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "lockstep/parity/check.hpp"
#include "regression/regression.hpp"
#include "support/scratch.hpp"

namespace lockstep::samples {
namespace {

using parity::Report;
using parity::Verdict;
using ::testing::HasSubstr;

/// A scenario's name, then settings as KEY=VALUE, with spaces between.
const std::vector<std::string> small_runs{
    "ganomaly batch=3 width=2 latent=3",
    "ganomaly batch=3 width=2 latent=3 d_training=false l1_weight=50",
    "wgan-gp-critic batch=2 width=3 image=7 sizes=9,5,3",
    "wgan-gp batch=2 width=2 image=7 sizes=8,4 latent=3 g_filters=3,2 g_sizes=3,8",
    "wgan-gp batch=2 width=2 image=7 sizes=9,4 latent=3 g_filters=3 g_sizes=3 pool=true",
    "upsampling-penalty batch=2 image=5 width=3",
    "upsampling-penalty batch=2 image=5 width=3 bilinear=true",
    "penalty-layer batch=2 width=3 sizes=4,7",
    "variable-frames frames=4 image=5 width=3",
    "solver batch=3 width=5",
    "time-distributed frames=3 image=7 width=4 out=2",
    "time-distributed frames=3 image=7 width=4 out=2 per_frame=true",
    "time-distributed frames=3 image=7 width=4 out=2 per_frame=true frozen=true training=false",
    "rnn-batchnorm batch=4 length=5 inputs=3 hidden=6",
    "rnn-batchnorm batch=4 length=5 inputs=3 hidden=6 frozen=true",
    "rnn-batchnorm batch=4 length=5 inputs=3 hidden=6 frozen=true training=false",
    "resnet batch=2 image=9 width=2 blocks=1",
    "transformer batch=2 length=5 vocabulary=11 width=6 heads=2 blocks=2",
    "mlp batch=3 width=5 layers=2",
    "embedding batch=3 length=2 vocabulary=11 width=3",
    "lstm batch=2 length=3 inputs=2 width=3",
    "dilated length=9 width=3 layers=3",
    "mobilenet batch=3 image=9 width=1",
    "unet batch=1 image=6 width=8",
};

Report run(const std::string& words, parity::CheckOptions options = {.steps = 3}) {
  std::istringstream stream(words);
  std::string name;
  stream >> name;
  for (std::string key, value; std::getline(stream >> std::ws, key, '=') >> value;)
    options.set.emplace_back(key, value);
  for (const parity::Scenario& scenario : scenarios()) {
    if (scenario.name == name) return parity::check(scenario, options);
  }
  throw Error("no scenario " + name);
}

std::int64_t compared(const Report& report, const std::string& group) {
  return std::ranges::find(report.groups, group, &parity::GroupSummary::name)->compared;
}

TEST(Scenarios, OneProgramIsIdenticalInBothModes) {
  for (const std::string& words : small_runs) {
    const Report report = run(words, {.steps = 3, .data = "synthetic", .require = {"loss", "grad", "param", "opt"}});
    EXPECT_EQ(report.verdict, Verdict::identical) << words << '\n' << report;
  }
}

TEST(Scenarios, EveryOneWithOneProgramHasASmallRun) {
  for (const parity::Scenario& scenario : scenarios()) {
    if (scenario.other_program) continue;
    EXPECT_THAT(small_runs, ::testing::Contains(::testing::StartsWith(scenario.name + " ")));
  }
}

TEST(Scenarios, AFrozenBatchNormGetsNoGradients) {
  EXPECT_EQ(compared(run("rnn-batchnorm hidden=2 length=2 frozen=true"), "grad"), 4);
  EXPECT_EQ(compared(run("time-distributed frames=2 image=6 width=2 frozen=true"), "grad"), 4);
}

TEST(Scenarios, TheReportedScriptsPartAtTheFirstStepAndFreezingIsNotBlamed) {
  const Report report = run("ganomaly-reported batch=3 width=2 latent=3", {.steps = 2, .data = "synthetic"});
  ASSERT_EQ(report.verdict, Verdict::diverged);
  EXPECT_EQ(report.first->step, 1);
  EXPECT_TRUE(report.explained) << report;
  std::vector<std::string_view> kinds;
  for (const parity::Cause& cause : report.causes) {
    kinds.push_back(to_string(cause.kind));
    EXPECT_THAT(cause.source, HasSubstr("ganomaly/scripts.cpp")) << report;
  }
  EXPECT_THAT(kinds, ::testing::UnorderedElementsAre("phase", "constant", "state-write")) << report;
}

TEST(Scenarios, AGeneratorThatIsNeverThawedDiverges) {
  const Report report = run("ganomaly-collapse batch=3 width=2 latent=3", {.steps = 2, .data = "synthetic"});
  ASSERT_EQ(report.verdict, Verdict::diverged);
  EXPECT_EQ(report.first->step, 1);
  EXPECT_THAT(report.first->name, HasSubstr("/g_")) << report;
}

TEST(Scenarios, AFewOfTheUsersImagesServeEveryScenarioThatTakesImages) {
  const Scratch scratch;
  const std::set<std::string> without_images{"transformer", "mlp", "embedding", "lstm", "dilated"};
  const fs::path& folder = scratch.folder;
  write_png(folder / "one.png", Sampler(1).uniform({6, 9, 3}));
  write_png(folder / "other.png", Sampler(2).uniform({11, 4, 1}));
  for (const std::string& words : small_runs) {
    const parity::CheckOptions options{.steps = 1, .data = folder};
    if (without_images.contains(words.substr(0, words.find(' ')))) {
      EXPECT_THAT(error_of([&] { run(words, options); }), HasSubstr("has no use for the images"));
    } else {
      const Report report = run(words, options);
      EXPECT_EQ(report.verdict, Verdict::identical) << words;
      EXPECT_THAT(report.data, HasSubstr(folder.string())) << words;
    }
  }
}

TEST(Scenarios, SizesThatDoNotFitAreRefusedByName) {
  EXPECT_THAT(error_of([] { run("wgan-gp-critic sizes=8,2,4"); }), HasSubstr("sizes but the last must be at least 3"));
  EXPECT_THAT(error_of([] { run("wgan-gp g_sizes=8,16"); }), HasSubstr("has 2 for 5"));
  EXPECT_THAT(error_of([] { run("time-distributed image=4"); }), HasSubstr("'image' takes an integer, at least 5"));
  EXPECT_THAT(error_of([] { run("transformer heads=3"); }), HasSubstr("multiple of the number of heads"));
}

}  // namespace
}  // namespace lockstep::samples
