#include <algorithm>
#include <fstream>

#include "lockstep/io/safetensors.hpp"
#include "parity/programs.hpp"
#include "scenarios.hpp"
#include "support/both_modes.hpp"

namespace lockstep::parity {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

fs::path step_file(const fs::path& folder, int step) {
  return folder / ("step-00000" + std::to_string(step) + ".safetensors");
}

/// Rewrites a step; a tensor that `change` leaves undefined is dropped.
void rewrite(const fs::path& file, const std::function<Tensor(const std::string& name, const Tensor& tensor)>& change) {
  Named kept;
  for (const auto& [name, tensor] : read_safetensors(file).tensors) {
    if (const Tensor changed = change(name, tensor); changed.defined()) kept.set(name, changed);
  }
  write_safetensors(file, kept);
}

/// As another framework would write it: no optimizer state, no counters, and nothing on the build.
fs::path foreign_record(const fs::path& folder, const NetSettings& settings, const std::string& scenario = "net",
                        DType dtype = DType::f32) {
  record(scenario_of(net(plain_body, settings)), folder, {.left = {Mode::eager, dtype}});
  for (int step = 0; step <= 4; ++step) {
    rewrite(step_file(folder, step), [](const std::string& name, const Tensor& tensor) {
      return name.starts_with("opt/") || name.starts_with("random/") || name.starts_with("control/") ? Tensor()
                                                                                                     : tensor;
    });
  }
  std::ofstream(folder / "run.json") << R"({"format": 1, "producer": "other", "scenario": ")" << scenario << "\"}";
  return folder;
}

Report follow_peer(const std::string& scenario, const std::string& name, Side side) {
  const std::vector<Scenario> all = samples::scenarios();
  return check(*std::ranges::find(all, scenario, &Scenario::name),
               {.left = side, .record = "tests/records/" + name, .require = {"loss", "grad", "state", "param"}});
}

TEST(Records, OfALoopInBf16MustHaveTheSameBitsInTheOtherMode) {
  const Scratch scratch;
  const std::vector<Scenario> all = samples::scenarios();
  const Scenario& scenario = *std::ranges::find(all, "rnn-batchnorm", &Scenario::name);
  constexpr MatmulPrecision bf16 = MatmulPrecision::bf16;
  record(scenario, scratch / "run", {.steps = 2, .left = {.matmul_precision = bf16}});
  const Report same =
      check(scenario, {.left = {.mode = Mode::graph, .matmul_precision = bf16}, .record = scratch / "run"});
  EXPECT_EQ(same.rule, "the same bits");
  EXPECT_EQ(same.verdict, Verdict::identical);
  EXPECT_EQ(check(scenario, {.record = scratch / "run"}).verdict, Verdict::rounding);
}

using PeerRecords = BothModes;
LOCKSTEP_IN_BOTH_MODES(PeerRecords);

TEST_P(PeerRecords, PyTorchInF64IsMatchedToOnePartInABillionAndByF32WithinItsNoise) {
  const std::vector<std::pair<std::string, std::string>> records{{"ganomaly", "ganomaly"},
                                                                 {"ganomaly", "ganomaly-eager-script"},
                                                                 {"rnn-batchnorm", "rnn-batchnorm"},
                                                                 {"time-distributed", "time-distributed"},
                                                                 {"time-distributed", "time-distributed-per-frame"},
                                                                 {"wgan-gp-critic", "wgan-gp-critic"}};
  for (const auto& [scenario, name] : records) {
    const Report report = follow_peer(scenario, name, {GetParam(), DType::f64});
    EXPECT_EQ(report.verdict, Verdict::rounding) << name << report;
    EXPECT_EQ(report.judged_steps, 3);
    for (const GroupSummary& group : report.groups)
      EXPECT_LE(group.largest_relative, 1e-9) << name << ' ' << group.name;
    EXPECT_THAT(report.notes, Contains(HasSubstr("opt was not compared")));
    const Report narrow = follow_peer(scenario, name, {GetParam(), DType::f32});
    EXPECT_EQ(narrow.verdict, Verdict::rounding) << name << narrow;
  }
}

