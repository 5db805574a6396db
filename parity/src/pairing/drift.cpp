#include "pairing/drift.hpp"

#include <algorithm>

namespace lockstep::parity::script {
namespace {

/// What has no counterpart, and no say in the training, may have drifted any distance.
constexpr double unknown_drift = 1;

std::int64_t identity_at(const Step& step, int node) { return step.trace[node].data.values<std::int64_t>()[0]; }

/// The floats from watched steps that the other side does not have, by their shapes and by whether the training uses
/// them.
using Loose = std::map<std::pair<std::string, bool>, std::vector<int>>;

Loose loose_state(const Step& step, const Givens& other, const std::set<std::int64_t>& paired) {
  std::vector<Value> trained;
  trained.reserve(step.losses.size());
  for (const Loss& loss : step.losses) trained.push_back(loss.root);
  for (const StateTensor& tensor : step.state) {
    if (tensor.gradient) trained.push_back(tensor.after);
  }
  const std::vector<bool> feeds = ancestors_of(step.trace, trained);
  Loose loose;
  std::set<std::int64_t> seen = paired;
  for (int index = 0; index < step.trace.size(); ++index) {
    const Node& node = step.trace[index];
    if (is_from_earlier_turn(node) && is_float(step.trace, {index}) && !other.data.contains(identity_at(step, index)) &&
        seen.insert(identity_at(step, index)).second)
      loose[{to_string(node.shape), feeds[index]}].push_back(index);
  }
  return loose;
}

}  // namespace

bool share_drifted_state(const Script& left, Script& right, const std::vector<Both<std::string>>& names) {
  const Step& ours = left.step();
  Step theirs = right.step();
  // By the identity of the right's data, which all its ranks have in common.
  std::map<std::int64_t, const Node*> shared;
  Both<std::set<std::int64_t>> paired;
  const auto share = [&](int from, int to) {
    if (ours.trace[from].kind != Node::Kind::data || theirs.trace[to].kind != Node::Kind::data ||
        ours.trace[from].shape != theirs.trace[to].shape)
      return;
    shared.emplace(identity_at(theirs, to), &ours.trace[from]);
    paired.left.insert(identity_at(ours, from));
    paired.right.insert(identity_at(theirs, to));
  };
  std::map<std::pair<std::string, std::string>, int> held;
  for (const Held& each : ours.held) held[{each.name, each.slot}] = each.value.node;
  for (const Held& each : theirs.held) {
    const auto pair = std::ranges::find(names, each.name, &Both<std::string>::right);
    const auto found = held.find({pair == names.end() ? each.name : pair->left, each.slot});
    if (found != held.end()) share(found->second, each.value.node);
  }
  Loose on_left = loose_state(ours, Givens(theirs.trace), paired.left);
  bool is_whole = true;
  for (const auto& [kind, nodes] : loose_state(theirs, Givens(ours.trace), paired.right)) {
    const bool has_counterparts = on_left[kind].size() == nodes.size();
    for (std::size_t place = 0; place < nodes.size(); ++place) {
      if (has_counterparts) share(on_left[kind][place], nodes[place]);
      if (!has_counterparts && !kind.second) theirs.trace.nodes[nodes[place]].uncertainty = unknown_drift;
    }
    // Which of several tensors of one shape is which is only a guess.
    is_whole = is_whole && (!kind.second || (has_counterparts && nodes.size() == 1));
  }
  for (int index = 0; index < theirs.trace.size(); ++index) {
    Node& node = theirs.trace.nodes[index];
    const auto source = is_from_earlier_turn(node) ? shared.find(identity_at(theirs, index)) : shared.end();
    if (source == shared.end()) continue;
    Payload payload = payload_of(node);
    payload.stored = payload_of(*source->second).stored;
    node.payload = std::make_shared<const Payload>(std::move(payload));
    node.data = source->second->data;
  }
  right.retake(std::move(theirs));
  return is_whole;
}

}  // namespace lockstep::parity::script
