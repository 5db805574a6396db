#include "lockstep/detail/require.hpp"

#include <algorithm>

#include "ops/support.hpp"

namespace lockstep::detail {
namespace {

struct RequireAll {
  static constexpr std::string_view name = "require_all";
  std::string complaint;

  void attributes(AttributeVisitor& visit) { visit("complaint", complaint); }
  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.differentiable_outputs = 0, .effect = true}; }
  Types infer(TypeSpan inputs) const {
    require(inputs[0].dtype == DType::boolean, "needs a boolean mask, not ", inputs[0]);
    return {inputs[0]};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    return {.run = [cause = complaint, count = inputs[0].shape.count()](const Operands& operands) {
      const auto* mask = operands.input<bool>(0);
      require(std::all_of(mask, mask + count, std::identity()), cause);
      std::fill_n(operands.output<bool>(0), count, true);
    }};
  }
};

}  // namespace

Tensor require_all(const Tensor& mask, std::string complaint) {
  return detail::bind(RequireAll{std::move(complaint)}, {mask});
}

}  // namespace lockstep::detail