TEST_P(PeerRecords, JaxInF32IsRounding) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::string scenario : {"ganomaly", "wgan-gp-critic"}) {
      const Report report = follow_peer(scenario, scenario + "-jax", {GetParam(), dtype});
      EXPECT_EQ(report.verdict, Verdict::rounding) << report;
    }
  }
}

TEST_P(PeerRecords, TensorFlowsLostPenaltyShowsInTheGradientsAlone) {
  const Report report = follow_peer("wgan-gp-critic", "wgan-gp-critic-tensorflow", {GetParam()});
  ASSERT_EQ(report.verdict, Verdict::diverged);
  EXPECT_EQ(report.first->step, 1);
  EXPECT_THAT(report.first->name, testing::StartsWith("grad/"));
  EXPECT_THAT(report.notes, Contains("The losses agree and the gradients do not."));
  EXPECT_EQ(sole_cause(report).subject, "inner gradient");
}

TEST(Compare, JudgesPeersRecordsWithAndWithoutTheirScenario) {
  for (const CompareOptions& options : {CompareOptions{}, CompareOptions{.scenarios = samples::scenarios()},
                                        CompareOptions{.noise = "tests/records/wgan-gp-critic"}}) {
    const Report right = compare("tests/records/wgan-gp-critic", "tests/records/wgan-gp-critic-jax", options);
    EXPECT_EQ(right.verdict, Verdict::rounding) << right;
    EXPECT_EQ(right.steps, 3);
    EXPECT_EQ(right.judged_steps, 1);
    const Report wrong =
        compare("tests/records/wgan-gp-critic-jax", "tests/records/wgan-gp-critic-tensorflow", options);
    EXPECT_THAT(wrong.notes, Contains("The losses agree and the gradients do not.")) << wrong;
  }
  EXPECT_THAT(error_of([] { compare("tests/records/ganomaly", "tests/records/ganomaly-jax", {.require = {"opt"}}); }),
              HasSubstr("opt is required"));
}

TEST(Compare, ANaNDivergesEvenAfterTheStatesHaveParted) {
  const Scratch scratch;
  fs::copy("tests/records/wgan-gp-critic-jax", scratch / "spoiled");
  rewrite(step_file(scratch / "spoiled", 3), [](const std::string& name, const Tensor& tensor) {
    return name == "loss/d_loss" ? log(-abs(tensor)) : tensor;
  });
  const Report report = compare("tests/records/wgan-gp-critic", scratch / "spoiled");
  ASSERT_EQ(report.verdict, Verdict::diverged);
  EXPECT_EQ(report.first->step, 3);
  EXPECT_EQ(report.first->tensors.size(), 1);
}

Report compare_with_gradients(const std::function<Tensor(const Tensor&)>& change, const std::string& header = "") {
  const Scratch scratch;
  const fs::path one = foreign_record(scratch / "one", {});
  const fs::path other = foreign_record(scratch / "other", {});
  if (!header.empty()) std::ofstream(other / "run.json") << header;
  rewrite(step_file(other, 2), [&](const std::string& name, const Tensor& tensor) {
    return name.starts_with("grad/") ? change(tensor) : tensor;
  });
  return compare(one, other);
}

TEST(Compare, APassByFixedBoundsWarnsOfALargeGapInTheGradients) {
  const auto notes_for = [](double scatter) {
    const Report report =
        compare_with_gradients([&](const Tensor& x) { return x * (1 + scatter * Sampler(1).normal(x.shape())); });
    EXPECT_EQ(report.verdict, Verdict::rounding) << report;
    return report.notes;
  };
  const auto warns = Contains(HasSubstr("a fault of this size would pass too"));
  EXPECT_THAT(notes_for(0.01), warns);
  EXPECT_THAT(notes_for(1e-5), testing::Not(warns));
}

