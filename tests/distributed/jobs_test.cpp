#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "support/scratch.hpp"

namespace {

using lockstep::contents;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

struct Finished {
  int status;
  std::string output;
  std::string errors;

  /// Fails unless the output is one JSON value and nothing else.
  nlohmann::json json() const { return nlohmann::json::parse(output); }
};

class Jobs : public ::testing::Test, protected lockstep::Scratch {
 protected:
  Finished run(const std::string& command) const {
    const std::string redirected = "cd '" + folder.string() + "' && " + command + " </dev/null >output 2>errors";
    const int status = std::system(redirected.c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, contents(folder / "output"), contents(folder / "errors")};
  }

  Finished launch(int ranks, const std::string& command, const std::string& transport = "memory") const {
    return run("'" LAUNCH "' " + transport + ' ' + std::to_string(ranks) + ' ' + command);
  }

  const std::string on_ranks = "'" ON_RANKS "' ";
  const std::string parity_test = "'" PARITY_TEST "' ";
  const std::string small_rnn = "rnn-batchnorm --steps 2 --set batch=7 --set length=3 --set inputs=5 --set hidden=6 ";
};

TEST_F(Jobs, OfTwoRanksPassTheLibrarysTestsOverTcp) {
  const Finished job = launch(2, on_ranks + "--gtest_brief=1", "tcp");
  EXPECT_EQ(job.status, 0) << job.output << job.errors;
}

TEST_F(Jobs, OfThreeRanksPassTheLibrarysTests) {
  const Finished job = launch(3, on_ranks + "--gtest_brief=1");
  EXPECT_EQ(job.status, 0) << job.output << job.errors;
}

TEST_F(Jobs, EndWhenARankDiesAndResumeWithTheSameBits) {
  EXPECT_EQ(launch(3, on_ranks + "none unbroken").status, 0);
  EXPECT_NE(launch(3, on_ranks + "dies broken").status, 0);
  const Finished resumed = launch(3, on_ranks + "none broken");
  EXPECT_EQ(resumed.output, "step 4\nstep 5\nstep 6\n") << resumed.errors;
  EXPECT_TRUE(contents(folder / "broken") == contents(folder / "unbroken"));
}

TEST_F(Jobs, NameARankThatThrowsOrFinishesEarly) {
  for (const std::string fault : {"throws", "returns"}) {
    const Finished job = launch(2, "sh -c '\"$@\"; echo status $?' sh " + on_ranks + fault + " checkpoint");
    EXPECT_THAT(job.output, HasSubstr("status 2"));
    EXPECT_THAT(job.errors, AllOf(HasSubstr("rank 1 is at the end of the job"), HasSubstr("at sum_over_ranks"),
                                  HasSubstr(fault == "throws" ? "the disk is on fire" : "warning")));
  }
}

TEST_F(Jobs, NameARankThatHangsOnceTheTimeLimitHasPassed) {
  const Finished job = launch(3, on_ranks + "hangs checkpoint");
  EXPECT_EQ(job.status, 2);
  EXPECT_THAT(job.errors, HasSubstr("has waited 2 s for rank 2, which"));
}

TEST_F(Jobs, EndCleanlyWhenTheProgramEndsMpiFirst) {
  const Finished job = launch(2, on_ranks + "finalizes checkpoint");
  EXPECT_EQ(job.status, 0);
  EXPECT_EQ(job.errors, "");
}

struct Workload {
  const char* name;
  const char* arguments;
};

class Workloads : public Jobs, public ::testing::WithParamInterface<Workload> {};

INSTANTIATE_TEST_SUITE_P(
    , Workloads,
    ::testing::Values(
        Workload{"Ganomaly", "ganomaly --set batch=7 --set width=4 --set latent=6"},
        Workload{"Critic", "wgan-gp-critic --set batch=5 --set width=4 --set image=10 --set sizes=12,6,4"},
        Workload{"Frames",
                 "time-distributed --set frames=3 --set image=8 --set width=5 --set out=2 --set per_frame=true"},
        Workload{"Recurrent", "rnn-batchnorm --set batch=7 --set length=4 --set inputs=5 --set hidden=6"}),
    [](const auto& given) { return given.param.name; });

TEST_P(Workloads, AreRoundingAgainstOneProcessAndIdenticalBetweenTheModes) {
  const std::string command = parity_test + "run " + GetParam().arguments + " --steps 3 --data synthetic --json - ";
  for (const int ranks : {2, 3}) {
    const Finished single = launch(ranks, command + "--require loss,grad,state,param,opt --against single");
    EXPECT_EQ(single.status, 0) << single.errors;
    EXPECT_EQ(single.json()["verdict"], "rounding") << single.output;
    EXPECT_EQ(launch(ranks, command).json()["verdict"], "identical");
  }
}

TEST_F(Jobs, WithPerReplicaNormsDivergeOnEveryRankAndNameTheLayer) {
  const Finished job = launch(3, "sh -c '\"$@\"; echo status $? >&2' sh " + parity_test + "run " + small_rnn +
                                     "--against single --set sync_norm=false --json -");
  EXPECT_EQ(job.errors, "status 1\nstatus 1\nstatus 1\n");
  const nlohmann::json report = job.json();
  EXPECT_EQ(report["verdict"], "diverged");
  EXPECT_EQ(report["causes"][0]["site"], "cell/batchnorm");
  EXPECT_EQ(report["causes"][0]["left"], "statistics per replica");
  EXPECT_EQ(report["explained"], true);
}

TEST_F(Jobs, WriteAndFollowRecords) {
  ASSERT_EQ(launch(2, parity_test + "record " + small_rnn + "--out ranks").status, 0);
  ASSERT_EQ(run(parity_test + "record " + small_rnn + "--out single").status, 0);
  const std::string follow = parity_test + "run " + small_rnn + "--json - --require loss,grad,state,param --against ";
  EXPECT_EQ(launch(2, follow + "ranks").json()["verdict"], "identical");
  EXPECT_EQ(launch(3, follow + "ranks").json()["verdict"], "rounding");
  EXPECT_EQ(launch(2, follow + "single").json()["verdict"], "rounding");
  EXPECT_EQ(run(follow + "ranks").json()["verdict"], "rounding");
  EXPECT_EQ(launch(2, follow + "single --set sync_norm=false").json()["causes"][0]["left"], "statistics per replica");
  EXPECT_EQ(launch(2, parity_test + "record " + small_rnn + "--out ranks").status, 2);
}

TEST_F(Jobs, CompareTwoDtypesAndTwoPrograms) {
  EXPECT_EQ(launch(2, parity_test + "run " + small_rnn + "--against reference --json -").json()["verdict"], "rounding");
  const std::string sizes = " --steps 2 --data synthetic --set batch=5 --set width=4 --set latent=6 --json -";
  const nlohmann::json report = launch(2, parity_test + "run ganomaly-reported" + sizes).json();
  EXPECT_EQ(report["causes"].size(), 3) << report["causes"];
  EXPECT_EQ(report["explained"], true);
}

TEST_F(Jobs, RefuseBadInputInOneLine) {
  for (const char* arguments : {"--set nothing=1", "--json missing/report.json", "--against nowhere"}) {
    const Finished job = launch(2, parity_test + "run " + small_rnn + arguments);
    EXPECT_EQ(job.status, 2);
    EXPECT_THAT(job.errors, AllOf(StartsWith("parity-test: "), Not(HasSubstr("disagree"))));
    EXPECT_EQ(std::ranges::count(job.errors, '\n'), 1) << job.errors;
  }
  const Finished alone = run(parity_test + "run " + small_rnn + "--against single");
  EXPECT_EQ(alone.status, 2);
  EXPECT_THAT(alone.errors, HasSubstr("mpirun"));
}

TEST_F(Jobs, AreTimedWithTheirTraffic) {
  const nlohmann::json timed = launch(2, parity_test + "bench " + small_rnn + "--json -").json();
  const nlohmann::json alone = run(parity_test + "bench " + small_rnn + "--json -").json();
  EXPECT_EQ(timed["ranks"], 2);
  // The norm's three calls, their three gradients, and one bucket.
  EXPECT_EQ(timed["collectives_per_step"], 7);
  EXPECT_NEAR(timed["first_losses"]["loss"].get<double>(), alone["first_losses"]["loss"].get<double>(), 1e-5);
}

TEST_F(Jobs, OfTheSampleResumeOnAnotherNumberOfRanks) {
  const std::string sample = "'" SAMPLE "' --data synthetic --batch 5 --every 2 --checkpoint saved --steps ";
  EXPECT_THAT(launch(2, sample + "2").output, StartsWith("step 2  loss "));
  EXPECT_THAT(run(sample + "4").output, StartsWith("step 4  loss "));
}

}  // namespace
