#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/detail/executor.hpp"
#include "sides/program/log.hpp"
#include "sides/program/taps.hpp"
#include "sides/program/variable_table.hpp"

namespace lockstep::parity {

/// Writes a `Log` while it lives. Made inside a step it logs that step; made outside, all that no step does.
class Logger final : public detail::StackedExecutor {
 public:
  Logger(VariableTable& variables, Taps& taps, std::size_t expected_nodes = 0);

  Tensors apply(const detail::Op& op, detail::TensorSpan inputs, detail::TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  Tensors differentiate(const detail::GradientRequest& request) override;
  detail::LoopValues loop(const detail::Loop& loop) override;
  Tensor receive_gradient(const Variable& parameter, const Tensor& gradient) override;
  void enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) override;
  void leave_layer(const Module& layer, const Tensor& output) override;

  /// Appends a node at the current site, with these tensors as its inputs and outputs. Returns its number.
  int add(Node&& node, detail::TensorSpan inputs, detail::TensorSpan outputs);
  /// A tensor that the log has not seen becomes a constant.
  Value value_of(const Tensor& tensor);

  const std::shared_ptr<Log>& log() const { return draft_->log; }

 private:
  /// The part that a gradient rule still needs when it runs after its logger has ended.
  struct Draft {
    std::shared_ptr<Log> log;
    /// By rising identity, which is nearly always the order in which they come.
    std::vector<std::pair<std::uint64_t, Value>> values;
    std::map<const VariableInfo*, int> last_writes;
    /// Of a rule's log: the log that holds its `custom_gradient`, and that node.
    std::shared_ptr<Draft> outer;
    int outer_node = none;

    std::optional<Value> find(const Tensor& tensor) const;
  };

  Logger(VariableTable& variables, Taps& taps, std::shared_ptr<Draft> draft);

  bool listening() const { return !muted_ && detail::context().step == step_; }
  void remember(const Tensor& tensor, Value value);
  int add_call(const LayerCall& call);
  /// Keeps its ops from the log, and from all that the program has stacked on top, which must not undo its writes.
  template <class Work>
  auto unlogged(const Work& work);
  std::vector<Value> values_of(detail::TensorSpan tensors);
  LoggedLoop::Mark mark() const { return {log_->size(), static_cast<int>(log_->calls.size())}; }
  int add_edge(const detail::Site& site, detail::TensorSpan outputs);
  void open_update(const VariableInfo& parameter);
  Tensors apply_with_rule(const GradientRule& rule, detail::TensorSpan inputs, detail::TypeSpan outputs);
  detail::Op with_renamed_stream(const detail::Op& draw) const;
  Tensors log_rule(const GradientRule& rule, const Tensor& gradient, const Tensors& inputs, const Tensor& output);
  Value capture(const Tensor& tensor);
  /// Does nothing outside a rule.
  void obstruct_rule(std::string_view obstacle);

  VariableTable& variables_;
  Taps& taps_;
  std::shared_ptr<Draft> draft_;
  Log* log_ = draft_->log.get();
  std::uint64_t step_ = detail::context().step;
  bool muted_ = false;
  int call_ = none;
  /// An update lasts from the gradient's arrival until the line changes. Its ops take the parameter's path.
  int update_ = none;
  std::string_view updated_path_;
  /// An optimizer reads its rate before its updates, which is how they find their optimizer.
  std::shared_ptr<const VariableInfo> last_rate_;
};

}  // namespace lockstep::parity
