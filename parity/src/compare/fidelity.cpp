#include "compare/fidelity.hpp"

#include <algorithm>

#include "compare/tolerance.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

/// One result of the real run.
struct RealResult {
  Key key;
  Value value;
  /// The data with its real value, or for a loss or an output its sketch; and with its real value before the step.
  std::variant<Value, Tensor> real;
  std::optional<Value> start;
  const StateTensor* tensor = nullptr;

  Tensor found;
  Sketch exact;
  double change = 0;
};

void give_real(const Step& step, Value value, std::map<Value, Value>& given) {
  const std::optional<Value> real = step.real(value);
  // Ops on a sparse tensor cannot take the dense one that was saved.
  if (real && *real != value && !payload_of(step.trace[real->node]).stored->description().contains("sparse"))
    given.emplace(value, *real);
}

bool is_compiled(const Node& node) { return node.op && node.op->name == compiled_op; }

std::vector<RealResult> real_results(const Step& step) {
  std::vector<RealResult> results;
  results.reserve(step.losses.size() + step.state.size());
  for (const Loss& loss : step.losses)
    results.push_back({{Group::loss, "loss"}, loss.value, from_values({loss.real}, {1}, DType::f64)});
  for (const Output* output : traced_floats(step))
    results.push_back(
        {{Group::output, to_string(innermost(output->site->lines))}, *output->value, output->real.whole.values});
  const auto add = [&](Key key, Value value, std::optional<Value> start, const StateTensor* tensor) {
    const std::optional<Value> real = step.real(value);
    if (real && *real != value &&
        ulp_of(format_of(step.trace, value)) + (format_of(step.trace, value) == "float64") > 0)
      results.push_back({std::move(key), value, *real, start ? step.real(*start) : std::nullopt, tensor});
  };
  for (const std::vector<StateTensor>* tensors : {&step.state, &step.kept}) {
    for (const StateTensor& tensor : *tensors) {
      if (tensor.gradient) add({Group::grad, tensor.name}, *tensor.gradient, {}, nullptr);
      for (const auto& [name, slot] : tensor.slots) add({Group::opt, tensor.name + '/' + name}, slot, {}, nullptr);
      if (!tensor.gradient && !tensor.changed) continue;
      add({tensor.is_parameter ? Group::param : Group::state, tensor.name}, tensor.after,
          tensor.gradient ? tensor.before : tensor.lineage.earlier, &tensor);
    }
  }
  return results;
}

/// Values that are not finite in both count as equal, and in one as infinitely far apart.
double gap_between(const Tensor& one, const Tensor& other) {
  const bool finite = std::isfinite(largest_magnitude(one));
  if (one.shape() != other.shape() || finite != std::isfinite(largest_magnitude(other))) return INFINITY;
  return finite ? distance(one, other).rms : 0;
}

class FidelityTest {
 public:
  explicit FidelityTest(const Script& script)
      : script_(script),
        step_(script.as_run()),
        results_(real_results(step_)),
        given_(real_weights_and_gradients(step_)) {}

  Fidelity run() {
    if (results_.empty() || is_plainly_reproduced()) return std::move(fidelity_);
    replay_exactly();
    std::vector<Damage> gradients;
    for (const RealResult& result : results_) {
      if (result.key.group == Group::grad || result.key.group == Group::output)
        gradients.push_back({gap_between(result.found, result.exact.values), result.exact.root_mean_square()});
    }
    fidelity_.gradient_error = mean_damage(gradients);
    std::erase_if(results_, [&](const RealResult& result) {
      return is_compiled(step_.trace[result.value.node]) ||
             gap_between(result.found, result.exact.values) <= plain_gap(result);
    });
    if (!results_.empty()) replay_as_it_ran();
    return std::move(fidelity_);
  }

