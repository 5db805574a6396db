#include "ops/op_table.hpp"

#include <gmock/gmock.h>

#include "lockstep/detail/executor.hpp"
#include "lockstep/initializer.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::parity {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(OpTable, EveryRowPassesAndEveryOpHasOne) {
  const std::vector<OpResult> results = check_ops({});
  for (const OpResult& result : results) {
    EXPECT_EQ(result.failure, "") << result.name << ": f32 " << result.f32_error << ", gradients "
                                  << ::testing::PrintToString(result.gradient_errors);
  }
  EXPECT_THAT(ops_without_row(results), IsEmpty());
}

TEST(OpTable, AnOpWithoutARowIsNamed) {
  std::vector<OpRow> rows = op_rows();
  rows.resize(1);
  EXPECT_THAT(ops_without_row({check_op(rows[0])}), Contains("batch_norm_second_gradient"));
}

/// exp, whose gradient rule treats its result as a constant from the given order on.
Tensor exp_right_below(int order, const Tensor& x) {
  if (order == 1) return stop_gradient(exp(x));
  return custom_gradient(exp(x), {x}, [order](const Tensor& gradient, const Tensors& inputs, const Tensor&) -> Tensors {
    return {gradient * exp_right_below(order - 1, inputs[0])};
  });
}

TEST(OpTable, ARuleThatIsWrongFromSomeOrderFailsAtThatOrder) {
  for (const int order : {1, 2, 3}) {
    const OpRow row{"exp", {{{5}}}, [order](const Tensors& x) -> Tensors { return {exp_right_below(order, x[0])}; }};
    EXPECT_THAT(check_op(row).failure, HasSubstr("order " + std::to_string(order)));
  }
}

TEST(OpTable, AFunctionThatLosesItsDigitsInF32Fails) {
  const OpRow row{"cancel", {{{5}}}, [](const Tensors& x) -> Tensors { return {x[0] + 1e4 - 1e4}; }, true};
  EXPECT_EQ(check_op(row).failure, "f32 does not match f64");
}

/// A library op under another declaration.
struct Redeclared {
  detail::Op op;
  std::optional<detail::Numerics> claimed;

  std::string_view name() const { return "redeclared"; }
  void attributes(detail::AttributeVisitor& visit) const {
    std::string inner(op.name());
    visit("op", inner);
  }
  std::optional<detail::Numerics> numerics() const { return claimed; }
  detail::Types infer(detail::TypeSpan inputs) const { return op.infer(inputs); }
  detail::Kernel prepare(detail::TypeSpan inputs, detail::TypeSpan outputs) const {
    return op.prepare(inputs, outputs);
  }
};

std::string with_claim(std::optional<detail::Numerics> claimed, const OpFunction& function) {
  struct Redeclaring : detail::StackedExecutor {
    Tensors apply(const detail::Op& op, detail::TensorSpan inputs, detail::TypeSpan outputs) override {
      return StackedExecutor::apply(Redeclared{op, claim}, inputs, outputs);
    }
    std::optional<detail::Numerics> claim;
  };
  const auto redeclared = [&](const Tensors& x) {
    Redeclaring executor;
    executor.claim = claimed;
    return function(x);
  };
  Sampler sampler(1);
  return false_claim(redeclared, {sampler.normal({400}), sampler.normal({400})});
}

TEST(OpTable, AnOpMustDeclareItsNumericsTruly) {
  using detail::exact_op;
  const auto difference = [](const Tensors& x) -> Tensors { return {x[0] - x[1]}; };
  EXPECT_EQ(with_claim(exact_op, difference), "");
  EXPECT_THAT(with_claim(std::nullopt, difference), HasSubstr("declares no numerics"));
  EXPECT_THAT(with_claim(exact_op.commuting(), difference), HasSubstr("does not commute"));
  EXPECT_THAT(with_claim(exact_op, [](const Tensors& x) -> Tensors { return {gelu(x[0])}; }),
              HasSubstr("is not exact"));
  EXPECT_THAT(with_claim(exact_op, [](const Tensors& x) -> Tensors { return {abs(x[0])}; }), HasSubstr("has a kink"));
  EXPECT_THAT(with_claim(exact_op, [](const Tensors& x) -> Tensors { return {maximum(x[0], x[1])}; }),
              HasSubstr("has a kink"));
}

}  // namespace
}  // namespace lockstep::parity
