#include "diagnosis/script/split_batch.hpp"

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
  Split(const Scripts& scripts, Tolerance& tolerance)
      : side_(scripts[Which::left].losses.size() > scripts[Which::right].losses.size() ? Which::left : Which::right),
        scripts_(scripts),
        parts_(*scripts.sides[side_]),
        whole_(*scripts.sides[opposite(side_)]),
        results_(scripts.results),
        tolerance_(tolerance),
        trace_(parts_.step().trace),
        aligned_(tolerance.step()[side_].trace()) {}

  Proposals propose() {
    std::vector<Proposal> found;
    for (has_patched_ = true; std::exchange(has_patched_, false) && !gradients_agree();) {
      std::optional<Proposal> proposal = by_weights();
      if (!proposal) proposal = by_forward_pass();
      if (!proposal) break;
      const auto place_of = [](const Proposal& each) {
        return std::tie(each.hypotheses[0].sources, each.hypotheses[0].site);
      };
      // A patch that leaves its own op apart has shown nothing.
      if (!found.empty() && place_of(found.back()) == place_of(*proposal)) {
        found.back().experiment = tried(Evidence::replay, Outcome::apart, Outcome::apart);
        break;
      }
      found.push_back(std::move(*proposal));
    }
    if (found.empty()) return {};
    const bool weights_agree = apart_ && !apart_->contains(Group::param);
    if (std::optional<Proposal> update =
            weights_agree ? std::nullopt : propose_other_update(scripts_, gradients_agree()))
      found.push_back(std::move(*update));
    return {std::move(found), apart_ && apart_->empty()};
  }

 private:
  bool gradients_agree() const { return apart_ && !apart_->contains(Group::grad); }

  /// Solves for the weight that each part's gradient has on each side, and replays with the whole batch's weights.
  std::optional<Proposal> by_weights() {
    // A backward pass gives a shard's gradient, which is no term of the whole's.
    if (parts_.step().is_sharded) return std::nullopt;
    Shadow::Request request;
    std::vector<const Result*> gradients;
    for (const Result& result : results_) {
      if (result.key.group != Group::grad || result.tensors.left == nullptr || result.tensors.right == nullptr ||
          result.values.left.empty() || result.values.right.empty())
        continue;
      gradients.push_back(&result);
      request.sketched.push_back(result.values[side_][0]);
      for (const Loss& loss : parts_.step().losses)
        std::ranges::copy(terms_of(loss, *result.tensors[side_]), std::back_inserter(request.sketched));
    }
    if (request.sketched.empty()) return std::nullopt;
    const std::vector<Sketch> terms = parts_.shadow().run(trace_, request).sketches;

    Eigen::Index rows = 0;
    for (const Result* result : gradients) rows += parts_.sketch(result->values[side_][0]).values.count();
    Eigen::MatrixXd columns = Eigen::MatrixXd::Zero(rows, std::ssize(parts_.step().losses));
    Both<Eigen::VectorXd> totals{Eigen::VectorXd(rows), Eigen::VectorXd(rows)};
    auto term = terms.begin();
    Eigen::Index row = 0;
    for (const Result* result : gradients) {
      const auto own = as_vector(*term++);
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
    PartWeights difference;
    const auto solver = columns.completeOrthogonalDecomposition();
    for (const Which side : both_sides) {
      const Eigen::VectorXd weights = solver.solve(totals[side]);
      if (!((columns * weights - totals[side]).norm() <= fits_within * totals[side].norm())) return std::nullopt;
      difference.weights[side].assign(weights.begin(), weights.end());
    }
    if ((totals.left - totals.right).norm() <= 1e-8 * totals.left.norm()) return std::nullopt;
    difference.is_unreduced = parts_.step().ranks > 1 && !is_reduced(*gradients.front());
    const Finding finding =
        place(difference, side_, lines_for_weights(difference, *gradients.front()), nullptr).finding;
    replay_against_whole(reweighted(gradients, difference.weights[opposite(side_)]));
    return Proposal{{finding}, tried(Evidence::replay, Outcome::apart, together_if(gradients_agree()))};
  }

  /// Finds the first op of the whole batch's forward pass whose result the parts' results do not add up to.
  std::optional<Proposal> by_forward_pass() {
    if (whole_.step().losses.size() != 1) return std::nullopt;
    const Trace& whole = tolerance_.step()[opposite(side_)].trace();
    const Trace& split = aligned_;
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
      shares_examples_ = shares_examples_ || is_repeated(whole, node, split, pieces);
      if (!differs(node, pieces)) continue;
      const Node& first = split[pieces.front()];
      if (site_of(first).loader != nullptr) return at_input({whole, node}, {split, pieces.front()});
      for (std::size_t slot = 0; slot < std::min(first.inputs.size(), whole[node].inputs.size()); ++slot) {
        std::vector<int> inputs(pieces.size());
        std::ranges::transform(pieces, inputs.begin(), [&](int piece) { return split[piece].inputs.at(slot).node; });
        const int input = whole[node].inputs[slot].node;
        if (!differs(input, inputs)) continue;
        // What is made from weights is no example: there the sides have run other ops, which did not pair up.
        if (!is_of_weights(whole, input)) return at_input({whole, input}, {split, inputs.front()});
        return at_op(whole[input], split[inputs.front()]);
      }
      return at_op(whole[node], first);
    }
    return std::nullopt;
  }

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

  bool is_reduced(const Result& gradient) const {
    const Trace& trace = parts_.step().trace;
    const std::vector<bool> before = ancestors_of(trace, gradient.values[side_]);
    return std::ranges::any_of(std::views::iota(0, trace.size()), [&](int node) {
      return before[node] && payload_of(trace[node]).rank > 0 && site_of(trace[node]).stage == Stage::backward;
    });
  }

  Both<Lines> lines_for_weights(const PartWeights& difference, const Result& gradient) const {
    const std::vector<double>& own = difference.weights[side_];
    const bool drops_a_part = std::ranges::any_of(own, [&](double weight) { return std::abs(weight) < fits_within; });
    Both<Lines> leads;
    Lines& lines = leads[side_];
    const auto add_first = [&](const Site& site) {
      if (!site.lines.empty() && std::ranges::count(lines, site.lines[0]) == 0) lines.push_back(site.lines[0]);
    };
    const Step& step = parts_.step();
    // Ranks are tied together by how the model is called, so that is the loss's line in the function that goes
    // backward.
    const Lines& forward = site_of(step.trace[step.losses.front().root.node]).lines;
    const std::size_t depth = step.losses.front().site->lines.size();
    if (difference.is_unreduced && depth > 0 && forward.size() >= depth)
      lines.push_back(forward[forward.size() - depth]);
    if (drops_a_part) {
      // The last clearing is the one that loses most.
      for (const Event& event : std::views::reverse(step.events)) {
        if (event.kind == Event::Kind::clearing && step.ranks == 1) add_first(*event.site);
      }
      add_first(*step.losses.back().site);
    }
    // A script that sums the ranks' gradients itself most likely errs there.
    for (const Node* node = &step.trace[gradient.values[side_][0].node];
         site_of(*node).stage == Stage::forward && !node->inputs.empty(); node = &step.trace[node->inputs[0].node]) {
      if (!collective_of(*node).empty()) add_first(site_of(*node));
    }
    add_first(site_of(step.trace[step.losses.front().root.node]));
    add_first(site_of(step.trace[gradient.values[side_][0].node]));
    add_first(*step.losses.front().site);
    for (const Loss& loss : whole_.step().losses)
      leads[opposite(side_)] = site_of(whole_.step().trace[loss.root.node]).lines;
    return leads;
  }

  /// The split side's trace, in which the optimizer gets the parts' gradients with these weights.
  Trace reweighted(const std::vector<const Result*>& gradients, const std::vector<double>& weights) const {
    Trace trace = with_results(trace_, results_, side_);
    const int own_nodes = trace.size();
    std::map<std::pair<int, int>, Value> replacements;
    for (const Result* result : gradients) {
      std::vector<Value> terms;
      for (std::size_t part = 0; part < weights.size(); ++part) {
        for (const Value term : terms_of(parts_.step().losses[part], *result->tensors[side_]))
          terms.push_back(append_op(trace, scale_op, {term}, {{"factor", weights[part]}}));
      }
      const Value old = result->values[side_][0];
      if (!terms.empty()) replacements[{old.node, old.output}] = append_op(trace, sum_op, terms);
    }
    for (Node& node : std::span(trace.nodes).first(own_nodes)) {
      for (Value& input : node.inputs) {
        if (const auto found = replacements.find({input.node, input.output}); found != replacements.end())
          input = found->second;
      }
    }
    return in_flow_order(std::move(trace.nodes));
  }

  void replay_against_whole(const Trace& patched) {
    Comparison comparison = compare_replays(parts_.shadow().replay(patched, {}),
                                            tolerance_.step()[opposite(side_)].after, tolerance_.step().selection);
    tolerance_.excuse(comparison);
    apart_.emplace();
    for (const Gap& gap : comparison.gaps()) {
      if (gap.diverged()) apart_->insert(gap.key.group);
    }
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

  static bool is_of_weights(const Trace& trace, int node) {
    const std::vector<bool> before = ancestors_of(trace, {{node}});
    return std::ranges::any_of(std::views::iota(0, node + 1),
                               [&](int each) { return before[each] && trace[each].kind == Node::Kind::read; });
  }

  /// Whether each part has all of an activation, as ranks do that split the weights and not the batch.
  bool is_repeated(const Trace& whole, int node, const Trace& split, const std::vector<int>& pieces) const {
    std::int64_t count = 0;
    for (const int piece : pieces) count += split[piece].shape.count();
    return parts_.step().is_sharded && whole[node].shape.count() > 1 && count > whole[node].shape.count() &&
           is_of_weights(whole, node);
  }

  /// For an op whose inputs the replays have shown to be the same examples, and its results not.
  static Experiment first_apart(Evidence evidence) { return tried(evidence, Outcome::apart, Outcome::together); }

  /// A node of a trace.
  struct At {
    const Trace& trace;
    int node;
  };

  static const Layer* loader_behind(const At& at) {
    const std::vector<bool> before = ancestors_of(at.trace, {{at.node}});
    for (int node = at.node; node >= 0; --node) {
      if (before[node] && site_of(at.trace[node]).loader != nullptr) return site_of(at.trace[node]).loader.get();
    }
    return nullptr;
  }

  Proposal at_input(const At& whole, const At& part) const {
    OtherExamples difference;
    Both<const Layer*> loaders;
    Both<Lines> lines;
    std::tie(loaders[side_], lines[side_]) = std::pair(loader_behind(part), site_of(part.trace[part.node]).lines);
    loaders[opposite(side_)] = loader_behind(whole);
    if (const auto found = loaders_differ(loaders)) std::tie(difference.loader_settings, lines) = *found;
    Finding finding = place(difference, side_, lines, nullptr).finding;
    // Without a loader's setting that differs, no line is known to have chosen the examples.
    finding.is_unlocated = difference.loader_settings.empty();
    return {{finding}, first_apart(Evidence::measurement)};
  }

  /// Another number is given to all such ops, forward and backward. With none, the op itself sees the split: the
  /// replays have given it the same examples, and it has made something else of them.
  Proposal at_op(const Node& whole, const Node& part) {
    Focus focus;
    focus.own[side_] = {focus.user[side_] = &part};
    focus.own[opposite(side_)] = {focus.user[opposite(side_)] = &whole};
    Finding finding = describe(scripts_, focus).suspect.finding;

    const bool is_one_op = part.op && whole.op && part.op->name == whole.op->name;
    for (const std::string_view name :
         is_one_op ? differing_attributes(*whole.op, *part.op) : std::vector<std::string_view>()) {
      if (std::holds_alternative<std::vector<std::int64_t>>(*part.op->find(name)) && name == "size") continue;
      has_patched_ = true;
      const AttributeValue old = *part.op->find(name);
      const std::array traces{std::span(trace_.nodes), std::span(aligned_.nodes)};
      for (Node& node : std::views::join(traces)) {
        const AttributeValue* value = node.op ? node.op->find(name) : nullptr;
        if (value != nullptr && *value == old && same_place(site_of(node), site_of(part)))
          node.set_attribute(name, *whole.op->find(name));
      }
    }
    if (has_patched_) {
      replay_against_whole(with_results(trace_, results_, side_));
      finding.is_unlocated = false;
      return {{finding}, first_apart(Evidence::replay)};
    }
    if (part.op && whole.op && !is_one_op) {
      finding.is_unlocated = !has_other_class(finding, OtherOps::Role::layer);
      return {{finding}, first_apart(Evidence::measurement)};
    }
    const auto* stream = finding.as<OtherStream>();
    if (!has_other_class(finding, OtherOps::Role::plain) &&
        (stream == nullptr || stream->seeds.left != stream->seeds.right))
      return {{finding}};
    const Layer* layer = site_of(part).layer.get();
    finding.what = MixesExamples{called_name(part)};
    finding.side = side_;
    finding.stage = Finding::Stage::step;
    finding.is_unlocated = part.op == nullptr || layer == nullptr || shares_examples_;
    if (!finding.is_unlocated && layer->built_in && !layer->made.empty()) finding.first_source = layer->made.front();
    return {{finding}, first_apart(Evidence::measurement)};
  }

  static bool same_place(const Site& one, const Site& other) {
    if (one.layer == nullptr || other.layer == nullptr || !one.layer->built_in)
      return !one.lines.empty() && !other.lines.empty() && one.lines[0] == other.lines[0];
    return one.layer->type == other.layer->type && one.layer->made == other.layer->made;
  }

  /// The one with more backward passes.
  Which side_;
  const Scripts& scripts_;
  const Script& parts_;
  const Script& whole_;
  const std::vector<Result>& results_;
  Tolerance& tolerance_;
  /// The split side's trace in both its forms, with the patches so far.
  Trace trace_;
  Trace aligned_;
  /// Whether the latest finding came with a patch, so that the search can go on behind it.
  bool has_patched_ = false;
  bool shares_examples_ = false;
  /// The groups that the latest patched replay has left apart.
  std::optional<std::set<Group>> apart_;
};

}  // namespace

