#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/grad.hpp"
#include "lockstep/module.hpp"
#include "lockstep/operand.hpp"
#include "lockstep/schedules.hpp"

namespace lockstep {

namespace detail {
class Slots;
}

/// A module, or several of one model in braces.
struct Modules {
  Modules(Module& module) : list{module} {}
  Modules(std::initializer_list<std::reference_wrapper<Module>> modules) : list(modules) {}
  Modules(std::vector<std::reference_wrapper<Module>> modules) : list(std::move(modules)) {}

  std::vector<std::reference_wrapper<Module>> list;
};

struct Gradient {
  Variable parameter;
  Tensor value;
};

using Gradients = std::vector<Gradient>;

/// Settings for some of an optimizer's parameters.
struct ParameterGroup {
  std::function<bool(const Variable& parameter)> contains;
  /// Multiplies the learning rate, with its schedule.
  double rate_factor = 1;
  /// In place of the optimizer's `weight_decay` or `l2_penalty`.
  std::optional<double> weight_decay = std::nullopt;
};

/// For `ParameterGroup::contains`: parameters with fewer than two axes, or named "bias".
bool is_bias_or_norm(const Variable& parameter);
/// Likewise: the parameters of a module and of all below it.
std::function<bool(const Variable&)> is_within(const Module& module);

/// Updates the parameters of some modules, which it looks up at each update. All its state is in the model: the
/// learning rate in a new child "optimizer" of the first module, and what it remembers of a parameter beside that
/// parameter. Make it outside any step.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// `gradients`, then `apply`.
  void minimize(const Tensor& loss, Line line = {});
  /// Of the sum of `loss`, for each parameter that is not frozen. They are constants to `grad`. In a data-parallel
  /// job they are the whole batch's: a scalar loss must be a mean over the shard, any other one term per example.
  Gradients gradients(const Tensor& loss, Line line = {}) const;
  /// One update. Frozen parameters, and those whose gradient is not `defined`, are left alone.
  void apply(const Gradients& gradients, Line line = {});

  /// The rate of the next update, with the schedule's factor.
  Tensor learning_rate(Line line = {}) const;
  /// A number or a scalar, which the schedule's factor then multiplies. It needs no new trace.
  void set_learning_rate(const Operand& rate);
  /// A parameter belongs to the first group that contains it. Add all groups before the first update or `build`.
  void add_group(ParameterGroup group, Line line = {});

 protected:
  /// `kind` is for messages, and must outlive the optimizer.
  Optimizer(std::string_view kind, const Modules& modules, double learning_rate, Schedule schedule, Unreached unreached,
            Line line);

  virtual void update(const Variable& parameter, const Tensor& gradient, const Tensor& rate) = 0;
  /// The variable opt/PATH/NAME, which starts as zeros. A model's second optimizer for one parameter has NAME2.
  Variable slot(const Variable& parameter, std::string_view name, const Type& type) const;
  /// The weight decay of the parameter's group, or else `usual`.
  double decay_of(const Variable& parameter, double usual) const;

 private:
  const ParameterGroup* group_of(const Variable& parameter) const;

  std::vector<ParameterGroup> groups_;
  std::string_view kind_;
  Schedule schedule_;
  Unreached unreached_;
  detail::Slots* slots_;
  Variable rate_;
  Variable updates_;
};

}  // namespace lockstep
