#include <cmath>

#include "faults/programs/script.hpp"
#include "lockstep/detail/op.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::faults {
namespace {

enum class Flaw { none, approximate_root, last_element, negative_inputs };

template <class Real>
void squash_all(const detail::Operands& operands, std::int64_t count, Flaw flaw) {
  const Real* const input = operands.input<Real>(0);
  Real* const output = operands.output<Real>(0);
  for (std::int64_t index = 0; index < count; ++index) {
    const Real x = input[index];
    Real y = x / std::sqrt(1 + x * x);
    if (flaw == Flaw::approximate_root) y *= static_cast<Real>(1 + 0x1p-10);
    if (flaw == Flaw::last_element && index == count - 1) y = x;
    if (flaw == Flaw::negative_inputs && x < 0) y *= static_cast<Real>(0.98);
    output[index] = y;
  }
}

/// All versions have one name, one gradient rule and no attributes: only their results tell them apart.
template <Flaw flaw>
struct Squash {
  // As a function, the name stays out of the list that the op table must cover.
  static std::string_view name() { return "squash"; }
  static detail::Traits traits() { return {.keeps_inputs = 1}; }
  static detail::Types infer(detail::TypeSpan inputs) { return {inputs[0]}; }
  static Tensors gradient(const detail::Backward& backward) {
    return {backward.gradient() * pow(1 + square(backward.inputs[0]), -1.5)};
  }
  static detail::Kernel prepare(detail::TypeSpan inputs, detail::TypeSpan /*outputs*/) {
    const auto run = inputs[0].dtype == DType::f32 ? squash_all<float> : squash_all<double>;
    return {.run = [run, count = inputs[0].shape.count()](const detail::Operands& operands) {
      run(operands, count, flaw);
    }};
  }
};

}  // namespace

Tensor Script::squash(const Tensor& x, Line line) {
  const detail::CalledFrom from({own(line), ""});
  if (edit({"an op written out"}, line) != nullptr) return x * rsqrt(1 + square(x));
  const Edit* found = edit({"a flawed kernel", CauseKind::kernel}, line);
  if (found == nullptr) return detail::bind(Squash<Flaw::none>{}, {x});
  return detail::bind(found->one_of<detail::Op>({Squash<Flaw::approximate_root>{}, Squash<Flaw::last_element>{},
                                                 Squash<Flaw::negative_inputs>{}}),
                      {x});
}

}  // namespace lockstep::faults
