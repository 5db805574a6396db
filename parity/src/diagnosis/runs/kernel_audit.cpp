#include "diagnosis/runs/kernel_audit.hpp"

#include <algorithm>

#include "diagnosis/proof.hpp"
#include "lockstep/grad.hpp"
#include "sides/program/replay.hpp"
#include "trace/signature.hpp"

namespace lockstep::parity {
namespace {

using detail::Op;
using detail::TensorSpan;

/// Relative to an op's operands and results; a correct f32 kernel stays far below it.
constexpr double gross_error = 3e-5;

Finding fault_at(const Place& place, Which side, const KernelFault& fault) {
  Finding finding{fault, std::string(place.path.empty() ? "step" : place.path), {}, side};
  finding.sources[side] = place.source;
  return finding;
}

/// The output of every op of a replay, those of sweeps included.
struct Outputs {
  Tensors tensors;
  std::vector<std::pair<std::string, Place>> makers;
  Values results;
};

Outputs all_outputs(const Turn& turn, Mode mode) {
  Outputs found;
  const auto keep = [&](const Op& op, TensorSpan inputs) {
    Tensors outputs = detail::bind_all(op, inputs);
    found.tensors.insert(found.tensors.end(), outputs.begin(), outputs.end());
    found.makers.resize(found.tensors.size(), {std::string(op.name()), place_of(detail::context().site)});
    return outputs;
  };
  found.results = replay_with(turn.trace(), {.gradients = turn.given_gradients, .whole = true},
                              {.intercept = keep, .mode = mode, .kept = &found.tensors});
  return found;
}

/// The first result in the data's flow whose bits an eager replay does not give.
std::optional<Key> first_unreproduced(const Turn& turn) {
  const FlowOrder order = flow_order(turn.trace());
  std::optional<Key> first;
  for (const auto& [key, tensor] : replay_with(turn.trace(), {.gradients = turn.given_gradients}, {})) {
    const Tensor* own = find(turn.after, key);
    if (own == nullptr || same_bits(sketch(*own), tensor)) continue;
    if (!first || order.results.at(key) < order.results.at(*first)) first = key;
  }
  return first;
}

/// Runs the side's mode and eager mode op by op.
std::optional<Finding> find_unsteady_kernel(const Turn& turn, Which side, Mode mode, bool is_explained) {
  const std::optional<Key> key = first_unreproduced(turn);
  if (!key) return std::nullopt;
  const Outputs own = all_outputs(turn, mode);
  const Outputs eager = all_outputs(turn, Mode::eager);
  const auto [ours, theirs] = std::ranges::mismatch(
      own.tensors, eager.tensors, [](const Tensor& one, const Tensor& other) { return same_bits(one, other); });
  if (ours == own.tensors.end() || theirs == eager.tensors.end()) {
    const Trace& trace = turn.trace();
    // A replay has its loops unrolled, and so adds up their gradients in another order.
    if (trace.steered && is_explained) return std::nullopt;
    const auto result = std::ranges::find_if(
        trace.nodes, [&](const Node& node) { return node.kind == Node::Kind::result && node.key == key; });
    return fault_at({layer_of(*key), trace[result->inputs[0].node].place.source}, side,
                    {KernelFault::Kind::unreproduced, to_string(*key), turn.after.at(*key), eager.results.at(*key)});
  }
  const auto& maker = own.makers[ours - own.tensors.begin()];
  const Finding finding = fault_at(maker.second, side, {KernelFault::Kind::unsteady, maker.first, *ours, *theirs});
  std::size_t position = 0;
  const auto patch = [&](const Op& op, TensorSpan inputs) {
    Tensors outputs = detail::bind_all(op, inputs);
    for (Tensor& output : outputs) {
      const Tensor& right = eager.tensors.at(position++);
      if (op.name() == maker.first) output = is_floating(output.dtype()) ? in_place_of(output, right) : right;
    }
    return outputs;
  };
  const Values patched =
      replay_with(turn.trace(), {.gradients = turn.given_gradients, .whole = true}, {.intercept = patch, .mode = mode});
  return prove(finding, tried(Evidence::replay, together_if(same_bits(*ours, *theirs)),
                              together_if(!Comparison(patched, eager.results).diverged())));
}

Tensors in_f64(const Op& op, TensorSpan inputs) {
  Tensors wide;
  for (const Tensor& input : inputs) wide.push_back(in_dtype(stop_gradient(input), DType::f64));
  return detail::bind_all(in_dtype(op, DType::f64), wide);
}

/// The first op whose f32 result is far from what f64 makes of the same inputs.
std::optional<Finding> find_inaccurate_kernel(const Turn& turn, Which side, Tolerance& tolerance) {
  std::optional<Finding> found;
  const auto audit = [&](const Op& op, TensorSpan inputs) {
    Tensors outputs = detail::bind_all(op, inputs);
    if (outputs[0].dtype() != DType::f32 || is_in_bf16(op) ||
        (found && std::get<KernelFault>(found->what).name != op.name()))
      return outputs;
    const Tensors exact = in_f64(op, inputs);
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      const double size = std::max(root_mean_square(exact[index]), inputs.empty() ? 0 : root_mean_square(inputs[0]));
      if (!found && distance(outputs[index], exact[index]).rms > gross_error * size) {
        found = fault_at(place_of(detail::context().site), side,
                         {KernelFault::Kind::inaccurate, std::string(op.name()), host_value(outputs[index]),
                          host_value(exact[index])});
      }
      if (found && outputs[index].dtype() == DType::f32)
        outputs[index] = in_place_of(outputs[index], in_dtype(exact[index], DType::f32));
    }
    return outputs;
  };
  const Values patched = replay_with(turn.trace(), {.gradients = tolerance.gradients()}, {audit});
  if (!found) return std::nullopt;
  Comparison comparison(patched, replay_with(turn.trace(), {DType::f64, tolerance.gradients()}, {}));
  tolerance.excuse(comparison);
  return prove(*found, tried(Evidence::replay, Outcome::apart, together_if(!comparison.diverged())));
}

}  // namespace

void audit_kernels(const Turn& turn, Which side, Mode mode, Tolerance& tolerance, Diagnosis& diagnosis) {
  try {
    std::optional<Finding> found = find_unsteady_kernel(turn, side, mode, !diagnosis.findings.empty());
    const bool narrower =
        turn.precision.dtype == DType::f32 && tolerance.step()[opposite(side)].precision.dtype == DType::f64;
    if (!found && narrower && diagnosis.findings.empty()) found = find_inaccurate_kernel(turn, side, tolerance);
    if (!found) return;
    diagnosis.complete = diagnosis.complete && found->confirmed();
    diagnosis.findings.push_back(std::move(*found));
  } catch (const Error& error) {
    diagnosis.complete = false;
    diagnosis.notes.emplace_back(note::ReplayFailed{error.what()});
  }
}

}  // namespace lockstep::parity
