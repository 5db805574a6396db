#include "loop_run.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ancestry.hpp"
#include "lockstep/detail/buffer.hpp"
#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

/// Never bound: the sweep goes through a loop's ports itself.
struct Junction {
  std::string_view name() const { return "port"; }
  Types infer(TypeSpan inputs) const { return {inputs[0]}; }
};

/// The same values as a new tensor of the current round.
Tensor renewed(const Tensor& tensor) {
  Tensor same = make_tensor(tensor.type(), data_of(tensor).buffer, context().step);
  data_of(same).symbol = data_of(tensor).symbol;
  return same;
}

Type without_axis(const Type& type, int axis) {
  std::vector<std::int64_t> extents(type.shape.begin(), type.shape.end());
  extents.erase(extents.begin() + axis);
  return {type.dtype, extents};
}

Type with_axis(const Type& type, int axis, std::int64_t extent) {
  std::vector<std::int64_t> extents(type.shape.begin(), type.shape.end());
  extents.insert(extents.begin() + axis, extent);
  return {type.dtype, extents};
}

/// Calls `copy(offset in the whole, offset in the part, bytes)` for each stretch of one position of an axis.
template <class Copy>
void for_position(const Type& whole, int axis, std::size_t position, const Copy& copy) {
  if (whole.bytes() == 0) return;
  const auto stretches = static_cast<std::size_t>(Shape(std::span(whole.shape.begin(), axis)).count());
  const auto extent = static_cast<std::size_t>(whole.shape[axis]);
  const std::size_t bytes = whole.bytes() / stretches / extent;
  for (std::size_t stretch = 0; stretch < stretches; ++stretch)
    copy((stretch * extent + position) * bytes, stretch * bytes, bytes);
}

Tensor move_axis(const Tensor& x, int from, int to) {
  if (from == to) return x;
  std::vector<int> others(x.rank());
  std::iota(others.begin(), others.end(), 0);
  std::erase(others, from);
  others.insert(others.begin() + to, from);
  Axes order;
  for (const int axis : others) order.push_back(axis);
  return transpose(x, order);
}

}  // namespace

LoopHistory::Port::Port(Kind given, int along, const Site& site)
    : kind(given), axis(along), junction(Junction{}, site) {}

LoopRun::LoopRun(Tape& tape, const Rounds& rounds, const Site& site, const Tensor* condition)
    : tape_(tape), condition_(condition) {
  open_.loop = ++tape.numbers_given_;
  const bool is_known = tape.tracer_ == nullptr && !DryRun::active();
  begin(rounds, site, is_known && (condition == nullptr ? rounds.count > 0 : is_true(*condition)));
}

LoopRun::LoopRun(Tape& tape, const LoopHistory& followed, std::vector<std::shared_ptr<LoopHistory>> earlier)
    : tape_(tape), followed_(&followed) {
  open_.loop = followed.number;
  history_->earlier = std::move(earlier);
  Rounds rounds = followed.kind;
  rounds.reverse = !rounds.reverse;
  begin(rounds, followed.site, !followed.dry && !DryRun::active());
}

void LoopRun::begin(const Rounds& rounds, const Site& site, bool has_rounds) {
  open_.outer = context().round;
  if (tape_.tracer_ != nullptr) {
    open_.body = tape_.tracer_->open_body(rounds, followed_ == nullptr ? 0 : followed_->body);
  } else {
    open_.dry = !has_rounds;
  }
  LoopHistory& history = *history_;
  history.kind = rounds;
  history.site = site;
  history.number = open_.loop;
  history.body = open_.body;
  history.dry = open_.dry;
  history.first_identity = identity(make_tensor({}, nullptr, 0));
  history.begin = tape_.recorded_;
  history.outer = tape_.loop_;
}

