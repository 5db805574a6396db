// A loop's gradient is a loop that goes back through the same rounds. This code runs in both modes, for each round or
// once for all, so they add everything up in one order. It is recorded like the user's loops, so every order follows.
#include <algorithm>

#include "lockstep/detail/compute.hpp"
#include "lockstep/ops.hpp"
#include "sweep.hpp"

namespace lockstep::detail {
namespace {

using PortKind = LoopHistory::Port::Kind;

/// Of a reversal's outputs, the gradients of sequences have their ports' places, and gathered rows come after them.
constexpr std::size_t first_gathered = std::size_t{1} << 32;

Tensor as_rows(const Tensor& stacked) { return reshape(stacked, {stacked.dim(0) * stacked.dim(1), stacked.dim(2)}); }

}  // namespace

LoopHistory* Sweep::loop_to_enter(const History& op) {
  LoopHistory* outermost = nullptr;
  for (LoopHistory* loop = op.loop; loop != nullptr && !is_open(&OpenRound::loop, loop->number); loop = loop->outer)
    outermost = loop;
  return outermost;
}

void Sweep::propagate_through(LoopHistory& loop) {
  Tensors given;
  for (const LoopHistory::Port& port : loop.ports)
    given.push_back(port.junction.outputs.empty() ? Tensor() : take_pending(port.junction.outputs[0].identity));
  if (std::ranges::none_of(given, &Tensor::defined)) return;

  Family family{loop.earlier, std::vector<bool>(loop.earlier.size())};
  family.loops.push_back(loop.shared_from_this());
  reverse(loop, std::move(given), family);
  // What has reached the inside of an earlier loop exists round by round, and only here. So it is passed on now, though
  // that loop may have a turn of its own later.
  for (std::size_t member = loop.earlier.size(); member-- > 0;) {
    if (family.owes[member]) reverse(*loop.earlier[member], Tensors(loop.earlier[member]->ports.size()), family);
  }
}

void Sweep::reverse(const LoopHistory& loop, Tensors given, Family& family) {
  const Override<Site> at_loop(context().site, loop.site);
  Reversal reversal{family, {tape_, loop, family.loops}};
  reversals_.push_back(&reversal);
  reversal.run.run_rounds([&](std::size_t round) { reverse_round(loop, round, given); });
  reversals_.pop_back();
  std::map<std::size_t, Tensor> outputs = reversal.run.finish();
  family.loops.push_back(reversal.run.history());

  for (std::size_t place = 0; place < loop.ports.size(); ++place) {
    const LoopHistory::Port& port = loop.ports[place];
    const Tensor& gradient = port.kind == PortKind::state ? given[place] : outputs[place];
    if (gradient.defined() && ancestry_.leads_to_source(port.junction.inputs[0]))
      receive(port.junction.inputs[0], gradient);
  }
  std::size_t number = first_gathered;
  for (const auto& [op, weights] : reversal.gathered) {
    const Tensor rows = as_rows(outputs[number++]);
    receive(op->inputs[1], SharedWeights::gradient_of(*op, rows, weights, as_rows(outputs[number++])));
  }
}

void Sweep::reverse_round(const LoopHistory& loop, std::size_t round, Tensors& given) {
  Reversal& reversal = *reversals_.back();
  reversal.gathered_in_round = 0;
  // Values that were computed again belong to the round that did so.
  recomputed_block_ = nullptr;
  recomputed_.clear();

  for (std::size_t place = 0; place < loop.ports.size(); ++place) {
    const LoopHistory::Port& port = loop.ports[place];
    const TensorData* exit = port.exit_of(round);
    if (exit == nullptr || ancestry_.at(port.junction.position) == nullptr) continue;
    if (port.kind == PortKind::state) reversal.run.carry(given[place], exit->type);
    if (!given[place].defined() || !ancestry_.leads_to_source(*exit)) continue;
    receive(*exit, port.kind == PortKind::state ? given[place] : reversal.run.slice(place, given[place], port.axis));
  }
  propagate_between(loop.rounds[round].begin, loop.rounds[round].end);
  for (std::size_t place = 0; place < loop.ports.size(); ++place) {
    const LoopHistory::Port& port = loop.ports[place];
    if (round >= port.entries.size() || port.entries[round] == 0 || ancestry_.at(port.junction.position) == nullptr)
      continue;
    const Tensor gradient = take_pending(port.entries[round]);
    if (port.kind == PortKind::state) {
      given[place] = gradient.defined() ? gradient : zeros_like(given[place]);
    } else if (gradient.defined()) {
      reversal.run.emit(place, gradient, port.axis);
    }
  }
  recomputed_block_ = nullptr;
  recomputed_.clear();
}

bool Sweep::gather_over_rounds(const History& op, TensorSpan inputs, const Tensor& gradient) {
  Reversal& reversal = *reversals_.back();
  const Rounds& rounds = reversal.run.history()->kind;
  if (rounds.kind != Rounds::Kind::scan || rounds.count < SharedWeights::least_uses) return false;
  // Eager host code may do other things in each round.
  std::string key;
  op.op.append_key(key);
  append_key(key, inputs[0].type());
  const auto [known, first] = reversal.gathered_by_key.try_emplace(
      {reversal.gathered_in_round++, op.inputs[1].variable, std::move(key)}, reversal.gathered.size());
  if (first) reversal.gathered.emplace_back(&op, inputs[1]);
  reversal.run.emit(first_gathered + 2 * known->second, inputs[0], 0);
  reversal.run.emit(first_gathered + 2 * known->second + 1, gradient, 0);
  return true;
}

}  // namespace lockstep::detail
