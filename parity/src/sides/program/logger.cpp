#include "sides/program/logger.hpp"

#include <algorithm>

#include "lockstep/detail/custom_gradient.hpp"
#include "lockstep/detail/streams.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/module.hpp"
#include "sides/program/rule.hpp"

namespace lockstep::parity {
namespace {

using detail::context;
using detail::TensorSpan;
using Kind = Node::Kind;
using Known = std::pair<std::uint64_t, Value>;

detail::Types types_of(const Tensors& tensors) {
  detail::Types types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type());
  return types;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

Logger::Logger(VariableTable& variables, Taps& taps, std::shared_ptr<Draft> draft)
    : variables_(variables), taps_(taps), draft_(std::move(draft)) {}

Logger::Logger(VariableTable& variables, Taps& taps, std::size_t expected_nodes)
    : Logger(variables, taps, std::make_shared<Draft>(Draft{std::make_shared<Log>()})) {
  log_->nodes.reserve(expected_nodes);
  draft_->values.reserve(2 * expected_nodes);
}

std::optional<Value> Logger::Draft::find(const Tensor& tensor) const {
  const std::uint64_t identity = detail::identity(tensor);
  const auto known = std::ranges::lower_bound(values, identity, {}, &Known::first);
  return known != values.end() && known->first == identity ? std::optional(known->second) : std::nullopt;
}

void Logger::remember(const Tensor& tensor, Value value) {
  const std::uint64_t identity = detail::identity(tensor);
  std::vector<Known>& values = draft_->values;
  const bool newest = values.empty() || values.back().first < identity;
  values.emplace(newest ? values.end() : std::ranges::lower_bound(values, identity, {}, &Known::first), identity,
                 value);
}

int Logger::add(Node&& node, TensorSpan inputs, TensorSpan outputs) {
  node.inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node.inputs.push_back(value_of(input));
  node.place = place_of(context().site);
  node.place.path = variables_.path_for(node.place.path);
  node.call = call_;
  if (update_ != none && (log_->calls[update_].source != node.place.source || node.kind == Kind::sweep ||
                          log_->calls[update_].parent != call_)) {
    update_ = none;
  }
  if (update_ != none) {
    node.call = update_;
    node.place.path = updated_path_;
  }

  const auto index = static_cast<int>(log_->nodes.size());
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    if (!outputs[output].defined()) continue;
    remember(outputs[output], {index, static_cast<int>(output)});
    if (output != 0) continue;
    node.shape = outputs[0].shape();
    node.dtype = outputs[0].dtype();
  }
  log_->nodes.push_back(std::move(node));
  return index;
}

Value Logger::value_of(const Tensor& tensor) {
  if (const std::optional<Value> known = draft_->find(tensor)) return *known;
  if (draft_->outer != nullptr && detail::data_of(tensor).step != 0) return capture(tensor);
  return {*log_->captured.insert(add({.kind = Kind::data, .data = tensor}, {}, {&tensor, 1})).first};
}

std::vector<Value> Logger::values_of(TensorSpan tensors) {
  std::vector<Value> values;
  for (const Tensor& tensor : tensors) values.push_back(value_of(tensor));
  return values;
}

int Logger::add_call(const LayerCall& call) {
  log_->call_starts.push_back(log_->size());
  log_->calls.push_back(call);
  return static_cast<int>(log_->calls.size()) - 1;
}

template <class Work>
auto Logger::unlogged(const Work& work) {
  const detail::Override<bool> mute(muted_, true);
  const detail::Override<detail::Executor*> on_top(context().executor, this);
  return work();
}

Value Logger::capture(const Tensor& tensor) {
  const std::optional<Value> known = draft_->outer->find(tensor);
  if (known && known->node < draft_->outer_node) {
    draft_->outer->log->nodes[draft_->outer_node].inputs.push_back(*known);
  } else {
    obstruct_rule("the rule uses a tensor that was made after the call, or outside the rule that made the call");
  }
  return {add({.kind = Kind::argument}, {}, {&tensor, 1})};
}

void Logger::obstruct_rule(std::string_view obstacle) {
  if (draft_->outer != nullptr) log_->obstacle = obstacle;
}

Tensors Logger::log_rule(const GradientRule& rule, const Tensor& gradient, const Tensors& inputs,
                         const Tensor& output) {
  for (const Tensor& tensor : {gradient, output}) add({.kind = Kind::argument}, {}, {&tensor, 1});
  for (const Tensor& tensor : inputs) add({.kind = Kind::argument}, {}, {&tensor, 1});
  Tensors gradients = rule(gradient, inputs, output);
  for (const Tensor& result : gradients) log_->results.push_back(result.defined() ? value_of(result) : Value());
  return gradients;
}

Tensors Logger::apply_with_rule(const GradientRule& rule, TensorSpan inputs, detail::TypeSpan outputs) {
  const auto draft = std::make_shared<Draft>(Draft{.log = std::make_shared<Log>(), .outer = draft_});
  const auto logging = [rule, draft, &variables = variables_, &taps = taps_](
                           const Tensor& gradient, const Tensors& given, const Tensor& output) {
    if (!draft->log->nodes.empty()) return rule(gradient, given, output);
    return Logger(variables, taps, draft).log_rule(rule, gradient, given, output);
  };
  Tensors results = StackedExecutor::apply(detail::op_with_rule(logging), inputs, outputs);
  draft->outer_node =
      add({.kind = Kind::op, .payload = payload_for(detail::op_with_rule(rule_from(draft->log)), draft->log)}, inputs,
          results);
  return results;
}

detail::Op Logger::with_renamed_stream(const detail::Op& draw) const {
  const std::string_view path = context().site.path;
  const auto key_of_stream = [&](std::string_view name) {
    return AttributeValue(static_cast<std::int64_t>(detail::stream_key(variables_.seed(), name)));
  };
  for (const auto& [name, value] : variables_.path_for(path) == path ? std::vector<Attribute>() : draw.attributes()) {
    if (value == key_of_stream(path)) return draw.with_attribute(name, key_of_stream(variables_.path_for(path)));
  }
  return draw;
}

Tensors Logger::apply(const detail::Op& op, TensorSpan inputs, detail::TypeSpan outputs) {
  if (const GradientRule* rule = detail::rule_of(op); rule != nullptr && listening())
    return apply_with_rule(*rule, inputs, outputs);
  if (!listening()) return StackedExecutor::apply(op, inputs, outputs);
  const Purpose purpose = op.numerics().value_or(detail::undeclared_op).purpose;
  const detail::Op run = purpose == Purpose::draw ? with_renamed_stream(op) : op;
  Tensors results = StackedExecutor::apply(run, inputs, outputs);
  if (purpose == Purpose::host_data) {
    add({.kind = Kind::data, .data = inputs[0]}, {}, results);
  } else {
    add({.kind = Kind::op, .payload = payload_for(run)}, inputs, results);
  }
  return results;
}

Tensor Logger::read(const Variable& variable) {
  if (!listening()) return StackedExecutor::read(variable);
  const auto& info = variables_.meet(variable);
  if (info->is_rate) last_rate_ = info;
  if (const Draft* outer = draft_->outer.get()) {
    const auto write = outer->last_writes.find(info.get());
    if (write != outer->last_writes.end() && write->second > draft_->outer_node)
      obstruct_rule("the rule reads a variable that was written after the call");
    if (outer->outer != nullptr) obstruct_rule("a rule within a rule reads a variable");
  }
  Tensor value = StackedExecutor::read(variable);
  add({.kind = Kind::read, .variable = info}, {}, {&value, 1});
  return value;
}

void Logger::write(const Variable& variable, const Tensor& value) {
  if (listening()) {
    const auto& info = variables_.meet(variable);
    draft_->last_writes[info.get()] =
        add({.kind = Kind::write, .shape = value.shape(), .variable = info}, {&value, 1}, {});
    obstruct_rule("the rule writes a variable or draws random numbers");
  }
  StackedExecutor::write(variable, value);
}

Tensors Logger::differentiate(const detail::GradientRequest& request) {
  if (!listening()) return StackedExecutor::differentiate(request);
  Tensors gradients;
  {
    const detail::Override<bool> mute(muted_, true);
    gradients = StackedExecutor::differentiate(request);
  }
  if (!request.variables.empty()) obstruct_rule("the rule takes the gradient of a variable");
  Tensors inputs = request.targets;
  inputs.insert(inputs.end(), request.seeds.begin(), request.seeds.end());
  inputs.insert(inputs.end(), request.tensors.begin(), request.tensors.end());
  const TensorSpan all = gradients;
  const int sweep = add({.kind = Kind::sweep,
                         .targets = request.targets.size(),
                         .seeds = request.seeds.size(),
                         .differentiable = request.differentiable},
                        inputs, all.first(request.tensors.size()));
  for (std::size_t index = 0; index < request.variables.size(); ++index) {
    const TensorSpan gradient = all.subspan(request.tensors.size() + index, 1);
    if (!gradient[0].defined()) continue;
    add({.kind = Kind::gradient, .inputs = {{sweep}}, .variable = variables_.meet(request.variables[index])}, {},
        gradient);
  }
  return gradients;
}

int Logger::add_edge(const detail::Site& site, TensorSpan outputs) {
  const detail::Override<detail::Site> at_loop(context().site, site);
  update_ = none;
  return add({.kind = Kind::argument}, {}, outputs);
}

detail::LoopValues Logger::loop(const detail::Loop& loop) {
  if (listening()) obstruct_rule("the rule has a loop or a branch");
  // Outside a step a loop is plain host code.
  if (!listening() || step_ == 0 || draft_->outer != nullptr) return StackedExecutor::loop(loop);
  LoggedLoop started{.rounds = loop.rounds,
                     .state = values_of(loop.state),
                     .sequences = values_of(loop.sequences),
                     .sequence_types = types_of(loop.sequences)};
  if (loop.condition.defined()) started.condition = value_of(loop.condition);
  started.span.begin = mark();
  LoggedLoop& logged = log_->loops[add_edge(loop.site, {})] = std::move(started);

  detail::Loop watched = loop;
  watched.body = [&](const Tensors& state, const Tensors& slices) {
    const Tensors given = joined(state, slices);
    const int edge = add_edge(loop.site, given);
    unlogged([&] { taps_.tap_round(edge); });
    const LoggedLoop::Mark begin = mark();
    detail::LoopValues next = loop.body(state, slices);
    LoggedLoop::Round round{{}, values_of(next.state), values_of(next.outputs)};
    round.span = {begin, mark()};
    // A tracer calls the body again only to look for leaks.
    if (!logged.logged.empty() && context().round->body != 0) return next;
    logged.logged.push_back(std::move(round));
    logged.given_types = types_of(given);
    logged.output_types = types_of(next.outputs);
    return next;
  };
  try {
    detail::LoopValues last = StackedExecutor::loop(watched);
    // A branch that had no dry run hands on the tensors that it was given.
    const Tensors results = logged.logged.empty() ? Tensors() : joined(last.state, last.outputs);
    add_edge(loop.site, results);
    logged.result_types = types_of(results);
    logged.span.end = mark();
    logged.has_ended = true;
    return last;
  } catch (...) {
    logged.span.end = mark();
    throw;
  }
}

void Logger::open_update(const VariableInfo& parameter) {
  const Source line = source_of(context().site.line);
  updated_path_ = detail::intern(parameter.key.path);
  update_ = add_call({.path = last_rate_ ? last_rate_->layer : parameter.layer,
                      .source = line,
                      .definition = last_rate_ && last_rate_->definition ? last_rate_->definition : line,
                      .parent = call_,
                      .built_in = true,
                      .update = true});
}

Tensor Logger::receive_gradient(const Variable& parameter, const Tensor& gradient) {
  Tensor received = StackedExecutor::receive_gradient(parameter, gradient);
  if (!listening() || draft_->outer != nullptr) return received;
  const auto& info = variables_.meet(parameter);
  // A tensor of its own, since the host code may go on to use the gradient that it passed.
  Tensor applied = unlogged(
      [&] { return step_ == 0 ? taps_.on_host(info->key, received) : taps_.tap_gradient(info->key, received); });
  open_update(*info);
  add({.kind = Kind::receive, .variable = info}, {&gradient, 1}, {&applied, 1});
  return applied;
}

void Logger::enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) {
  StackedExecutor::enter_layer(layer, phase, input);
  if (!listening()) return;
  call_ = add_call({.path = variables_.path_for(layer.path()),
                    .source = source_of(context().site.line),
                    .definition = source_of(layer.line()),
                    .phase = phase,
                    .input = value_of(input),
                    .parent = call_});
}

void Logger::leave_layer(const Module& layer, const Tensor& output) {
  StackedExecutor::leave_layer(layer, output);
  if (!listening() || call_ == none) return;
  // Only the library's own layers keep their caller's line for all their ops.
  log_->calls[call_].built_in = context().pinned;
  call_ = log_->calls[call_].parent;
}

}  // namespace lockstep::parity
