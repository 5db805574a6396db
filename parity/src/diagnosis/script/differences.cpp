#include "diagnosis/script/differences.hpp"

#include <algorithm>
#include <cmath>

#include "compare/tolerance.hpp"

namespace lockstep::parity::script {
namespace {

/// Small enough to cross few kinks, and large enough to leave nine digits of the difference.
constexpr double nudge = 1e-7;

/// Along one direction.
struct Slopes {
  double by_backward = 0;
  double by_differences = 0;
  double allowed = 0;

  bool agree() const { return !(std::abs(by_backward - by_differences) > allowed); }
};

class GradientCheck {
 public:
  GradientCheck(const Script& script, const Loss& loss)
      : script_(script),
        trace_(script.step().trace),
        loss_(loss),
        leaves_(nodes_of(gradients_where([](const Gradient& gradient) { return gradient.is_leaf; }))) {}

  std::optional<Proposal> run() const {
    const std::vector<bool> hidden = behind_unjudged_ops();
    std::vector<const Gradient*> suspects = gradients_where([&](const Gradient& gradient) {
      return gradient.is_leaf && gradient.exact && !hidden[gradient.of.node] &&
             !(gradient.value && hidden[gradient.value->node]);
    });
    if (suspects.empty() || are_right(suspects)) return std::nullopt;
    std::vector<int> leaves = nodes_of(suspects);
    while (leaves.size() > 1) {
      const std::vector<int> later(leaves.begin() + std::ssize(leaves) / 2, leaves.end());
      leaves =
          are_right(gradients_at(later)) ? std::vector(leaves.begin(), leaves.begin() + std::ssize(leaves) / 2) : later;
    }
    const int last = last_wrong_from(leaves.front());
    const Slopes slopes = measure(gradients_at({last}), 1);
    return Proposal{{finding_at(last, slopes)},
                    measured(std::abs(slopes.by_backward - slopes.by_differences), slopes.allowed)};
  }

 private:
  template <class Condition>
  std::vector<const Gradient*> gradients_where(const Condition& condition) const {
    std::vector<const Gradient*> found;
    for (const Gradient& gradient : loss_.gradients) {
      if (condition(gradient)) found.push_back(&gradient);
    }
    return found;
  }

  std::vector<const Gradient*> gradients_at(const std::vector<int>& nodes) const {
    return gradients_where(
        [&](const Gradient& gradient) { return std::ranges::binary_search(nodes, gradient.of.node); });
  }

  static std::vector<int> nodes_of(const std::vector<const Gradient*>& gradients) {
    std::set<int> nodes;
    for (const Gradient* gradient : gradients) nodes.insert(gradient->of.node);
    return {nodes.begin(), nodes.end()};
  }

  /// An earlier update of the same turn may have made one parameter from others, and no gradient goes through that.
  bool is_fixed(int node) const {
    return is_stop(trace_[node]) || site_of(trace_[node]).stage == Stage::update ||
           std::ranges::binary_search(leaves_, node);
  }

  std::vector<bool> depending_on(int node) const {
    std::vector<bool> depends(trace_.nodes.size());
    depends[node] = true;
    for (int index = node + 1; index <= loss_.root.node; ++index)
      depends[index] = !is_fixed(index) &&
                       std::ranges::any_of(trace_[index].inputs, [&](Value input) { return depends[input.node]; });
    return depends;
  }

  /// By node: the values whose way to the loss, and the gradients whose way from it, may lead through something that is
  /// not computed in f64. Finite differences say nothing of those. Data does not show what it was made from, so all
  /// that was used before it may have been.
  std::vector<bool> behind_unjudged_ops() const {
    const auto is_unjudged = [&](int node) {
      const DataOrigin::Kind origin = payload_of(trace_[node]).origin.kind;
      // The gradient that comes back through a collective is that of all ranks' losses.
      const bool is_collective = !collective_of(trace_[node]).empty() && script_.step().ranks > 1;
      return trace_[node].op ? trace_[node].uncertainty > 0 || is_collective
                             : origin == DataOrigin::Kind::opaque || origin == DataOrigin::Kind::unseen;
    };
    const std::vector<bool> in_loss = ancestors_of(trace_, {loss_.root});
    std::vector<bool> hidden(trace_.nodes.size());
    bool before_data = false;
    for (int index = loss_.root.node; index >= 0; --index) {
      if (!in_loss[index] || is_fixed(index)) continue;
      before_data = before_data || (is_unjudged(index) && !trace_[index].op);
      for (const Value input : trace_[index].inputs)
        hidden[input.node] = hidden[input.node] || hidden[index] || is_unjudged(index) || before_data;
    }
    for (int index = loss_.root.node + 1; index < trace_.size(); ++index) {
      hidden[index] = is_unjudged(index) || std::ranges::any_of(trace_[index].inputs, [&](Value input) {
                        return input.node > loss_.root.node && hidden[input.node];
                      });
    }
    return hidden;
  }

  /// Follows a wrong gradient towards the loss, by halving what is left.
  int last_wrong_from(int wrong) const {
    std::vector<int> left = nodes_of(gradients_where([](const Gradient& gradient) { return !gradient.is_leaf; }));
    const auto keep = [&](int node, bool downstream) {
      const std::vector<bool> depends = depending_on(node);
      std::erase_if(left, [&](int other) { return other == node || depends[other] != downstream; });
    };
    for (keep(wrong, true); !left.empty();) {
      const int middle = left[left.size() / 2];
      const bool is_right = are_right(gradients_at({middle}));
      if (!is_right) wrong = middle;
      keep(middle, !is_right);
    }
    return wrong;
  }

  /// One direction may happen to lie along a kink, so two must be wrong.
  bool are_right(const std::vector<const Gradient*>& gradients) const {
    return measure(gradients, 1).agree() || measure(gradients, 2).agree();
  }