TEST(Compare, ACommonFactorOnAGradientIsNoRounding) {
  const std::string in_bf16 = R"({"format": 1, "dtype": "bf16"})";
  const auto scaled = [](double factor, double scatter) {
    return [=](const Tensor& x) { return x * (factor + scatter * Sampler(1).normal(x.shape())); };
  };
  for (const Report& report :
       {compare_with_gradients(scaled(1.001, 0)), compare_with_gradients(scaled(1.02, 0.004), in_bf16),
        compare_with_gradients(scaled(1.3, 0.03), in_bf16)}) {
    ASSERT_EQ(report.verdict, Verdict::diverged) << report;
    EXPECT_THAT(report.first->tensors.at(0).remark, HasSubstr("times the left's"));
  }
  EXPECT_TRUE(compare_with_gradients(scaled(1.00001, 0)));
  EXPECT_TRUE(compare_with_gradients(scaled(1.005, 0.05), in_bf16));
}

TEST(Records, TwoRunsGiveTheSameBytesInEitherMode) {
  const Scratch scratch;
  EXPECT_EQ(record(scenario_of(net()), scratch / "eager"), 4);
  record(scenario_of(net()), scratch / "graph", {.left = {Mode::graph}});
  for (int step = 0; step <= 4; ++step)
    EXPECT_EQ(contents(step_file(scratch / "eager", step)), contents(step_file(scratch / "graph", step)));
  EXPECT_EQ(compare(scratch / "eager", scratch / "graph").verdict, Verdict::identical);
  EXPECT_EQ(check(scenario_of(net()), {.record = scratch / "graph"}).verdict, Verdict::identical);
}

TEST(Records, OneUlpBetweenRecordsOfOneProgramIsNotRounding) {
  const Scratch scratch;
  record(scenario_of(net()), scratch / "one");
  fs::copy(scratch / "one", scratch / "other");
  rewrite(step_file(scratch / "other", 3), [](const std::string& name, const Tensor& tensor) {
    return name == "grad/head/bias" ? tensor * (1 + 0x1p-23) : tensor;
  });
  for (const Report& report :
       {compare(scratch / "one", scratch / "other"), check(scenario_of(net()), {.record = scratch / "other"})}) {
    ASSERT_EQ(report.verdict, Verdict::diverged);
    EXPECT_EQ(report.first->step, 3);
    EXPECT_EQ(report.first->name, "grad/head/bias");
  }
}

TEST(Records, EqualBitsAreDemandedOnlyOfEqualArithmetic) {
  const Scratch scratch;
  record(scenario_of(net()), scratch / "new");
  fs::copy(scratch / "new", scratch / "old");
  rewrite(step_file(scratch / "old", 1), [](const std::string& name, const Tensor& tensor) {
    return name == "grad/head/bias" ? tensor * (1 + 0x1p-23) : tensor;
  });
  std::string header = contents(scratch / "old" / "run.json");
  const std::size_t field = header.find("\"arithmetic\"");
  ASSERT_NE(field, std::string::npos);
  std::ofstream(scratch / "old" / "run.json") << header.erase(field, header.find(',', field) + 1 - field);
  EXPECT_EQ(check(scenario_of(net()), {.record = scratch / "old"}).verdict, Verdict::rounding);
  EXPECT_EQ(compare(scratch / "new", scratch / "old").verdict, Verdict::rounding);
  EXPECT_EQ(compare(scratch / "old", scratch / "old").rule, "the same bits");
}