template <class Work>
auto LoopRun::outside(const Work& work) const {
  const Override<const OpenRound*> round(context().round, open_.outer);
  const Override<Executor*> on_top(context().executor, &tape_);
  const Override<bool> unrecorded(context().recording, false);
  const Override<std::shared_ptr<RecomputedBlock>> no_block(RecomputedBlock::open(), nullptr);
  const Override<Site> at_loop(context().site, history_->site);
  const Override<bool> pinned(context().pinned, true);
  return work();
}

void LoopRun::run_rounds(const std::function<void(std::size_t)>& body) {
  const Rounds& rounds = history_->kind;
  if (!is_real() || rounds.kind == Rounds::Kind::branch) return run_round(0, body);
  if (followed_ == nullptr && rounds.kind == Rounds::Kind::repeat) {
    for (std::size_t round = 0; is_true(*condition_); ++round) run_round(round, body);
    return;
  }
  const std::size_t count = followed_ == nullptr ? rounds.count : followed_->rounds.size();
  for (std::size_t turn = 0; turn < count; ++turn) run_round(rounds.reverse ? count - 1 - turn : turn, body);
}

void LoopRun::run_round(std::size_t round, const std::function<void(std::size_t)>& body) {
  round_ = round;
  open_.number = followed_ == nullptr ? ++tape_.numbers_given_ : followed_->rounds[round].number;
  const Override<const OpenRound*> opened(context().round, &open_);
  const Override<LoopHistory*> inside(tape_.loop_, history_.get());
  // A block cannot run a loop's ops again, so each round is a block of its own.
  std::shared_ptr<RecomputedBlock>& block = RecomputedBlock::open();
  const Override<std::shared_ptr<RecomputedBlock>> own_block(block,
                                                             block ? std::make_shared<RecomputedBlock>() : nullptr);

  const std::size_t begin = tape_.recorded_;
  for (const Cell& cell : cells_) *cell.value = entering(cell.port, renewed(*cell.value));
  body(round);
  for (const Cell& cell : cells_) leaving(cell.port, *cell.value);
  if (recording_) {
    if (round >= history_->rounds.size()) history_->rounds.resize(round + 1);
    history_->rounds[round] = {open_.number, begin, tape_.recorded_};
  }
  if (open_.body == 0) return;
  Tensors state;
  Tensors outputs;
  for (const Cell& cell : cells_) state.push_back(*cell.value);
  for (const auto& [number, output] : outputs_) outputs.push_back(output.traced);
  tape_.tracer_->end_body(state, outputs);
}

void LoopRun::carry(Tensor& cell, const Type& type) {
  if (!carried_.insert(&cell).second) return;
  const Tensor first = cell.defined() ? cell : outside([&] { return zeros(type.shape, type.dtype); });
  Port* port = add_port(Port::Kind::state, type, 0, first);
  cells_.push_back({&cell, first, port});
  // A loop within this one may be asking.
  const Override<const OpenRound*> own(context().round, &open_);
  cell = entering(port, open_.body != 0 ? tape_.tracer_->carry(first) : renewed(first));
}

Tensor LoopRun::slice(std::size_t number, const Tensor& sequence, int axis) {
  const auto [place, first] = sequences_.try_emplace(number);
  Sequence& known = place->second;
  if (first)
    known = {add_port(Port::Kind::sequence, sequence.type(), axis, sequence), without_axis(sequence.type(), axis)};
  if (open_.body != 0)
    return entering(known.port, tape_.tracer_->slice(outside([&] { return move_axis(sequence, axis, 0); })));
  if (open_.dry) return entering(known.port, DryRun::tensor_of(known.part));
  const auto part = std::make_shared<Buffer>(known.part.bytes());
  const std::byte* whole = data_of(sequence).buffer->data();
  for_position(sequence.type(), axis, round_, [&](std::size_t in_whole, std::size_t in_part, std::size_t bytes) {
    std::memcpy(part->data() + in_part, whole + in_whole, bytes);
  });
  return entering(known.port, make_tensor(known.part, part, context().step));
}