std::optional<Proposal> propose_other_update(const Scripts& scripts, bool gradients_agree) {
  for (Result result : scripts.results) {
    if (result.key.group != Group::param || result.tensors.left == nullptr || result.tensors.right == nullptr ||
        !result.tensors.left->gradient || !result.tensors.right->gradient)
      continue;
    // One rank's optimizer may be the odd one.
    for (const Which side : both_sides) {
      for (const StateTensor& shard : scripts[side].shards) {
        const StateTensor& first = *result.tensors[side];
        const bool is_part = first.placements.contains("") || shard.start == first.start;
        if (shard.local_name == first.local_name && is_part && shard.gradient &&
            shard.settings != result.tensors[opposite(side)]->settings)
          result.tensors[side] = &shard;
      }
    }
    Focus focus;
    for (const Which side : both_sides) {
      const Trace& trace = scripts[side].trace;
      const Node* node = &trace[result.tensors[side]->after.node];
      while (site_of(*node).stage != Stage::update && !node->inputs.empty()) node = &trace[node->inputs[0].node];
      focus.own[side] = {focus.user[side] = node};
    }
    const std::vector<Result> alone{result};
    const std::optional<Suspect> suspect = other_optimizer({scripts.sides, alone}, focus);
    if (suspect && suspect->finding.as<OptimizerRestart>() == nullptr)
      return Proposal{{suspect->finding}, tried(Evidence::replay, Outcome::apart, together_if(gradients_agree))};
  }
  return std::nullopt;
}

Proposals propose_for_split(const Scripts& scripts, Tolerance& tolerance) {
  const bool is_split = scripts[Which::left].losses.size() != scripts[Which::right].losses.size();
  return is_split ? Split(scripts, tolerance).propose() : Proposals();
}

}  // namespace lockstep::parity::script