 private:
  /// In f32 a replay mostly gives the real bits, in half the time of f64. The shadow then shows how far they are from
  /// exact.
  bool is_plainly_reproduced() {
    if (step_.coarsest_ulp > ulp || step_.predicts()) return false;
    const auto is_real = [&](const RealResult& result) { return !is_compiled(step_.trace[result.value.node]); };
    if (!std::ranges::all_of(results_, is_real)) return false;
    Shadow::Request request{.in_f64 = false, .given = given_};
    for (const RealResult& result : results_) {
      request.sketched.push_back(result.value);
      if (const auto* real = std::get_if<Value>(&result.real)) request.sketched.push_back(*real);
    }
    const Shadow::Reply reply = script_.shadow().run(step_.trace, request);
    Values gradients;
    auto sketch = reply.sketches.begin();
    for (const RealResult& result : results_) {
      const Sketch& replayed = *sketch++;
      const auto* given = std::get_if<Tensor>(&result.real);
      const Tensor& found = given != nullptr ? *given : (sketch++)->values;
      if (!(gap_between(found, replayed.values) <= Tolerance::plain_state_ulps * ulp * replayed.root_mean_square()))
        return false;
      if (result.key.group == Group::grad) gradients.emplace(result.key, found);
    }
    std::vector<Damage> damage;
    const Step& exact = script_.step();
    std::vector<Value> values;
    for (const StateTensor& tensor : exact.shards) {
      if (tensor.gradient) values.push_back(*tensor.gradient);
    }
    script_.look_at(values);
    for (const StateTensor& tensor : exact.ranks > 1 ? exact.shards : exact.state) {
      const Tensor* real = tensor.gradient ? find(gradients, {Group::grad, tensor.name}) : nullptr;
      if (real != nullptr)
        damage.push_back({gap_between(*real, script_.sketch(*tensor.gradient).values),
                          script_.sketch(*tensor.gradient).root_mean_square()});
    }
    fidelity_.gradient_error = mean_damage(damage);
    return fidelity_.gradient_error < Tolerance::least_harm / 2;
  }

  double plain_gap(const RealResult& result) const {
    const double size = result.exact.root_mean_square();
    if (result.start) return Tolerance::plain_state_ulps * ulp * size + Tolerance::plain_change_gap * result.change;
    return Tolerance::plain_gap * size + Tolerance::plain_group_gap * largest_.at(result.key.group);
  }

  void replay_exactly() {
    Trace trace = step_.trace;
    Shadow::Request request{.given = given_};
    for (const RealResult& result : results_) {
      request.sketched.push_back(result.value);
      const auto* real = std::get_if<Value>(&result.real);
      if (real != nullptr) request.sketched.push_back(*real);
      if (result.start) request.sketched.push_back(*result.start);
      if (!result.start || step_.coarsest_ulp == ulp || shape_of(trace, *result.start) != shape_of(trace, result.value))
        continue;
      request.movements.push_back(append_op(trace, movement_op, {*result.start, *real, result.value}));
      fidelity_.movements.emplace_back(result.tensor, Movement());
    }
    const Shadow::Reply reply = script_.shadow().run(trace, request);
    for (std::size_t place = 0; place < reply.movements.size(); ++place)
      fidelity_.movements.at(place).second = reply.movements[place];
    auto sketch = reply.sketches.begin();
    for (RealResult& result : results_) {
      result.exact = *sketch++;
      const auto* given = std::get_if<Tensor>(&result.real);
      result.found = given != nullptr ? *given : (sketch++)->values;
      if (result.start) result.change = gap_between((sketch++)->values, result.exact.values);
      double& largest = largest_[result.key.group];
      if (std::isfinite(result.exact.squares)) largest = std::max(largest, result.exact.root_mean_square());
    }
  }

