#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "lockstep/detail/op.hpp"
#include "lockstep/grad.hpp"
#include "lockstep/phase.hpp"
#include "lockstep/variable.hpp"

namespace lockstep {
class Module;
}

namespace lockstep::detail {

/// A number on the host that steers a step's host code, such as whether a layer is frozen. A trace is reused only
/// while the settings that it read are unchanged, and it repeats its writes to them at every call.
using Setting = std::shared_ptr<std::atomic<std::int64_t>>;

inline Setting make_setting() { return std::make_shared<Setting::element_type>(0); }

struct Loop;
struct LoopValues;

struct GradientRequest {
  Tensors targets;
  /// One per target, of its type. Empty means ones.
  Tensors seeds;
  /// The results are the gradients of these tensors, then those of the variables.
  Tensors tensors;
  Variables variables;
  Unreached unreached = Unreached::error;
  /// False saves memory in eager mode, and makes the results constants to a later `grad`. The bits are the same.
  bool differentiable = true;
};

/// The op takes the values of `state`, then `others`, and gives the new values of `state`. Its kernel cannot fail,
/// needs no scratch or packing, and can write each output over the input of the same number.
struct Update {
  Op op;
  Variables state;
  Tensors others;

  Types input_types() const;
  /// Has the errors that `bind_all` would, for an executor that does not come through there.
  void check() const;
};

/// Takes everything that a step's host code does. Executors stack: the eager one or the tracer at the bottom, the tape
/// on it, the checker's logger on top. The ops of a gradient sweep enter at the top again, during `differentiate`.
/// Each call's site is `context().site`. Every tensor that `apply` and `read` return is new, with its own `identity`.
class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  virtual Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) = 0;
  virtual Tensor read(const Variable& variable) = 0;
  virtual void write(const Variable& variable, const Tensor& value) = 0;
  virtual std::int64_t read_setting(const Setting& setting) = 0;
  virtual void write_setting(const Setting& setting, std::int64_t value) = 0;

  virtual Tensors differentiate(const GradientRequest& request);
  /// Calls the body, whose ops enter at the top of the stack. Unless an executor knows better, that is a plain loop.
  virtual LoopValues loop(const Loop& loop);
  /// Unless an executor knows better, this enters at the top of the stack again, as reads, an op and writes.
  virtual void update(const Update& update);
  /// An optimizer is about to update `parameter`, with the gradient that this returns.
  virtual Tensor receive_gradient(const Variable& /*parameter*/, const Tensor& gradient) { return gradient; }
  /// The site's line is the one that calls the layer.
  virtual void enter_layer(const Module& /*layer*/, std::optional<Phase> /*phase*/, const Tensor& /*input*/) {}
  /// `output` is not defined if the layer threw or returned something other than a tensor. Must not throw.
  virtual void leave_layer(const Module& /*layer*/, const Tensor& /*output*/) {}
};

/// Becomes the thread's executor while it lives, and passes everything on to the one that was.
class StackedExecutor : public Executor {
 public:
  StackedExecutor();
  ~StackedExecutor() override;

  Tensors apply(const Op& op, TensorSpan inputs, TypeSpan outputs) override;
  Tensor read(const Variable& variable) override;
  void write(const Variable& variable, const Tensor& value) override;
  std::int64_t read_setting(const Setting& setting) override;
  void write_setting(const Setting& setting, std::int64_t value) override;
  Tensors differentiate(const GradientRequest& request) override;
  LoopValues loop(const Loop& loop) override;
  Tensor receive_gradient(const Variable& parameter, const Tensor& gradient) override;
  void enter_layer(const Module& layer, std::optional<Phase> phase, const Tensor& input) override;
  void leave_layer(const Module& layer, const Tensor& output) override;

 protected:
  Executor& below() const { return below_; }

 private:
  Executor& below_;
  Executor* previous_;
};

/// The top of this thread's stack. Outside a step it is one that computes at once and cannot differentiate.
Executor& current_executor();

/// Checks the request and hands it to the current executor.
Tensors differentiate(const GradientRequest& request, Line line = {});
/// Hands the update to the current executor.
void bind_update(const Update& update);

}  // namespace lockstep::detail