void LoopRun::emit(std::size_t number, const Tensor& value, int axis) {
  const auto [place, first] = outputs_.try_emplace(number);
  Output& output = place->second;
  if (first)
    output = {add_port(Port::Kind::output, value.type(), axis, {}), axis,
              with_axis(value.type(), axis, history_->kind.count)};
  leaving(output.port, value);
  if (open_.body != 0) output.traced = value;
  if (!is_real()) return;
  if (first) {
    output.buffer = std::make_shared<Buffer>(output.whole.bytes());
    output.has_round.resize(history_->kind.count);
  }
  output.has_round[round_] = true;
  const std::byte* part = data_of(value).buffer->data();
  for_position(output.whole, axis, round_, [&](std::size_t in_whole, std::size_t in_part, std::size_t bytes) {
    std::memcpy(output.buffer->data() + in_whole, part + in_part, bytes);
  });
}

Tensor LoopRun::stacked(const Output& output) const {
  if (open_.dry) return zeros(output.whole.shape, output.whole.dtype);
  for (std::size_t round = 0; round < output.has_round.size(); ++round) {
    if (output.has_round[round]) continue;
    for_position(output.whole, output.axis, round,
                 [&](std::size_t in_whole, std::size_t /*in_part*/, std::size_t bytes) {
                   std::memset(output.buffer->data() + in_whole, 0, bytes);
                 });
  }
  return make_tensor(output.whole, output.buffer, context().step);
}

std::map<std::size_t, Tensor> LoopRun::finish() {
  for (Port& port : history_->ports) port.junction.position = tape_.recorded_++;
  history_->end = tape_.recorded_;
  history_->ended = true;
  require_whole_gradients(*history_);

  std::map<std::size_t, Tensor> outputs;
  outside([&] {
    const bool has_condition = followed_ == nullptr && history_->kind.kind == Rounds::Kind::branch;
    const Tensors traced =
        open_.body == 0 ? Tensors() : tape_.tracer_->add_loop(open_.body, has_condition ? *condition_ : Tensor());
    auto next = traced.begin();
    for (const Cell& cell : cells_)
      *cell.value = result(cell.port, open_.body != 0 ? *next++ : renewed(open_.dry ? cell.first : *cell.value));
    for (auto& [number, output] : outputs_)
      outputs[number] = result(output.port, open_.body != 0 ? move_axis(*next++, 0, output.axis) : stacked(output));
  });
  return outputs;
}

LoopRun::Port* LoopRun::add_port(Port::Kind kind, const Type& type, int axis, const Tensor& source) {
  if (!recording_ || !is_floating(type.dtype)) return nullptr;
  Port& port = history_->ports.emplace_back(kind, axis, history_->site);
  port.junction.loop = history_.get();
  port.junction.port = history_->ports.size() - 1;
  port.junction.inputs.push_back(source.defined() ? without_values(data_of(source)) : TensorData());
  return &port;
}

Tensor LoopRun::entering(Port* port, Tensor value) const {
  if (port == nullptr) return value;
  if (round_ >= port->entries.size()) port->entries.resize(round_ + 1);
  port->entries[round_] = identity(value);
  // It must not own the loop, which owns it through the ops that use it.
  data_of(value).history = {std::shared_ptr<History>(), &port->junction};
  return value;
}

void LoopRun::leaving(Port* port, const Tensor& value) const {
  if (port == nullptr) return;
  std::vector<TensorData>& inputs = port->junction.inputs;
  if (round_ + 1 >= inputs.size()) inputs.resize(round_ + 2);
  inputs[round_ + 1] = without_values(data_of(value));
}

Tensor LoopRun::result(Port* port, Tensor value) const {
  if (port == nullptr) return value;
  port->junction.outputs = {without_values(data_of(value))};
  data_of(value).history = {history_, &port->junction};
  return value;
}

}  // namespace lockstep::detail
