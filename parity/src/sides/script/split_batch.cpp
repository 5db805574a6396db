#include "sides/script/split_batch.hpp"

#include <Eigen/Dense>
#include <algorithm>
#include <cmath>
#include <ranges>

namespace lockstep::parity::script {
namespace {

/// Of the gradient that the parts' weighted sum may leave unexplained.
constexpr double fits_within = 1e-5;

class Split {
 public:
  Split(const Both<const Script*>& scripts, const std::vector<Result>& results, const Describer& describer,
        Tolerance& tolerance)
      : side_(scripts.left->step().losses.size() > scripts.right->step().losses.size() ? Which::left : Which::right),
        parts_(*scripts[side_]),
        whole_(*scripts[opposite(side_)]),
        results_(results),
        describer_(describer),
        tolerance_(tolerance) {}

  /// Solves for the weight that each part's gradient has on each side, and replays with the whole batch's weights.
  std::optional<Finding> by_weights() {
    Shadow::Request request;
    std::vector<const Result*> gradients;
    for (const Result& result : results_) {
      if (result.key.group != Group::grad || result.tensors.left == nullptr || result.tensors.right == nullptr ||
          result.values.left.empty() || result.values.right.empty())
        continue;
      gradients.push_back(&result);
      for (const Loss& loss : parts_.step().losses)
        std::ranges::copy(terms_of(loss, *result.tensors[side_]), std::back_inserter(request.sketched));
    }
    if (request.sketched.empty()) return std::nullopt;
    const std::vector<Sketch> terms = parts_.shadow().run(parts_.step().trace, request).sketches;

    Eigen::Index rows = 0;
    for (const Result* result : gradients) rows += parts_.sketch(result->values[side_][0]).values.count();
    Eigen::MatrixXd columns = Eigen::MatrixXd::Zero(rows, std::ssize(parts_.step().losses));
    Both<Eigen::VectorXd> totals{Eigen::VectorXd(rows), Eigen::VectorXd(rows)};
    auto term = terms.begin();
    Eigen::Index row = 0;
    for (const Result* result : gradients) {
      const auto own = as_vector(parts_.sketch(result->values[side_][0]));
      const auto other = as_vector(whole_.sketch(result->values[opposite(side_)][0]));
      if (own.size() != other.size()) return std::nullopt;
      totals[side_].segment(row, own.size()) = own;
      totals[opposite(side_)].segment(row, own.size()) = other;
      for (Eigen::Index part = 0; part < columns.cols(); ++part) {
        for (auto count = terms_of(parts_.step().losses[part], *result->tensors[side_]).size(); count > 0; --count)
          columns.col(part).segment(row, own.size()) += as_vector(*term++);
      }
      row += own.size();
    }
    ScriptDifference difference{.kind = ScriptDifference::Kind::part_weights, .side = side_};
    const auto solver = columns.completeOrthogonalDecomposition();
    for (const Which side : both_sides) {
      const Eigen::VectorXd weights = solver.solve(totals[side]);
      if (!((columns * weights - totals[side]).norm() <= fits_within * totals[side].norm())) return std::nullopt;
      difference.numbers[side].assign(weights.begin(), weights.end());
    }
    if ((totals.left - totals.right).norm() <= 1e-8 * totals.left.norm()) return std::nullopt;
    Finding finding = describer_.place(difference, leads_for_weights(difference, *gradients.front()), nullptr).finding;
    finding.confirmed = agrees_with_whole(reweighted(gradients, difference.numbers[opposite(side_)]));
    explained = finding.confirmed;
    return finding;
  }

  /// Finds the first op of the whole batch's forward pass whose result the parts' results do not add up to.
  std::optional<Finding> by_forward_pass() {
    if (whole_.step().losses.size() != 1) return std::nullopt;
    const Trace& whole = tolerance_.step()[opposite(side_)].trace();
    const Trace& split = tolerance_.step()[side_].trace();
    const std::vector<Summary> of_whole = whole_.shadow().summarise(whole).summaries;
    const std::vector<Summary> of_parts = parts_.shadow().summarise(split).summaries;
    std::vector<std::map<Identity, int>> parts(parts_.step().losses.size());
    std::set<int> taken;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      parts[part] = forward_pass(split, static_cast<int>(part) + 1, taken);
      for (const auto& [identity, node] : parts[part]) taken.insert(node);
    }
    std::map<int, Identity> in_order;
    for (const auto& [identity, node] : forward_pass(whole, 1, {})) in_order.emplace(node, identity);

