#include "sides/script/script.hpp"

#include <algorithm>

namespace lockstep::parity::script {

bool Script::advance() {
  const std::vector<Json> turns = process_.next_turn();
  if (turns.empty()) return false;
  framework_ = turns[0].at("framework");
  threads_ = turns[0].value("threads", 0);
  for (const Json& turn : turns) outline_.add(turn.at("sources"));
  step_ = read_step(turns, carried_);
  replay();
  return true;
}

void Script::note_unjudged(const Node& node, const std::string& op) {
  const Lines& lines = site_of(node).lines;
  unjudged_ops_.emplace(op, lines.empty() ? Source() : lines[0]);
}

void Script::replay() {
  Shadow::Request request;
  for (const Loss& loss : step_.losses) request.sketched.push_back(loss.value);
  for (const auto& [value, real] : step_.reads) request.sketched.push_back(value);
  for (const StateTensor& tensor : step_.state) {
    if (!tensor.is_parameter) request.whole.insert(request.sketched.size());
    request.sketched.push_back(tensor.after);
    if (tensor.update != nullptr) request.sketched.push_back(tensor.before);
    if (tensor.gradient) request.sketched.push_back(*tensor.gradient);
    for (const auto& [name, slot] : tensor.slots) request.sketched.push_back(slot);
  }
  for (const auto& [reference, value] : step_.alive) {
    if (step_.trace[value.node].kind != Node::Kind::data) request.saved.push_back(value);
  }
  const Shadow::Reply reply = shadow_.run(step_.trace, request);

  sketches_.clear();
  for (std::size_t place = 0; place < request.sketched.size(); ++place)
    sketches_.emplace(std::pair(request.sketched[place].node, request.sketched[place].output), reply.sketches[place]);
  for (const int index : reply.rounded) {
    step_.trace.nodes[index].uncertainty = ulp;
    note_unjudged(step_.trace[index], std::string(step_.trace[index].op->name));
  }
  for (const Node& node : step_.trace.nodes) {
    if (payload_of(node).origin.kind == DataOrigin::Kind::opaque) note_unjudged(node, payload_of(node).origin.op);
  }
  carried_.clear();
  references_.clear();
  auto saved = reply.saved.begin();
  for (const auto& [reference, value] : step_.alive) {
    const Node& node = step_.trace[value.node];
    references_.emplace(std::pair(value.node, value.output), reference);
    if (node.kind == Node::Kind::data) {
      carried_[reference] = {payload_of(node).stored, node.data, node.uncertainty, payload_of(node).origin};
    } else {
      carried_[reference] = {*saved, digest_of((*saved)->description().dump())};
      ++saved;
    }
  }
}

void Script::adopt(Value own, const Script& other, Value theirs) {
  const auto source = other.references_.find({theirs.node, theirs.output});
  if (source == other.references_.end() || sketch(own).shape != other.sketch(theirs).shape) return;
  const auto [first, last] = references_.equal_range({own.node, own.output});
  for (auto reference = first; reference != last; ++reference)
    carried_[reference->second] = other.carried_.at(source->second);
}

void Script::set_drift(double relative) {
  for (auto& [reference, carried] : carried_) carried.uncertainty = std::max(carried.uncertainty, relative);
}

}  // namespace lockstep::parity::script
