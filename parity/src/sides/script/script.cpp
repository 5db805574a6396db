#include "sides/script/script.hpp"

#include <algorithm>
#include <ranges>

#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/script/shards.hpp"

namespace lockstep::parity::script {
namespace {

/// A scalar that is further from its shadow is a count or the like, which a flipped comparison has changed.
constexpr double largest_read_error = 1e-2;

void add_state(const StateTensor& tensor, Shadow::Request& request) {
  request.sketched.push_back(tensor.after);
  if (tensor.lineage.earlier) request.sketched.push_back(*tensor.lineage.earlier);
  if (tensor.update != nullptr) request.sketched.push_back(tensor.before);
  if (tensor.gradient) request.sketched.push_back(*tensor.gradient);
  for (const auto& [name, slot] : tensor.slots) request.sketched.push_back(slot);
}

}  // namespace

Script::Script(ScriptSetup setup)
    : setup_(std::move(setup)), channel_(setup_.start(false)), shadow_(*channel_, setup_.name) {}

bool Script::advance(bool tail) {
  if (std::exchange(rewound_, false)) return true;
  const std::vector<Json> turns = channel_->next_turn({tail});
  if (turns.empty()) return false;
  requests_.push_back({tail});
  steps_ = read_turns(turns, inheritance_);
  digest_ = read_digest(turns);
  lineages_.follow(steps_);
  updates_.add(turns);
  note_updates();
  note_real_bits();
  join_shards(steps_.exact, std::bind_front(&Script::real_bits, this));
  replay();
  inherit_real_values();
  for (const auto& [value, real] : step().reads) {
    const double error = std::abs((real - sketch(value).sum) / real);
    if (error < largest_read_error) read_error_ = std::max(read_error_, error);
  }
  if (step().exported) read_error_ = std::max(read_error_, as_run().coarsest_ulp);
  return true;
}

bool Script::watch(const Order& order) {
  const std::vector<Json> turns = channel_->next_turn(order);
  if (turns.empty()) return false;
  requests_.push_back({.watch = order.watch});
  digest_ = read_digest(turns);
  turns_ += digest_.is_tail ? 0 : 1;
  inheritance_ = {};
  lineages_ = {};
  return true;
}

void Script::replay_outputs() {
  Shadow::Request request;
  for (const Output& output : step().outputs) {
    if (output.value) request.rows.push_back(*output.value);
  }
  request.saved = request.rows;
  for (const auto& [value, real] : step().reads) request.sketched.push_back(value);
  const Shadow::Reply reply = shadow_.run(step().trace, request);
  for (const int index : reply.rounded)
    steps_.exact.trace.nodes[index].uncertainty = std::max(ulp_of(step().trace[index]), ulp);
  for (std::size_t place = 0; place < request.sketched.size(); ++place)
    sketches_.emplace(request.sketched[place], reply.sketches.at(place));
  for (std::size_t place = 0; place < request.rows.size(); ++place) {
    outputs_.try_emplace(request.rows[place], reply.rows.at(place), reply.saved.at(place));
    sketches_.emplace(request.rows[place], reply.rows[place].whole);
  }
}

std::vector<Value> Script::select(const std::vector<std::pair<Value, std::vector<std::int64_t>>>& spans) {
  Trace& trace = steps_.exact.trace;
  Shadow::Request request;
  for (const auto& [output, runs] : spans) {
    std::int64_t count = 0;
    for (std::size_t place = 1; place < runs.size(); place += 2) count += runs[place];
    request.sketched.push_back(append_op(trace, select_op, {output}, {{"spans", runs}}, Shape{count}));
    Payload payload = payload_of(trace.nodes.back());
    payload.is_view = true;
    trace.nodes.back().payload = std::make_shared<const Payload>(std::move(payload));
  }
  if (spans.empty()) return {};
  Trace with_data = trace;
  for (const auto& [output, runs] : spans) {
    request.given[output] = {with_data.size()};
    with_data.nodes.push_back(
        {.kind = Node::Kind::data,
         .payload = std::make_shared<const Payload>(Payload{.stored = outputs_.at(output).second})});
  }
  const Shadow::Reply reply = shadow_.run(with_data, request);
  for (std::size_t place = 0; place < spans.size(); ++place)
    sketches_.emplace(request.sketched[place], reply.sketches.at(place));
  return request.sketched;
}

void Script::retake(Step step) {
  is_amended_ = true;
  steps_.exact = std::move(step);
  steps_.exact.reads.clear();
  replay();
  for (Loss& loss : steps_.exact.losses) loss.real = sketch(loss.value).sum;
}

void Script::note_updates() {
  turns_ += step().is_tail() ? 0 : 1;
  for (const StateTensor& tensor : as_run().state) {
    if (tensor.update == nullptr) continue;
    const Trace& trace = as_run().trace;
    Value first = tensor.lineage.master.value_or(tensor.before);
    while (tensor.lineage.master && site_of(trace[first.node]).stage == Stage::update &&
           !trace[first.node].inputs.empty())
      first = trace[first.node].inputs[0];
    made_at_.emplace(tensor.name, innermost(site_of(trace[first.node]).lines));
  }
}

Source Script::made_at(const std::string& parameter) const {
  const auto found = made_at_.find(parameter);
  return found == made_at_.end() ? Source() : found->second;
}

void Script::look_at(const std::vector<Value>& values) const {
  Shadow::Request request;
  std::ranges::copy_if(values, std::back_inserter(request.sketched),
                       [&](Value value) { return !sketches_.contains(value); });
  if (request.sketched.empty()) return;
  const Shadow::Reply reply = shadow_.run(step().trace, request);
  for (std::size_t place = 0; place < request.sketched.size(); ++place)
    sketches_.emplace(request.sketched[place], reply.sketches[place]);
}

void Script::replay() {
  if (step().predicts()) return replay_outputs();
  Step& step = steps_.exact;
  Shadow::Request request;
  for (const Loss& loss : step.losses) request.sketched.push_back(loss.value);
  for (const auto& [value, real] : step.reads) request.sketched.push_back(value);
  for (const Prediction& prediction : step.predictions) {
    request.sketched.push_back(prediction.value);
    request.sketched.insert(request.sketched.end(), prediction.inputs.begin(), prediction.inputs.end());
  }
  for (const StateTensor& tensor : step.state) add_state(tensor, request);
  for (const StateTensor& tensor : step.kept) add_state(tensor, request);
  for (const auto& [reference, value] : step.alive) {
    if (step.trace[value.node].kind != Node::Kind::data && !step.is_tail()) request.saved.push_back(value);
  }
  sketches_.clear();
  const auto identity = [&](Value value) { return step.trace[value.node].data.values<std::int64_t>()[0]; };
  const auto is_data = [&](Value value) { return step.trace[value.node].kind == Node::Kind::data; };
  std::erase_if(request.sketched, [&](Value value) {
    const auto known = is_data(value) ? data_sketches_.find(identity(value)) : data_sketches_.end();
    if (known != data_sketches_.end()) sketches_.emplace(value, known->second);
    return known != data_sketches_.end();
  });
  std::ranges::sort(request.sketched);
  request.sketched.erase(std::ranges::unique(request.sketched).begin(), request.sketched.end());
  const Shadow::Reply reply = shadow_.run(step.trace, request);
  for (std::size_t place = 0; place < request.sketched.size(); ++place)
    sketches_.emplace(request.sketched[place], reply.sketches[place]);
  data_sketches_.clear();
  for (const auto& [value, sketch] : sketches_) {
    if (is_data(value)) data_sketches_.emplace(identity(value), sketch);
  }
  for (const int index : reply.rounded) step.trace.nodes[index].uncertainty = std::max(ulp_of(step.trace[index]), ulp);
  inheritance_.exact.clear();
  references_.clear();
  if (step.is_tail()) return;
  auto saved = reply.saved.begin();
  for (const auto& [reference, value] : step.alive) {
    const Node& node = step.trace[value.node];
    references_.emplace(value, reference);
    if (node.kind == Node::Kind::data) {
      inheritance_.exact[reference] = {payload_of(node).stored, node.data, node.uncertainty, payload_of(node).origin};
    } else {
      inheritance_.exact[reference] = {*saved, digest_of((*saved)->description().dump())};
      if (sketches_.contains(value))
        data_sketches_.emplace(inheritance_.exact[reference].digest.values<std::int64_t>()[0], sketches_.at(value));
      ++saved;
    }
  }
}

void Script::note_real_bits() {
  const Step& real = as_run();
  real_bits_.clear();
  const auto note_bits = [&](Value exact, Value value) {
    if (const std::optional<Value> seen = real.real(value))
      real_bits_[exact] = identity_of(payload_of(real.trace[seen->node]).stored->description());
  };
  for (const auto& [reference, value] : real.alive) note_bits(step().alive.at(reference), value);
  for (std::size_t place = 0; place < real.state.size(); ++place) {
    const StateTensor& tensor = real.state[place];
    note_bits(step().state[place].after, tensor.after);
    if (tensor.gradient) note_bits(*step().state[place].gradient, *tensor.gradient);
    if (tensor.rank > 0) steps_.exact.checksum += static_cast<std::uint64_t>(real_bits(step().state[place].after));
  }
}

/// Where the adapter had no tensor at hand, the shadow's value stands in.
void Script::inherit_real_values() {
  const Step& real = as_run();
  inheritance_.as_run = inheritance_.exact;
  for (const auto& [reference, value] : real.alive) {
    if (const std::optional<Value> seen = real.real(value))
      inheritance_.as_run[reference].stored = payload_of(real.trace[seen->node]).stored;
  }
}

std::int64_t Script::real_bits(Value value) const {
  const Node& node = step().trace[value.node];
  std::uint64_t bits = 0;
  const bool is_joined = node.op && node.op->name == whole_op;
  for (const Value part : is_joined ? node.inputs : std::vector{value}) {
    const auto found = real_bits_.find(part);
    bits = bits * 31 + static_cast<std::uint64_t>(found == real_bits_.end() ? 0 : found->second);
  }
  return static_cast<std::int64_t>(bits);
}

const Givens& Script::resting_on_reads() const {
  if (nudged_turns_ == requests_.size()) return resting_on_reads_;
  resting_on_reads_ = {};
  try {
    if (nudged_ == nullptr) nudged_ = setup_.start(true);
    std::vector<Json> turns;
    while (nudged_turns_ < requests_.size()) turns = nudged_->next_turn(requests_[nudged_turns_++]);
    if (!turns.empty()) resting_on_reads_ = Givens(step().trace);
    for (const Json& turn : turns) {
      for (const Json& node : turn.at("nodes")) {
        if (node.contains("data")) resting_on_reads_.data.erase(identity_of(node.at("data")));
        for (const Json& attribute : node.at("attributes")) {
          if (attribute.is_number_float()) resting_on_reads_.numbers.erase(attribute.get<double>());
        }
      }
    }
    for (const auto& [reference, value] : step().carried)
      resting_on_reads_.data.erase(step().trace[value.node].data.values<std::int64_t>()[0]);
  } catch (const Error& error) {
    detail::log_info(detail::text("nothing is known to rest on the floats that a script reads: ", error.what()));
    nudged_turns_ = requests_.size();
  }
  return resting_on_reads_;
}

const Carried* Script::carried(Value value) const {
  const auto found = references_.find(value);
  return found == references_.end() ? nullptr : &inheritance_.exact.at(found->second);
}

void Script::adopt(Value own, const Carried& other) {
  is_amended_ = true;
  const auto [first, last] = references_.equal_range(own);
  for (auto reference = first; reference != last; ++reference) inheritance_.exact[reference->second] = other;
}

void Script::set_drift(double relative) {
  for (auto& [reference, carried] : inheritance_.exact) carried.uncertainty = std::max(carried.uncertainty, relative);
}

}  // namespace lockstep::parity::script