  static Attribute seed_for(Value value, std::int64_t round) {
    return {"seed", (value.node * std::int64_t{64} + value.output) * 4 + round};
  }

  /// Appends the forward pass from nudged values, and returns its loss.
  Value append_nudged(Trace& trace, const std::vector<const Gradient*>& gradients, double step,
                      std::int64_t round) const {
    std::set<std::pair<int, int>> nudged;
    for (const Gradient* gradient : gradients) nudged.emplace(gradient->of.node, gradient->of.output);
    std::map<std::pair<int, int>, Value> moved;
    for (int index = 0; index <= loss_.root.node; ++index) {
      Node node = trace_[index];
      bool depends = false;
      for (Value& input : node.inputs) {
        const auto found = moved.find({input.node, input.output});
        if (found == moved.end() || is_fixed(index)) continue;
        input = found->second;
        depends = true;
      }
      const int copy = depends ? trace.size() : index;
      if (depends) trace.nodes.push_back(node);
      for (int output = 0; output < std::ssize(payload_of(node).outputs); ++output) {
        if (depends) moved[{index, output}] = {copy, output};
        if (nudged.contains({index, output}))
          moved[{index, output}] =
              append_op(trace, "@nudge", {{copy, output}}, {{"step", step}, seed_for({index, output}, round)});
      }
    }
    const auto loss = moved.find({loss_.root.node, loss_.root.output});
    return loss == moved.end() ? loss_.root : loss->second;
  }

  Slopes measure(const std::vector<const Gradient*>& gradients, std::int64_t round) const {
    Trace trace = trace_;
    Shadow::Request request{.sketched = {loss_.seed, loss_.root, append_nudged(trace, gradients, nudge, round),
                                         append_nudged(trace, gradients, -nudge, round)}};
    for (const Gradient* gradient : gradients) {
      if (gradient->value)
        request.sketched.push_back(append_op(trace, "@slope", {*gradient->value}, {seed_for(gradient->of, round)}));
    }
    const Shadow::Reply reply = script_.shadow().run(trace, request);
    const std::vector<Sketch>& found = reply.sketches;
    Slopes slopes;
    double squares = 0;
    for (const Sketch& term : std::span(found).subspan(4)) {
      slopes.by_backward += term.sum;
      squares += term.squares;
    }
    const double seed = found[0].sum;
    const double ahead = seed * (found[2].sum - found[1].sum) / nudge;
    const double behind = seed * (found[1].sum - found[3].sum) / nudge;
    slopes.by_differences = (ahead + behind) / 2;
    // The two sides of a kink have other slopes, and any between them is a fair gradient.
    const double loss_noise = Tolerance::f64_loss_noise * std::abs(seed) * std::max(std::abs(found[1].sum), 1.0);
    slopes.allowed = Tolerance::slope_gap * std::sqrt(squares) + 4 * std::abs(ahead - behind) + loss_noise / nudge;
    return slopes;
  }

  /// The gradients of all that depends on the node are right, so an op that uses it has the wrong rule.
  Finding finding_at(int node, const Slopes& slopes) const {
    const std::vector<bool> depends = depending_on(node);
    const Site* forward = &site_of(trace_[node]);
    std::string op;
    for (int index = loss_.root.node; index > node; --index) {
      const Node& user = trace_[index];
      if (!depends[index] || payload_of(user).is_view) continue;
      // Through views, whose rules are the framework's simplest.
      const auto uses = [&](Value input) {
        while (input.node != node && payload_of(trace_[input.node]).is_view) input = trace_[input.node].inputs[0];
        return input.node == node;
      };
      if (std::ranges::none_of(user.inputs, uses) ||
          (!op.empty() && own_rule(*forward) != nullptr && own_rule(site_of(user)) == nullptr))
        continue;
      forward = &site_of(user);
      op = forward->function.empty() ? user.op->name : forward->function;
    }
    const Site* rule = own_rule(*forward);
    const Source line =
        forward->lines.empty() ? Source() : forward->lines[rule != nullptr && forward->lines.size() > 1 ? 1 : 0];
    // One line calls all of a model's layers, so a library's layer is named where it was made.
    const Layer* layer = forward->layer.get();
    const bool is_layers = layer != nullptr && layer->built_in && layer->type == op && !layer->made.empty();
    return {.what = WrongGradient{rule != nullptr ? "" : op, slopes.by_backward, slopes.by_differences},
            .site = forward->layer != nullptr ? forward->layer->path : "",
            .sources = {line, line},
            .first_source = rule != nullptr ? rule->lines[0]
                            : is_layers     ? layer->made.front()
                                            : line,
            .library_source = forward->library};
  }

  /// The last op of a backward pass that the user wrote for the call at `forward`, if any.
  const Site* own_rule(const Site& forward) const {
    if (forward.lines.empty()) return nullptr;
    const auto callers = std::span(forward.lines).subspan(forward.lines.size() > 1 ? 1 : 0);
    const Site* found = nullptr;
    for (const Node& node : trace_.nodes) {
      const Site& site = site_of(node);
      if (site.custom && site.lines.size() > forward.lines.size() &&
          std::ranges::equal(std::span(site.lines).last(callers.size()), callers))
        found = &site;
    }
    return found;
  }

  const Script& script_;
  const Trace& trace_;
  const Loss& loss_;
  std::vector<int> leaves_;
};

}  // namespace

std::optional<Proposal> propose_wrong_gradient(const Script& script) {
  for (const Loss& loss : script.step().losses) {
    if (std::optional<Proposal> proposal = loss.rank == 0 ? GradientCheck(script, loss).run() : std::nullopt)
      return proposal;
  }
  return std::nullopt;
}

}  // namespace lockstep::parity::script
