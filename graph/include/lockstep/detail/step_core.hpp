#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lockstep/step_options.hpp"
#include "lockstep/tensor.hpp"

namespace lockstep::detail {

/// What a step's host code returned, apart from the tensors.
struct ResultLayout {
  /// One per tensor: its name in a `Named`, or empty.
  std::vector<std::string> names;
  /// The result with its tensors taken out.
  std::shared_ptr<const void> skeleton;
};

struct StepResult {
  Tensors tensors;
  std::shared_ptr<const ResultLayout> layout;
};

/// One call of a step, with its arguments flattened.
struct StepCall {
  Tensors arguments;
  /// Describes all that is not a tensor.
  std::string signature;
  std::function<StepResult(std::span<const Tensor> arguments)> host_code;
  /// Only make the variables: none that exists changes, and the result has no tensors.
  bool build_only = false;
};

/// The part of `Step` that does not depend on its signature.
class StepCore {
 public:
  StepCore(StepOptions options, Line line);
  StepCore(StepCore&& other) noexcept;
  StepCore& operator=(StepCore&& other) noexcept;
  ~StepCore();

  StepResult run(const StepCall& call);
  StepOptions& options() const;
  Line line() const;
  std::int64_t trace_count() const;
  std::int64_t compile_count() const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace lockstep::detail