  /// Mostly that gives the real bits. A kernel that sums in no fixed order gives others, as far from f64 as these.
  void replay_as_it_ran() {
    Shadow::Request request{.in_f64 = false, .given = given_};
    for (const auto& [value, real] : step_.observed) {
      if (is_compiled(step_.trace[value.node])) give_real(step_, value, request.given);
    }
    for (const RealResult& result : results_) request.sketched.push_back(result.value);
    const Shadow::Reply reply = script_.shadow().run(step_.trace, request);
    for (std::size_t place = 0; place < results_.size() && !fidelity_.unreproduced; ++place) {
      const RealResult& result = results_[place];
      const Tensor& replayed = reply.sketches.at(place).values;
      const double size = result.exact.root_mean_square();
      const double rounding = gap_between(replayed, result.exact.values);
      // One number may come close to f64 by chance.
      const double least = replayed.count() == 1 ? step_.coarsest_ulp * size : 0;
      const double allowed =
          plain_gap(result) + Tolerance::reproduction_margin * std::max(std::isfinite(rounding) ? rounding : 0, least);
      const double gap = gap_between(result.found, replayed);
      if (gap > 0) detail::log_debug(detail::text(result.key, " is not replayed bit for bit: ", gap / allowed));
      if (gap > allowed && gap > allowed + allowed_elsewhere(place))
        fidelity_.unreproduced = {result.key, excess_of(gap, size)};
    }
  }

  /// Other kernels flip other ReLUs, which moves a gradient much further than their rounding does.
  double allowed_elsewhere(std::size_t place) {
    const RealResult& result = results_[place];
    if (step_.ulp_elsewhere == 0 || result.start || result.key.group == Group::opt) return 0;
    if (shaken_.empty()) {
      Trace trace = step_.trace;
      for (Node& node : trace.nodes) {
        if (node.kind == Node::Kind::data && ulp_of(node) > 0)
          node.uncertainty = std::max({Tolerance::flipping, step_.coarsest_ulp / 2, step_.ulp_elsewhere});
      }
      Shadow::Request request{.jitter = Jitter{1}, .given = given_};
      for (const RealResult& each : results_) request.sketched.push_back(each.value);
      shaken_ = script_.shadow().run(trace, request).sketches;
    }
    const double moved = gap_between(shaken_.at(place).values, result.exact.values);
    return std::isfinite(moved) ? Tolerance::reproduction_margin * moved : 0;
  }

  const Script& script_;
  const Step& step_;
  std::vector<RealResult> results_;
  std::map<Value, Value> given_;
  std::map<Group, double> largest_;
  std::vector<Sketch> shaken_;
  Fidelity fidelity_;
};

}  // namespace

std::map<Value, Value> real_weights(const Step& as_run) {
  std::map<Value, Value> given;
  for (const StateTensor& tensor : as_run.state) {
    if (tensor.is_parameter) give_real(as_run, tensor.after, given);
    if (tensor.update != nullptr) give_real(as_run, tensor.before, given);
  }
  return given;
}

std::map<Value, Value> real_weights_and_gradients(const Step& as_run) {
  std::map<Value, Value> given = real_weights(as_run);
  for (const StateTensor& tensor : as_run.state) {
    if (tensor.gradient) give_real(as_run, *tensor.gradient, given);
  }
  return given;
}

std::vector<const Output*> traced_floats(const Step& as_run) {
  std::vector<const Output*> found;
  for (const Output& output : as_run.outputs) {
    if (output.value && output.is_float()) found.push_back(&output);
  }
  return found;
}

double mean_damage(const std::vector<Damage>& tensors) {
  double largest = 0;
  for (const Damage& tensor : tensors) largest = std::max(largest, tensor.size);
  double total = 0;
  double count = 0;
  for (const Damage& tensor : tensors) {
    if (!(tensor.size > Tolerance::truly_zero * largest)) continue;
    total += tensor.relative();
    ++count;
  }
  return total / std::max(count, 1.0);
}

Fidelity measure_fidelity(const Script& script) {
  // Without training, the shadow has begun from the real state too.
  const auto is_plain = [&](const Output* output) {
    const Sketch& exact = script.rows(*output->value).whole;
    return gap_between(output->real.whole.values, exact.values) <= Tolerance::plain_gap * exact.root_mean_square();
  };
  if (script.step().predicts() && std::ranges::all_of(traced_floats(script.step()), is_plain)) return {};
  return FidelityTest(script).run();
}

}  // namespace lockstep::parity::script
