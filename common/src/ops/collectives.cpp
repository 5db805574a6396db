#include <cstring>

#include "lockstep/detail/ranks.hpp"
#include "ops/support.hpp"

namespace lockstep::detail {
namespace {

struct SumOverRanks {
  static constexpr std::string_view name = "sum_over_ranks";
  std::string about;

  void attributes(AttributeVisitor& visit) { visit("about", about); }
  Numerics numerics() const { return inexact_op; }
  Traits traits() const { return {.effect = true}; }
  Types infer(TypeSpan inputs) const {
    require_same_dtype(inputs);
    require(inputs[0].dtype != DType::boolean, "needs numbers, not ", inputs[0], "; convert it with `cast`");
    return {inputs.begin(), inputs.end()};
  }
  Tensors gradient(const Backward& backward) const {
    Tensors given;
    for (std::size_t index = 0; index < backward.outputs.size(); ++index) {
      given.push_back(backward.gradient_or_zeros(index));
    }
    return sum_over_ranks(given, "a gradient");
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const std::string subject = text(name, '\n', about, about.empty() ? "" : "\n", join(inputs, "\n"));
    Kernel kernel{.run = [subject, types = Types(inputs.begin(), inputs.end())](const Operands& operands) {
      run(subject, types, operands);
    }};
    for (std::size_t index = 0; index < inputs.size(); ++index) kernel.overwrites.push_back({index, index});
    return kernel;
  }

  static void run(std::string_view subject, const Types& types, const Operands& operands) {
    const Replica* replica = current_replica();
    std::vector<Summand> summands;
    for (std::size_t index = 0; index < types.size(); ++index) {
      const Summand summand{operands.inputs[index], operands.outputs[index], types[index].shape.count()};
      if (summand.count == 0) continue;
      summands.push_back(summand);
      if (replica == nullptr) std::memmove(summand.total, summand.own, types[index].bytes());
    }
    if (replica != nullptr) replica->ranks.sum(subject, types[0].dtype, summands);
  }
};

}  // namespace

Tensors sum_over_ranks(const Tensors& tensors, std::string about) {
  return tensors.empty() ? tensors : bind_all(SumOverRanks{std::move(about)}, tensors);
}

Tensor mean_over_ranks(const Tensor& x) {
  if (!is_floating(x.dtype())) fail("mean_over_ranks", text("needs f32 or f64, not ", x.type()));
  const Replica* replica = current_replica();
  if (replica == nullptr) return x;
  const Tensor share = cast(replica->share.value(), x.dtype());
  return sum_over_ranks({where(share > 0, x, 0) * share}).front();
}

}  // namespace lockstep::detail
