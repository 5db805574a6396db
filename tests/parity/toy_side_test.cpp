// A side that shares nothing with Lockstep's runtime: five ops on plain numbers, with the backward pass spelled out.
#include <gmock/gmock.h>

#include "check/run_sides.hpp"
#include "report/build.hpp"

namespace lockstep::parity {
namespace {

using Numbers = std::vector<double>;

class ToyReplayer final : public Replayer {
 public:
  Values replay(const Trace& trace, const ReplayRequest& /*request*/) const override {
    Numbers numbers;
    Values results;
    for (const Node& node : trace.nodes) {
      const auto input = [&](std::size_t slot) { return numbers.at(node.inputs.at(slot).node); };
      const std::string_view op = node.op ? node.op->name : "";
      numbers.push_back(node.kind == Node::Kind::data ? *static_cast<const double*>(node.payload.get())
                        : op == "plus"                ? input(0) + input(1)
                        : op == "minus"               ? input(0) - input(1)
                        : op == "times"               ? input(0) * input(1)
                        : op == "squared"             ? input(0) * input(0)
                        : op == "scaled"              ? input(0) * std::get<double>(*node.op->find("by"))
                                                      : input(0));
      if (node.kind == Node::Kind::result) results.emplace(*node.key, scalar(numbers.back(), DType::f64));
    }
    return results;
  }
};

struct Variant {
  /// Of the error, in the gradient; 2 is right.
  double slope = 2;
  std::int64_t slope_from_step = 1;
  bool squares_by_product = false;
  bool climbs = false;
  std::int64_t last_step = 100;
};

/// Fits w x = 6 x by gradient descent.
class ToyRun final : public Run {
 public:
  explicit ToyRun(const Variant& variant) : variant_(variant) {}

  std::optional<Turn> step(const Cue& /*cue*/) override {
    if (++step_ > variant_.last_step) return std::nullopt;
    trace_ = {};
    const Value x = data({Group::input, "x"}, 0.5 * static_cast<double>(step_));
    const Value w = data({Group::param, "w"}, weight_);
    const Value error = op(1, "minus", {op(1, "times", {w, x}), op(1, "scaled", {x}, 6)});
    result({Group::loss, "loss"},
           variant_.squares_by_product ? op(2, "times", {error, error}) : op(2, "squared", {error}));
    const Value gradient =
        op(3, "times", {op(3, "scaled", {error}, step_ < variant_.slope_from_step ? 2 : variant_.slope), x});
    result({Group::grad, "w"}, gradient);
    result({Group::param, "w"}, op(5, variant_.climbs ? "plus" : "minus", {w, op(4, "scaled", {gradient}, 0.1)}));

    Turn turn{.step = step_, .after = replayer_.replay(trace_, {}), .precision = {DType::f64}, .replayer = &replayer_};
    turn.make_trace = [this](const Turn& /*own*/) { return trace_; };
    weight_ = turn.after.at({Group::param, "w"}).item();
    return turn;
  }
  SideSummary summary() const override { return {"toy"}; }

 private:
  Value add(Node node) {
    trace_.nodes.push_back(std::move(node));
    return {trace_.size() - 1};
  }
  Value data(const Key& key, double value) {
    return add({.kind = Node::Kind::data,
                .key = key,
                .data = scalar(value, DType::f64),
                .payload = std::make_shared<double>(value)});
  }
  Value op(int line, std::string_view name, std::vector<Value> inputs, std::optional<double> by = std::nullopt) {
    OpInfo info{.name = name,
                .numerics = name == "plus" || name == "times" ? detail::exact_op.commuting() : detail::exact_op};
    if (by) info.attributes = {{"by", *by}};
    return add({.kind = Node::Kind::op,
                .inputs = std::move(inputs),
                .place = {"fit", {"toy.txt", line}},
                .op = std::make_shared<OpInfo>(info)});
  }
  void result(const Key& key, Value value) { add({.kind = Node::Kind::result, .inputs = {value}, .key = key}); }

  Variant variant_;
  ToyReplayer replayer_;
  Trace trace_;
  std::int64_t step_ = 0;
  double weight_ = 1;
};

Report check_toys(const Variant& left, const Variant& right) {
  ToyRun ours(left);
  ToyRun theirs(right);
  return build_report(check_runs(ours, theirs, {.steps = 5}));
}

TEST(ToySide, ARewritingPassesAndTheRunEndsWithTheShorterSide) {
  const Report report = check_toys({}, {.squares_by_product = true, .last_step = 2});
  EXPECT_EQ(report.verdict, Verdict::identical);
  // w = 1, x = 0.5: the error is -2.5, and w becomes 1.25. Then x = 1, and the error is -4.75.
  EXPECT_THAT(report.losses.at(0).right, testing::ElementsAre(6.25, 22.5625));
  EXPECT_THROW(check_toys({}, {.last_step = 0}), Error);
}

TEST(ToySide, AFaultIsProvedAndARewritingBesideItIsCleared) {
  const Report report = check_toys({}, {.slope = 2.002, .slope_from_step = 3, .squares_by_product = true});
  ASSERT_EQ(report.causes.size(), 1) << report;
  const Cause& cause = report.causes[0];
  EXPECT_THAT((std::vector{report.first->name, cause.source, cause.subject, cause.left, cause.right}),
              testing::ElementsAre("grad/w", "toy.txt:3", "by", "2", "2.002"));
  EXPECT_EQ(cause.step, 3);
  EXPECT_EQ(report.judged_steps, 3);
  EXPECT_TRUE(cause.confirmed && report.explained);
}

TEST(ToySide, AnotherOpIsNamedOnBothSides) {
  const Report report = check_toys({}, {.climbs = true});
  ASSERT_EQ(report.causes.size(), 1) << report;
  EXPECT_THAT((std::vector{report.causes[0].source, report.causes[0].left, report.causes[0].right}),
              testing::ElementsAre("toy.txt:5", "minus", "plus"));
}

}  // namespace
}  // namespace lockstep::parity
