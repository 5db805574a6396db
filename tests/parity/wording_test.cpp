// Whether a report names what the user wrote, once, and at the user's line.
#include <cmath>

#include "parity/programs.hpp"

namespace lockstep::parity {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

struct RmsNorm : Layer<RmsNorm> {
  Tensor forward(const Tensor& x) { return x * rsqrt(mean(square(x), {-1}, KeepAxes::yes) + 1e-5); }
};

struct Gate : Layer<Gate> {
  Tensor forward(const Tensor& x, const Tensor& opening) { return x * sigmoid(opening) + opening; }
};

/// More layers for a `Net`, of which one can have another name.
struct Parts : Layer<Parts> {
  explicit Parts(const char* name) : inner(add<Dense>(name, {.units = 4})) {}
  static inline const std::string inner_line = line_at(-1);

  Tensor forward(const Tensor& x) { return dropout(inner(x), Phase::train); }

  Dense& inner;
  Dropout& dropout = add<Dropout>("dropout", {.rate = 0.3});
  RmsNorm& rms = add<RmsNorm>("rms");
  Gate& gate = add<Gate>("gate");
};

using Features = std::function<Tensor(Net& net, Parts& parts, const Tensor& x)>;

const std::string parts_line = line_at(7);
ProgramFactory with(const Features& features, const char* name = "parts", const char* inner = "inner") {
  return [=](const Setup& setup) {
    const auto parts = std::make_shared<Parts*>();
    auto program = net([=](Net& net, const Tensor& x, const Tensor& y) {
      return plain_body(net, features(net, **parts, x), y);
    })(setup);
    *parts = &program->model.add<Parts>(name, inner);
    return program;
  };
}

Tensor through_parts(Net& /*net*/, Parts& parts, const Tensor& x) { return parts(x); }

TEST(Wording, AWrongArgumentIsBlamedOnTheCall) {
  const std::string line = line_at(4);
  const auto first = [](bool slip) {
    return with([=](Net&, Parts& parts, const Tensor& x) {
      const Tensor seen = x + parts.inner(x);
      return seen + parts.rms(slip ? x : seen);
    });
  };
  const Cause cause = sole_cause(check_pair(first(false), first(true)));
  EXPECT_THAT((std::vector{cause.site, cause.source, cause.right}), ElementsAre("parts/rms", line, "input/x"));
  EXPECT_THAT(cause.left, HasSubstr("the result of add"));
}

TEST(Wording, SoIsALaterArgumentThatLeavesTheRightOneUnused) {
  const std::string line = line_at(4);
  const auto second = [](bool slip) {
    return with([=](Net&, Parts& parts, const Tensor& x) {
      const Tensor opening = tanh(x);
      return parts.gate(2 * x, slip ? x : opening);
    });
  };
  EXPECT_EQ(sole_cause(check_pair(second(false), second(true))).source, line);
}

TEST(Wording, FunctionsAreNamedAsTheUserCalledThem) {
  const auto told = [](const std::function<Tensor(const Tensor&)>& left,
                       const std::function<Tensor(const Tensor&)>& right) {
    const auto program = [](const auto& function) {
      return with([=](Net&, Parts&, const Tensor& x) { return function(x); });
    };
    const Cause cause = sole_cause(check_pair(program(left), program(right)));
    return cause.left + " | " + cause.right;
  };
  using X = const Tensor&;
  EXPECT_EQ(told([](X x) { return repeat(x, 2, 1); }, [](X x) { return tile(x, {1, 2}); }), "repeat | tile");
  EXPECT_EQ(told([](X x) { return relu(x); }, [](X x) { return leaky_relu(x, 0.1); }), "relu | leaky_relu");
  EXPECT_EQ(told([](X x) { return clip(x, 0, 1); }, [](X x) { return sigmoid(x); }), "clip | sigmoid");
  EXPECT_EQ(told([](X x) { return x + sum(x, {0}); }, [](X x) { return x + 2; }), "sum | the constant 2");
  EXPECT_EQ(told([](X x) { return x * variance(x); }, [](X x) { return x * norm2(x); }), "variance | norm2");
  EXPECT_EQ(told([](X x) { return repeat(x, 2, 1); }, [](X x) { return repeat(x, 3, 1); }),
            "repeat, giving [12, 8] | repeat, giving [12, 12]");
}

TEST(Wording, ARenamedLayerIsOneCauseAtItsName) {
  const Report report = check_pair(with(through_parts), with(through_parts, "parts", "first"));
  const Cause cause = sole_cause(report);
  EXPECT_THAT((std::vector{cause.left, cause.right, cause.source}),
              ElementsAre("parts/inner", "parts/first", Parts::inner_line));
  EXPECT_TRUE(report.first->tensors.at(0).absent || report.first->tensors.back().absent);

  const Cause outer = sole_cause(check_pair(with(through_parts), with(through_parts, "front")));
  EXPECT_THAT((std::vector{outer.left, outer.right, outer.source}), ElementsAre("parts", "front", parts_line));
}

TEST(Wording, AFrozenLayerIsToldAtTheLineThatFrozeIt) {
  const std::string line = line_at(2);
  const auto freezing = [](Net& net, const Tensor& x, const Tensor& y) {
    net.hidden.freeze();
    return plain_body(net, x, y);
  };
  const Cause cause = sole_cause(check_pair(net(), net(freezing)));
  EXPECT_THAT((std::vector{cause.site, cause.right, cause.source}), ElementsAre("hidden", "frozen", line));
}

TEST(Wording, ARenameHidesNoOtherCause) {
  const auto doubled = [](Net&, Parts& parts, const Tensor& x) { return parts(x * 2); };
  const Report report = check_pair(with(through_parts), with(doubled, "front"));
  EXPECT_THAT(report.causes, testing::UnorderedElementsAre(testing::Field(&Cause::subject, "name"),
                                                           testing::Field(&Cause::subject, "factor")));
  EXPECT_TRUE(report.explained);
}

TEST(Wording, OptionsCanRenameAndIgnore) {
  const Report renamed =
      check(with(through_parts), with(through_parts, "front"), batch_of, {.steps = 3, .rename = {{"front", "parts"}}});
  EXPECT_EQ(renamed.verdict, Verdict::identical) << renamed;
  EXPECT_THAT(renamed.notes, Contains(HasSubstr("own param/parts/inner/kernel differed")));

  const ProgramFactory biased = net(plain_body, {.norm = {.stored_variance = StoredVariance::biased}});
  const Report ignored = check(net(), biased, batch_of, {.steps = 3, .ignore = {"*/moving_variance"}});
  EXPECT_TRUE(ignored) << ignored;
  EXPECT_THAT(ignored.notes, Contains("Left out: */moving_variance."));
}

TEST(Wording, AValueThatOneSideLacksIsShownAsAbsent) {
  Report report{.verdict = Verdict::diverged,
                .first = FirstDivergence{1, "loss/aux", {{.name = "loss/aux", .absent = true}}}};
  report.losses = {{"aux", {0.5}, {std::nan("")}}};
  EXPECT_THAT(to_text(report), AllOf(testing::ContainsRegex("loss/aux +absent"),
                                     testing::ContainsRegex("right +- +absent"), Not(HasSubstr("NaN"))));
}

TEST(Wording, ANaNIsBlamedOnTheOpThatMadeItAndNotOnAMask) {
  const std::string line = line_at(3);
  const auto entropy = [](Net&, Parts&, const Tensor& x) {
    const Tensor log_shares = log_softmax(where(arange(4) < 3, x, -INFINITY));
    return exp(log_shares) * log_shares;
  };
  const HealthFinding finding = check(with(entropy), batch_of, {.steps = 1}).health.at(0);
  EXPECT_EQ(finding.source, line);
  EXPECT_THAT(finding.detail,
              HasSubstr("multiply made a NaN from an infinity, which comes from a constant at " + line_at(-5)));
}

TEST(Wording, AMaskInABufferIsNoDivergenceButAnOverflowIs) {
  const auto keeping = [](double first, double growth) {
    return with([=](Net&, Parts& parts, const Tensor& x) {
      const Variable mask = parts.statistic(
          "mask", {4}, [=](const Shape& shape, Sampler&) { return from_values({0, 0, 0, first}, shape); });
      mask.assign(mask * growth);
      return softmax(x + mask);
    });
  };
  EXPECT_EQ(check(keeping(-INFINITY, 1), batch_of, {.steps = 2}).verdict, Verdict::identical);
  EXPECT_TRUE(check(keeping(-INFINITY, 1), batch_of, {.steps = 2, .right = {Mode::eager, DType::f64}}));
  EXPECT_FALSE(check(keeping(-1e30, 1e30), batch_of, {.steps = 2}));
}

TEST(Wording, ANormThatOneSideUpdatesTwiceIsCountedAndNeitherIsBlamed) {
  const auto again = [](std::optional<Phase> phase) {
    return net([=](Net& net, const Tensor& x, const Tensor& y) {
      Tensor normed = net.norm(net.hidden(x), Phase::train);
      if (phase) normed = net.norm(normed, *phase);
      return net.descend(mean(square(net.head(normed) - y)));
    });
  };
  for (const std::optional<Phase> left : {std::optional<Phase>(), {Phase::batch_stats}}) {
    const Cause cause = sole_cause(check_pair(again(left), again(Phase::train)));
    EXPECT_THAT(cause.advice,
                AllOf(HasSubstr("the left updates the moving statistics of norm once, and the right twice"),
                      Not(HasSubstr("use Phase"))));
    EXPECT_EQ(cause.right_source, line_at(-9));
  }
}

TEST(Wording, FoldedFramesAgainstSingleOnesNameTheOption) {
  const auto framed = [](Frames frames) {
    return net([=](Net& net, const Tensor& x, const Tensor& y) {
      const Tensor clips = time_distributed(net.norm, reshape(net.hidden(x), {4, 3, 6}), frames, Phase::train);
      return net.descend(mean(square(net.head(reshape(clips, {12, 6})) - y)));
    });
  };
  const Cause cause = sole_cause(check_pair(framed(Frames::folded), framed(Frames::frame_by_frame)));
  EXPECT_THAT((std::vector{cause.left, cause.right, cause.source}),
              ElementsAre("Frames::folded", "Frames::frame_by_frame", line_at(-5)));

  const auto layered = [](Frames frames) -> ProgramFactory {
    return [=](const parity::Setup& setup) {
      const auto layer = std::make_shared<TimeDistributed<BatchNorm>*>();
      auto program = net([=](Net& net, const Tensor& x, const Tensor& y) {
        return plain_body(net, reshape((**layer)(reshape(x, {4, 3, 4}), Phase::train), {12, 4}), y);
      })(setup);
      *layer = &program->model.add<TimeDistributed<BatchNorm>>("frames", {.frames = frames});
      return program;
    };
  };
  const Cause option = sole_cause(check_pair(layered(Frames::folded), layered(Frames::frame_by_frame)));
  EXPECT_THAT((std::vector{option.left, option.right, option.source}),
              ElementsAre("Frames::folded", "Frames::frame_by_frame", line_at(-5)));
}

}  // namespace
}  // namespace lockstep::parity