    const auto differs = [&](int node, const std::vector<int>& pieces) {
      Summary sum{true};
      std::int64_t count = 0;
      for (const int piece : pieces) {
        sum.sum += of_parts[piece].sum;
        sum.squares += of_parts[piece].squares;
        count += split[piece].shape.count();
      }
      return count == whole[node].shape.count() && !same_elements(of_whole[node], sum, count);
    };
    for (const auto& [node, identity] : in_order) {
      if (!std::ranges::all_of(parts, [&](const auto& part) { return part.contains(identity); })) continue;
      std::vector<int> pieces(parts.size());
      std::ranges::transform(parts, pieces.begin(), [&, &key = identity](const auto& part) { return part.at(key); });
      if (!differs(node, pieces)) continue;
      const Node& first = split[pieces.front()];
      for (std::size_t slot = 0; slot < std::min(first.inputs.size(), whole[node].inputs.size()); ++slot) {
        std::vector<int> inputs(pieces.size());
        std::ranges::transform(pieces, inputs.begin(), [&](int piece) { return split[piece].inputs.at(slot).node; });
        if (differs(whole[node].inputs[slot].node, inputs)) return at_input(first, split[inputs.front()]);
      }
      return at_op(whole[node], first);
    }
    return std::nullopt;
  }

  bool explained = false;

 private:
  /// A node's code and name, and how many like it come before it.
  using Identity = std::tuple<std::string_view, std::string_view, int>;

  static Eigen::Map<const Eigen::VectorXd> as_vector(const Sketch& sketch) {
    return {sketch.values.values<double>().data(), sketch.values.count()};
  }

  /// What one backward pass adds to a parameter's gradient. Ranks give their parameters the same names.
  std::vector<Value> terms_of(const Loss& loss, const StateTensor& tensor) const {
    std::vector<Value> terms;
    for (const Gradient& gradient : loss.gradients) {
      if (gradient.is_leaf && gradient.value && gradient.parameter == tensor.name) terms.push_back(*gradient.value);
    }
    return terms;
  }

  Leads leads_for_weights(const ScriptDifference& difference, const Result& gradient) const {
    const std::vector<double>& own = difference.numbers[side_];
    const bool drops_a_part = std::ranges::any_of(own, [&](double weight) { return std::abs(weight) < fits_within; });
    Leads leads;
    Lines& lines = leads.lines[side_];
    const auto add_first = [&](const Site& site) {
      if (!site.lines.empty() && std::ranges::count(lines, site.lines[0]) == 0) lines.push_back(site.lines[0]);
    };
    const Step& step = parts_.step();
    if (drops_a_part) {
      leads.words = {"zero_grad", "all_reduce", "no_sync"};
      // The last clearing is the one that loses most.
      for (const Event& event : std::views::reverse(step.events)) {
        if (event.kind == Event::Kind::zero_grad && step.ranks == 1) add_first(*event.site);
      }
      add_first(*step.losses.back().site);
    }
    // A script that sums the ranks' gradients itself most likely errs there.
    for (const Node* node = &step.trace[gradient.values[side_][0].node];
         site_of(*node).stage == Stage::forward && !node->inputs.empty(); node = &step.trace[node->inputs[0].node]) {
      if (node->op->find("collective") != nullptr) add_first(site_of(*node));
    }
    add_first(site_of(step.trace[step.losses.front().root.node]));
    add_first(site_of(step.trace[gradient.values[side_][0].node]));
    add_first(*step.losses.front().site);
    for (const Loss& loss : whole_.step().losses)
      leads.lines[opposite(side_)] = site_of(whole_.step().trace[loss.root.node]).lines;
    return leads;
  }

  /// The split side's trace, in which the optimizer gets the parts' gradients with these weights.
  Trace reweighted(const std::vector<const Result*>& gradients, const std::vector<double>& weights) const {
    Trace trace = with_results(parts_.step().trace, results_, side_);
    const int own_nodes = trace.size();
    std::map<std::pair<int, int>, Value> replacements;
    for (const Result* result : gradients) {
      std::vector<Value> terms;
      for (std::size_t part = 0; part < weights.size(); ++part) {
        for (const Value term : terms_of(parts_.step().losses[part], *result->tensors[side_]))
          terms.push_back(append_op(trace, "@scale", {term}, {{"factor", weights[part]}}));
      }
      const Value old = result->values[side_][0];
      if (!terms.empty()) replacements[{old.node, old.output}] = append_op(trace, "@sum", terms);
    }
    for (Node& node : std::span(trace.nodes).first(own_nodes)) {
      for (Value& input : node.inputs) {
        if (const auto found = replacements.find({input.node, input.output}); found != replacements.end())
          input = found->second;
      }
    }
    return in_flow_order(std::move(trace.nodes));
  }

  bool agrees_with_whole(const Trace& patched) {
    Comparison comparison = compare_replays(parts_.shadow().replay(patched, {}),
                                            tolerance_.step()[opposite(side_)].after, tolerance_.step().selection);
    tolerance_.excuse(comparison);
    return !comparison.diverged();
  }

