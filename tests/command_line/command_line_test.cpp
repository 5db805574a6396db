#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "command_line/harness.hpp"
#include "support/scratch.hpp"

namespace lockstep::parity {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using Words = std::vector<std::string>;

class CommandLine : public testing::Test, protected Scratch {
 protected:
  Finished run(const Words& words, Attached attached = Attached::files) { return run_in(folder, words, attached); }

  Json json_of(Words words, int status = 0) {
    words.insert(words.end(), {"--json", "-"});
    const Finished finished = run(words);
    EXPECT_EQ(finished.status, status) << finished.error;
    return Json::parse(finished.out);
  }

  void expect_refusal(const Words& words, const std::string& cause) {
    SCOPED_TRACE(testing::PrintToString(words));
    const Finished finished = run(words);
    EXPECT_EQ(finished.status, 2);
    EXPECT_EQ(finished.out, "");
    EXPECT_THAT(finished.error, AllOf(StartsWith("fit: "), HasSubstr(cause)));
    EXPECT_EQ(finished.error.find('\n'), finished.error.size() - 1);
  }
};

TEST_F(CommandLine, WrongUsageGetsStatusTwoAndOneLineThatNamesTheCause) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{}, "no command"},
      {{"walk"}, "'walk' is not a command"},
      {{"run"}, "SCENARIO is required"},
      {{"run", "lime"}, "no scenario 'lime'; the scenarios are line, slip, stale"},
      {{"run", "a\nb\x1b[2J"}, R"('a\x0ab\x1b[2J')"},
      {{"run", "line", "slip"}, "slip"},
      {{"run", "line", "--fast"}, "--fast"},
      {{"run", "line", "--steps"}, "--steps"},
      {{"run", "line", "--steps", "-1"}, "--steps takes a whole number from 1"},
      {{"run", "line", "--steps", "0"}, "not '0'"},
      {{"run", "line", "--steps", "2.5"}, "not '2.5'"},
      {{"run", "line", "--steps", "99999999999999999999"}, "--steps takes"},
      {{"run", "line", "--steps", "1", "--steps", "2"}, "more than once"},
      {{"run", "line", "--seed", "-1"}, "--seed takes"},
      {{"run", "line", "--threads", "0"}, "--threads takes"},
      {{"run", "line", "--mode", "lazy"}, "eager or graph, not 'lazy'"},
      {{"run", "line", "--dtype", "f16"}, "f32 or f64, not 'f16'"},
      {{"run", "line", "--set", "scale"}, "KEY=VALUE"},
      {{"run", "line", "--set", "size=1"}, "no option 'size'"},
      {{"run", "line", "--set", "scale=big"}, "not 'big'"},
      {{"run", "line", "--against", "grap"}, "no folder 'grap'"},
      {{"run", "line", "--against", "."}, "run.json"},
      {{"run", "line", "--from", "absent"}, "absent"},
      {{"run", "line", "--require", "loss,"}, "--require takes"},
      {{"run", "line", "--require", "loss,state"}, "state"},
      {{"run", "line", "--json", "--html"}, "--json needs a value"},
      {{"run", "line", "--json", "-", "--html", "-"}, "another report"},
      {{"run", "line", "--json", "a", "--html", "./a"}, "another report"},
      {{"run", "line", "--set", "fail=text"}, R"(two\x0alines)"},
      {{"run", "line", "--set", "fail=number"}, "threw"},
      {{"record", "line"}, "--out is required"},
      {{"compare", "here"}, "RIGHT is required"},
      {{"compare", "here", "there"}, "here"},
      {{"bench", "line", "--seconds", "nan"}, "--seconds takes"},
      {{"bench", "line", "--mode", "eager", "--dump-graph", "graph.txt"}, "needs --mode graph"},
      {{"list", "run"}, "run"}};
  for (const auto& [words, cause] : cases) expect_refusal(words, cause);
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(CommandLine, AnUnwritableReportIsRefusedBeforeTheFirstStep) {
  expect_refusal({"run", "line", "--set", "fail=text", "--html", "absent/report.html"}, "absent/report.html");
  fs::create_directory(folder / "reports");
  expect_refusal({"run", "line", "--set", "fail=text", "--json", "reports"}, "reports");
}

