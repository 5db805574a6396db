// Records as the Python recorder writes them, with values worked out by hand.
#include <gtest/gtest.h>

#include <fstream>

#include "lockstep/detail/text.hpp"
#include "lockstep/io/safetensors.hpp"
#include "lockstep/parity/check.hpp"
#include "support/scratch.hpp"

namespace lockstep::parity {
namespace {

using detail::text;

struct Recorded {
  std::string framework;
  Named after;
  Metadata metadata;
};

Tensor one(double value) { return from_values({value}, {1}); }

Report compare_runs(const Named& before, const Recorded& left, const Recorded& right,
                    const CompareOptions& options = {}) {
  const Scratch scratch;
  for (const auto& [name, run] : {std::pair{"left", &left}, {"right", &right}}) {
    const std::filesystem::path folder = scratch.folder / name;
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "run.json") << R"({"format": 1, "framework": ")" << run->framework << R"(", "follows": )"
                                       << (run == &right ? "true}" : "false}");
    write_safetensors(folder / "step-000000.safetensors", before);
    write_safetensors(folder / "step-000001.safetensors", run->after, run->metadata);
  }
  return compare(scratch.folder / "left", scratch.folder / "right", options);
}

Recorded norm(const std::string& framework, double momentum, double moving_mean,
              const std::string& source = "net.py:3") {
  return {framework,
          {{"state/norm/moving_mean", one(moving_mean)}},
          {{"layers", text(R"([{"path": "norm", "kind": "batch_norm", "source": ")", source,
                           R"(", "settings": {"momentum": )", momentum, "}}]")}}};
}

Report compare_norms(const Recorded& left, const Recorded& right) {
  return compare_runs({{"state/norm/moving_mean", one(0)}}, left, right);
}

TEST(DeclaredSettings, AMomentumThatFitsTheStatisticsIsConfirmedInEachFrameworksTerms) {
  // The batch's mean is 10.
  const Report report = compare_norms(norm("pytorch", 0.9, 1), norm("keras", 0.99, 0.1));
  ASSERT_EQ(report.causes.size(), 1);
  EXPECT_EQ(report.causes[0].site, "norm");
  EXPECT_EQ(report.causes[0].source, "net.py:3");
  EXPECT_TRUE(report.causes[0].confirmed);
  EXPECT_TRUE(report.causes[0].advice.starts_with(
      "Use momentum=0.9 on the right (Keras), or momentum=0.01 on the left (PyTorch)."));
}

TEST(DeclaredSettings, TheReportClaimsNoReplay) {
  const Report report = compare_norms(norm("pytorch", 0.9, 1), norm("keras", 0.99, 0.1));
  for (const std::string& shown : {to_text(report), to_html(report)}) {
    EXPECT_NE(shown.find("1 cause, confirmed by recomputation"), std::string::npos);
    EXPECT_EQ(shown.find("replay"), std::string::npos);
  }
  EXPECT_NE(to_json(report).find(R"("evidence": "recomputation")"), std::string::npos);
}

TEST(DeclaredSettings, AMomentumThatDoesNotFitStaysUnconfirmed) {
  const Report report = compare_norms(norm("pytorch", 0.9, 1), norm("keras", 0.99, 3));
  ASSERT_EQ(report.causes.size(), 1);
  EXPECT_FALSE(report.causes[0].confirmed);
}

TEST(DeclaredSettings, ARecordCannotHaveAnyFileButPythonSourceQuoted) {
  const Report report = compare_norms(norm("keras", 0.9, 1, "notes.txt:1"), norm("keras", 0.99, 0.1, "notes.txt:1"));
  ASSERT_EQ(report.causes.size(), 1);
  EXPECT_EQ(report.causes[0].source, "");
}

TEST(DeclaredSettings, MetadataInAnotherFormChangesNoVerdict) {
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string& layers : std::vector<std::string>{"{", "[3]", R"([{"path": 1, "settings": {}}])", deep,
                                                            text(R"([{"settings": {"x": )", deep, "}}]")}) {
    Recorded odd = norm("keras", 0.99, 0.1);
    odd.metadata["layers"] = layers;
    const Report report = compare_norms(norm("pytorch", 0.9, 1), odd);
    EXPECT_EQ(report.verdict, Verdict::diverged);
    EXPECT_TRUE(report.causes.empty());
  }
}

TEST(Replacements, StandBesideTheVerdictAndDivergeIfStrict) {
  const Named state{{"param/dense/kernel", one(1)}};
  const auto with = [&](const std::string& name, const std::string& relative, bool strict) {
    const Recorded follower{
        "arrays", state, {{"replaced", text(R"([{"name": ")", name, R"(", "relative": )", relative, "}]")}}};
    return compare_runs(state, {"arrays", state}, follower, {.strict = strict});
  };
  const Report lenient = with("input/x", "0.41", false);
  EXPECT_EQ(lenient.verdict, Verdict::identical);
  EXPECT_TRUE(lenient.notes.at(0).starts_with("The right side's own input/x differed by up to 0.41")) << lenient;
  EXPECT_EQ(with("input/x", "0.41", true).causes.at(0).kind, CauseKind::data);
  EXPECT_EQ(with("param/dense/kernel", "null", true).causes.at(0).kind, CauseKind::initial_state);
  EXPECT_TRUE(with("input/x", "1e-7", true));
}

TEST(DeclaredSettings, ThePlaceOfAdamsEpsilonIsToldByTheFirstStep) {
  const auto adam = [](const std::string& place, double step) {
    return Recorded{
        "arrays",
        {{"param/dense/kernel", one(-step)}, {"grad/dense/kernel", one(1e-6)}},
        {{"optimizers",
          text(R"([{"kind": "adam", "parameters": ["dense/kernel"], "settings": {"beta1": 0.9, )",
               R"("beta2": 0.999, "learning_rate": 1e-3, "epsilon": 1e-8, "epsilon_place": ")", place, "\"}}]")}}};
  };
  const Report report =
      compare_runs({{"param/dense/kernel", one(0)}}, adam("corrected_root", 9.901e-4), adam("root", 7.597e-4));
  ASSERT_EQ(report.causes.size(), 1);
  EXPECT_EQ(report.causes[0].subject, "Adam's place of epsilon");
  EXPECT_EQ(report.causes[0].site, "dense");
  EXPECT_TRUE(report.causes[0].confirmed);
}

}  // namespace
}  // namespace lockstep::parity