  /// Moving statistics lead from one part back into those before it, whose nodes are `taken`.
  static std::map<Identity, int> forward_pass(const Trace& trace, int loss, const std::set<int>& taken) {
    std::vector<bool> needed(trace.nodes.size());
    for (int index = trace.size() - 1; index >= 0; --index) {
      const Node& node = trace[index];
      needed[index] = needed[index] || (node.in(Group::loss) && node.key->occurrence == loss);
      for (const Value input : node.inputs)
        needed[input.node] = needed[input.node] || (needed[index] && node.kind != Node::Kind::read);
    }
    std::map<Identity, int> nodes;
    std::map<std::pair<std::string_view, std::string_view>, int> counts;
    for (int index = 0; index < trace.size(); ++index) {
      const Node& node = trace[index];
      const bool is_draw = node.kind == Node::Kind::data && payload_of(node).origin.kind == DataOrigin::Kind::draw;
      const bool computes = node.op && !is_stop(node) && !payload_of(node).is_view;
      if (!needed[index] || taken.contains(index) || (!is_draw && !computes)) continue;
      const std::string_view name = is_draw ? "" : node.op->name;
      nodes.emplace(Identity{node.place.path, name, counts[{node.place.path, name}]++}, index);
    }
    return nodes;
  }

  Finding at_input(const Node& user, const Node& input) const {
    Leads leads{.words = {"sampler", "rank"}, .in_unseen_code = true};
    leads.lines[side_] = site_of(input).lines;
    const std::string_view name = site_of(user).function.empty() ? user.op->name : site_of(user).function;
    const ScriptDifference difference{
        .kind = ScriptDifference::Kind::other_examples, .owner = std::string(name), .side = side_};
    Finding finding = describer_.place(difference, leads, nullptr).finding;
    finding.confirmed = true;
    return finding;
  }

  /// Another number is given to all such ops, forward and backward. With none, the op itself sees the split: the
  /// replays have given it the same examples, and it has made something else of them.
  Finding at_op(const Node& whole, const Node& part) {
    Focus focus;
    focus.own[side_] = {focus.user[side_] = &part};
    focus.own[opposite(side_)] = {focus.user[opposite(side_)] = &whole};
    Finding finding = describer_.describe(focus).suspect.finding;
    auto& difference = std::get<ScriptDifference>(finding.what);
    Trace patched = with_results(parts_.step().trace, results_, side_);
    bool differs = false;
    for (const std::string_view name :
         part.op ? differing_attributes(*whole.op, *part.op) : std::vector<std::string_view>()) {
      if (std::holds_alternative<std::vector<std::int64_t>>(*part.op->find(name)) && name == "size") continue;
      differs = true;
      for (Node& node : patched.nodes) {
        const AttributeValue* value = node.op ? node.op->find(name) : nullptr;
        if (value != nullptr && *value == *part.op->find(name) && same_place(site_of(node), site_of(part)))
          node.set_attribute(name, *whole.op->find(name));
      }
    }
    if (differs) {
      finding.confirmed = explained = agrees_with_whole(patched);
    } else if (difference.kind == ScriptDifference::Kind::ops ||
               difference.kind == ScriptDifference::Kind::draw_order) {
      difference = {.kind = ScriptDifference::Kind::mixes_examples, .owner = difference.owner, .side = side_};
      const Layer* layer = site_of(part).layer.get();
      finding.confirmed = part.op != nullptr && layer != nullptr;
      if (finding.confirmed && layer->built_in && !layer->made.empty()) finding.first_source = layer->made.front();
    }
    return finding;
  }

  static bool same_place(const Site& one, const Site& other) {
    if (one.layer == nullptr || other.layer == nullptr || !one.layer->built_in)
      return !one.lines.empty() && !other.lines.empty() && one.lines[0] == other.lines[0];
    return one.layer->type == other.layer->type && one.layer->made == other.layer->made;
  }

  /// The one with more backward passes.
  Which side_;
  const Script& parts_;
  const Script& whole_;
  const std::vector<Result>& results_;
  const Describer& describer_;
  Tolerance& tolerance_;
};

}  // namespace

bool explain_split(const Both<const Script*>& scripts, const std::vector<Result>& results, const Describer& describer,
                   Tolerance& tolerance, Diagnosis& diagnosis) {
  Split split(scripts, results, describer, tolerance);
  std::optional<Finding> finding = split.by_weights();
  if (!finding) finding = split.by_forward_pass();
  if (!finding) return false;
  diagnosis.findings.push_back(std::move(*finding));
  diagnosis.complete = split.explained;
  return true;
}

}  // namespace lockstep::parity::script
