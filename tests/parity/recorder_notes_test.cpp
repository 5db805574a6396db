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

TEST(RecorderNotes, OutputsAreToldInTheOrderOfTheirCallsAndNotesInAnotherFormChangeNoVerdict) {
  const auto first_with = [](const std::string& layers) {
    const auto run = [&](double value) {
      return Recorded{"arrays", {{"output/a", one(value)}, {"output/b", one(value)}}, {{"layers", layers}}};
    };
    return compare_runs({{"param/a/kernel", one(0)}}, run(1), run(2)).first.value().name;
  };
  EXPECT_EQ(first_with(R"([{"output": "output/b", "settings": {"momentum": 0.9}}, {"output": "output/a"}])"),
            "output/b");
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string& layers : std::vector<std::string>{"{", "[3]", R"([{"output": 1}])", deep})
    EXPECT_EQ(first_with(layers), "output/a");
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

}  // namespace
}  // namespace lockstep::parity