TEST(Records, ANameThatOneSideLacksDivergesUnlessItIsIgnored) {
  const Scratch scratch;
  const fs::path whole = foreign_record(scratch / "whole", {});
  const fs::path partial = foreign_record(scratch / "partial", {});
  rewrite(step_file(partial, 2),
          [](const std::string& name, const Tensor& tensor) { return name == "grad/norm/beta" ? Tensor() : tensor; });
  for (const Report& report : {compare(whole, partial), check(scenario_of(net()), {.record = partial})}) {
    ASSERT_EQ(report.verdict, Verdict::diverged);
    EXPECT_EQ(report.first->tensors.at(0).remark, "only on the left");
  }
  EXPECT_EQ(compare(whole, partial, {.ignore = {"*/norm/b*a"}}).verdict, Verdict::identical);
}

TEST(Records, AKilledRunLeavesAUsableRecordAndADamagedOneIsRefused) {
  const Scratch scratch;
  const fs::path folder = scratch / "run";
  const auto follow = [&] { return check(scenario_of(net()), {.record = folder}); };
  EXPECT_THAT(error_of(follow), HasSubstr("cannot read the record's folder"));
  EXPECT_EQ(record(scenario_of(net()), folder, {.progress = [](std::int64_t done, std::int64_t) { return done < 3; }}),
            3);
  std::ofstream(folder / "step-000004.safetensors.draft") << "half a fi";
  EXPECT_EQ(follow().judged_steps, 3);

  const std::string before = contents(step_file(folder, 1));
  EXPECT_THAT(error_of([&] { record(scenario_of(net()), folder, {.seed = 1}); }), HasSubstr("already holds a record"));
  EXPECT_EQ(contents(step_file(folder, 1)), before);

  fs::resize_file(step_file(folder, 3), fs::file_size(step_file(folder, 3)) - 5);
  EXPECT_THAT(error_of(follow), HasSubstr("step-000003.safetensors"));
  fs::remove(step_file(folder, 2));
  EXPECT_THAT(error_of(follow), HasSubstr("step-000002.safetensors: the file is missing"));
  for (const auto& [content, cause] : {std::pair{"{\"format\": 1, \"prod", "not a JSON object"},
                                       {"{\"format\": 2}", "format 2"},
                                       {R"({"format": 1, "options": 3})", "\"options\" cannot be 3"}}) {
    std::ofstream(folder / "run.json") << content;
    EXPECT_THAT(error_of(follow), HasSubstr(cause));
  }
}

TEST(Records, AFolderWhoseFirstWriteFailedTakesASecondTry) {
  const Scratch scratch;
  const fs::path folder = scratch / "run";
  // A folder in a file's place makes the write fail, after run.json and the first state are there.
  const auto blocking = [&](Net& net, const Tensor& x, const Tensor& y) {
    fs::create_directories(step_file(folder, 1) / "blocked");
    return plain_body(net, x, y);
  };
  EXPECT_THAT(error_of([&] { record(scenario_of(net(blocking)), folder); }), HasSubstr("step-000001"));
  fs::remove_all(step_file(folder, 1));
  EXPECT_EQ(record(scenario_of(net()), folder), 4);
  EXPECT_EQ(check(scenario_of(net()), {.record = folder}).verdict, Verdict::identical);

  fs::create_directory(scratch / "foreign");
  std::ofstream(scratch / "foreign" / "run.json") << R"({"format": 1})";
  EXPECT_THAT(error_of([&] { record(scenario_of(net()), scratch / "foreign"); }), HasSubstr("already holds a record"));
}

TEST(Records, AWindowStartsFromItsFirstFile) {
  const Scratch scratch;
  record(scenario_of(net()), scratch / "window");
  for (const int step : {0, 1}) fs::remove(step_file(scratch / "window", step));
  const Report report = check(scenario_of(net()), {.record = scratch / "window"});
  EXPECT_EQ(report.verdict, Verdict::identical);
  EXPECT_THAT(report.curve_steps, ElementsAre(3, 4));
}