TEST_F(CommandLine, AFailedRunLeavesTheOldReport) {
  write("report.json", "old");
  EXPECT_EQ(run({"run", "line", "--set", "fail=text", "--json", "report.json"}).status, 2);
  EXPECT_EQ(contents(folder / "report.json"), "old");
}

TEST_F(CommandLine, AFullDiskIsStatusTwoAndCostsNoOtherReport) {
  const Finished finished = run({"run", "line", "--html", "report.html"}, Attached::full_disk);
  EXPECT_EQ(finished.status, 2);
  EXPECT_THAT(finished.error, HasSubstr("standard output: No space left"));
  EXPECT_THAT(contents(folder / "report.html"), HasSubstr("</html>"));
}

TEST_F(CommandLine, HelpHasExamplesAndVersionTheProjectsNumber) {
  EXPECT_EQ(run({"--version"}).out, "Lockstep " LOCKSTEP_VERSION "\n");
  const Finished help = run({"--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, AllOf(HasSubstr("compare"), HasSubstr("Examples:\n  fit "), HasSubstr("\n  fit list")));
  EXPECT_THAT(run({"run", "--help"}).out, AllOf(HasSubstr("--against"), HasSubstr("Examples:\n  fit run")));
}

TEST_F(CommandLine, ListShowsOptionsWithTheirDefaults) {
  EXPECT_THAT(run({"list"}).out, testing::ContainsRegex("line  Fits a line.*scale +1 +of the loss"));
  EXPECT_EQ(json_of({"list"})["scenarios"][0]["options"][0],
            Json::parse(R"({"name": "scale", "default": 1.0, "help": "of the loss"})"));
}

TEST_F(CommandLine, RunComparesEagerWithGraph) {
  Json report = json_of({"run", "line", "--steps", "3", "--set", "scale=2", "--threads", "1"});
  EXPECT_EQ(report["verdict"], "identical");
  EXPECT_EQ(report["steps"], 3);
  EXPECT_EQ(report["threads"], 1);
  EXPECT_EQ(report["first"], nullptr);
  EXPECT_EQ(report["compared"],
            Json::parse(R"({"loss": 1, "grad": 1, "state": 0, "param": 1, "opt": 3, "control": 1})"));
  EXPECT_EQ(report["losses"]["loss"]["right"][0], 20);
  EXPECT_EQ(report["left"]["description"], "eager f32");
  EXPECT_EQ(report["right"]["description"], "graph f32");
}

TEST_F(CommandLine, TheRightSideTakesTheLeftsDtypeUnlessItIsTheReference) {
  EXPECT_EQ(json_of({"run", "line", "--dtype", "f64"})["right"]["description"], "graph f64");
  Json report = json_of({"run", "line", "--mode", "graph", "--against", "reference"});
  EXPECT_EQ(report["left"]["description"], "graph f32");
  EXPECT_EQ(report["right"]["description"], "eager f64");
  EXPECT_EQ(report["verdict"], "rounding");
}

TEST_F(CommandLine, ADivergenceIsStatusOneInEveryReport) {
  const Finished finished = run({"run", "slip", "--json", "report.json", "--html", "report.html"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(finished.error, "");
  EXPECT_THAT(finished.out, AllOf(StartsWith("DIVERGED at step 1 of 4"), HasSubstr("HTML report: report.html")));
  EXPECT_EQ(Json::parse(contents(folder / "report.json"))["first"]["name"], "loss/loss");
  EXPECT_THAT(contents(folder / "report.html"), HasSubstr("<title>diverged: slip</title>"));
}

TEST_F(CommandLine, WhatAScenarioPrintsStaysOutOfTheJson) {
  const Finished finished = run({"run", "line", "--set", "chatty=true", "--json", "-"});
  EXPECT_TRUE(Json::accept(finished.out)) << finished.out;
  EXPECT_THAT(finished.error, HasSubstr("chatter"));
}

TEST_F(CommandLine, CtrlCEndsARunWithTheReportSoFar) {
  Json report = json_of({"run", "line", "--steps", "1000", "--set", "interrupt_at=3"});
  EXPECT_EQ(report["interrupted"], true);
  EXPECT_EQ(report["steps"], 3);
  Json recording = json_of({"record", "line", "--out", "a", "--steps", "1000", "--set", "interrupt_at=2"});
  EXPECT_EQ(recording["interrupted"], true);
  EXPECT_EQ(recording["steps"], 2);
}

TEST_F(CommandLine, OnlyATerminalGetsColourAndAProgressBar) {
  const Finished piped = run({"run", "line"});
  EXPECT_THAT(piped.out + piped.error, AllOf(Not(HasSubstr("\x1b")), Not(HasSubstr("1/4"))));
  EXPECT_THAT(run({"run", "line"}, Attached::terminal).out,
              AllOf(HasSubstr("\x1b[1;32mIDENTICAL"), HasSubstr("] 1/4")));
  EXPECT_THAT(run({"run", "line"}, Attached::terminal_without_colour).out,
              AllOf(Not(HasSubstr("\x1b[0m")), HasSubstr("] 1/4")));
}

TEST_F(CommandLine, RecordsCanBeComparedAndFollowedButNotOverwritten) {
  ASSERT_EQ(json_of({"record", "line", "--out", "a", "--steps", "2"})["steps"], 2);
  ASSERT_EQ(run({"record", "line", "--out", "b", "--steps", "2", "--mode", "graph"}).status, 0);
  ASSERT_EQ(run({"record", "line", "--out", "c", "--steps", "2", "--set", "scale=3"}).status, 0);
  EXPECT_EQ(json_of({"compare", "a", "b", "--require", "loss,grad"})["verdict"], "identical");
  EXPECT_EQ(json_of({"compare", "a", "c"}, 1)["first"]["name"], "loss/loss");
  EXPECT_EQ(json_of({"compare", "a", "c", "--ignore", "loss/*"}, 1)["first"]["name"], "grad/line/kernel");
  EXPECT_EQ(json_of({"run", "line", "--against", "c"})["losses"]["loss"]["left"][0], 30);
  expect_refusal({"record", "line", "--out", "a"}, "record");
  expect_refusal({"compare", "a/", "b", "--json", "a/run.json"}, "needs that file");
}

TEST_F(CommandLine, BenchTimesGraphModeAndGivesTheFirstLoss) {
  Json result = json_of({"bench", "line", "--steps", "7", "--set", "scale=2", "--profile", "--dump-graph", "graph"});
  EXPECT_EQ(result["mode"], "graph");
  EXPECT_EQ(result["steps"], 7);
  EXPECT_EQ(result["first_losses"]["loss"], 20);
  for (const char* field : {"min_ms", "first_step_ms", "peak_rss_mb"}) EXPECT_GT(result[field].get<double>(), 0);
  const std::vector<double> spread{result["min_ms"], result["p10_ms"], result["step_ms"], result["p90_ms"],
                                   result["max_ms"]};
  EXPECT_TRUE(std::ranges::is_sorted(spread));
  EXPECT_THAT(result["profile"].dump(), HasSubstr(R"("op":"matmul")"));
  EXPECT_THAT(contents(folder / "graph"), HasSubstr("matmul"));
}

TEST_F(CommandLine, BenchImposesItsModeOnAStepThatNamesAnother) {
  EXPECT_EQ(run({"bench", "stale", "--seconds", "0.001", "--dump-graph", "graph"}).status, 0);
  EXPECT_THAT(contents(folder / "graph"), HasSubstr("matmul"));
}

TEST_F(CommandLine, OpsChecksTheWholeTable) {
  Json report = json_of({"ops", "--threads", "1"});
  EXPECT_EQ(report["passed"], true);
  EXPECT_GT(report["rows"].size(), 50U);
}

}  // namespace
}  // namespace lockstep::parity
