#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>

#include "lockstep/detail/body_tracer.hpp"
#include "lockstep/detail/executor.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "trace/body.hpp"

namespace lockstep::detail {

using SettingValues = std::unordered_map<Setting, std::int64_t>;

/// What a trace takes from the host and gives to it, besides its graph.
struct HostEffects {
  /// The graph's inputs after the arguments.
  Tensors captured;
  SettingValues assumed;
  SettingValues written;
};

/// Appends a node for each op, and changes nothing.
class Tracer final : public StackedExecutor, public BodyTracer {
 public:
  Tracer() : frames_(1) {}

  /// A placeholder for the next argument. All come before the first op.
  Tensor add_argument(const Type& type);
  void add_result(const Tensor& result);
  Graph take_graph() { return std::move(frames_[0].graph()); }

  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  std::int64_t read_setting(const Setting& setting) override;
  void write_setting(const Setting& setting, std::int64_t value) override;

  // In tracer_bodies.cpp.
  int open_body(const Rounds& rounds, int follows) override;
  Tensor carry(const Tensor& first) override;
  Tensor slice(const Tensor& sequence) override;
  void end_body(TensorSpan next_state, TensorSpan outputs) override;
  Tensors add_loop(int number, const Tensor& condition) override;
  bool is_held(int number) const override;

  HostEffects host;
  /// All the tensors that it has handed out.
  std::vector<std::weak_ptr<const TensorData>> placeholders;

 private:
  /// A value of the frame of that number.
  struct Symbol {
    int frame;
    ValueId value;

    friend auto operator<=>(const Symbol&, const Symbol&) = default;
  };

  /// The step, which has the number 0, or a body.
  struct Frame {
    Graph& graph() const { return body->graph; }
    Use new_value(const Type& type) const;
    VariableFlow& flow_of(const Variable& variable);
    ValueId value_of(const Variable& variable);
    /// The input for an operand, which is a value of the outer frame.
    ValueId feed(const Feed& feed, ValueId operand, const Type& type);

    std::shared_ptr<Body> body = std::make_shared<Body>();
    int outer = 0;
    int followed = 0;
    /// The user's loop whose rounds it has.
    int family = 0;
    std::size_t first_placeholder = 0;
    std::unordered_map<const VariableState*, std::size_t> flows;
    /// The state that is no variable's, and its first values in the outer frame.
    std::vector<VariableFlow> state;
    std::vector<Use> first_state;
    /// One per feed.
    std::vector<ValueId> operands;
    std::map<std::tuple<Feed::Kind, ValueId, ValueId>, ValueId> fed;
    std::map<Symbol, ValueId> reached;

    // Once its loop has been added.
    ValueId record = no_value;
    /// By value: the place of the node that makes it, if it is cheaper to run that again than to save it.
    std::unordered_map<ValueId, std::size_t> remade;
  };

  static int current() { return context().round == nullptr ? 0 : context().round->body; }
  Tensor placeholder(int frame, const Use& use);
  Use use_of(int frame, const Tensor& tensor);
  /// The value in `frame` of one from a frame around it, or from an earlier one of its family or theirs.
  ValueId reach(int frame, Symbol symbol);
  ValueId recall(int frame, Symbol symbol);
  Use use_of(int frame, Symbol symbol) {
    return {reach(frame, symbol), frames_[symbol.frame].body->types[symbol.value]};
  }

  std::deque<Frame> frames_;
  /// By `TensorData::symbol`.
  std::vector<Symbol> symbols_;
  std::unordered_map<const Buffer*, ValueId> captured_;
};

}  // namespace lockstep::detail