TEST(Records, TwoThatStartApartCannotBeCompared) {
  const Scratch scratch;
  record(scenario_of(net()), scratch / "one");
  record(scenario_of(net()), scratch / "other", {.seed = 1});
  EXPECT_THAT(error_of([&] { compare(scratch / "one", scratch / "other"); }),
              HasSubstr("do not start from the same state"));
}

std::vector<std::string> settings_named(const Report& report) {
  std::vector<std::string> named;
  for (const Cause& cause : report.causes) {
    EXPECT_TRUE(cause.confirmed) << report;
    named.push_back(cause.subject + ' ' + cause.left + ' ' + cause.right);
  }
  EXPECT_TRUE(report.explained) << report;
  std::ranges::sort(named);
  return named;
}

TEST(Conventions, TheSettingThatFitsARecordIsNamedWithItsValue) {
  const std::vector<std::pair<NetSettings, std::vector<std::string>>> cases{
      {{.norm = {.momentum = 0.93}}, {"momentum 0.99 0.93"}},
      {{.norm = {.epsilon = 0.004}}, {"epsilon 0.001 0.004"}},
      {{.norm = {.stored_variance = StoredVariance::biased}}, {"stored_variance corrected biased"}},
      {{.adam = {.learning_rate = 0.01, .beta1 = 0.7}}, {"beta1 0.9 0.7"}},
      {{.adam = {.learning_rate = 0.01, .beta2 = 0.95}}, {"beta2 0.999 0.95"}},
      {{.adam = {.learning_rate = 0.03}}, {"learning_rate 0.01 0.03"}},
      {{.adam = {.learning_rate = 0.01, .epsilon_place = AdamEpsilon::before_correction}},
       {"epsilon_before_correction false true"}},
      {{.norm = {.momentum = 0.9, .epsilon = 1e-5, .stored_variance = StoredVariance::biased}},
       {"epsilon 0.001 1e-05", "momentum 0.99 0.9", "stored_variance corrected biased"}},
  };
  for (const auto& [settings, expected] : cases) {
    const Scratch scratch;
    EXPECT_EQ(settings_named(check(scenario_of(net()), {.record = foreign_record(scratch / "run", settings)})),
              expected);
  }
}

TEST(Conventions, TwoRecordsOfAKnownScenarioAreToldApart) {
  const Scratch scratch;
  const fs::path left = foreign_record(scratch / "left", {.norm = {.momentum = 0.9}});
  const fs::path right = foreign_record(scratch / "right", {.norm = {.momentum = 0.8}});
  EXPECT_THAT(settings_named(compare(left, right, {.scenarios = {scenario_of(net())}})),
              ElementsAre("momentum 0.9 0.8"));
}

TEST(Conventions, PaddingAndTheResizeGridAreToldApart) {
  const auto pictured = [](Padding padding, Grid grid) {
    return scenario_of(net([=](Net& net, const Tensor& x, const Tensor& y) {
      const Tensor image = resize(reshape(x, {12, 2, 2, 1}), 4, {.grid = grid});
      return plain_body(net, flatten(conv2d(image, ones({3, 3, 1, 1}), {}, {.stride = 2, .padding = padding})), y);
    }));
  };
  const Scratch scratch;
  record(pictured(1, Grid::half_pixel), scratch / "padded");
  record(pictured(Padding::same, Grid::align_corners), scratch / "aligned");
  const Scenario ours = pictured(Padding::same, Grid::half_pixel);
  EXPECT_THAT(settings_named(check(ours, {.record = scratch / "padded"})), ElementsAre("padding same symmetric"));
  EXPECT_THAT(settings_named(check(ours, {.record = scratch / "aligned"})),
              ElementsAre("grid half_pixel align_corners"));
  record(ours, scratch / "ours");
  EXPECT_THAT(settings_named(check(pictured(1, Grid::half_pixel), {.record = scratch / "ours"})),
              ElementsAre("padding symmetric same"));
}

}  // namespace
}  // namespace lockstep::parity
