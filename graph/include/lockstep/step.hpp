#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lockstep/detail/step_core.hpp"
#include "lockstep/detail/tensor_tree.hpp"
#include "lockstep/step_options.hpp"

namespace lockstep {

template <class Signature>
class Step;

/// A function of tensors that runs in either mode with the same bits. It takes and returns tensors, `Named` groups of
/// them, `Gradients`, numbers, enumerations, strings and shapes, alone or in optionals, vectors and tuples. The checker
/// compares the named scalars that it returns as losses.
///
/// A step that throws changes no variable. A step called within a step is inlined. Many threads may call
/// a step at once if it writes no variable; calls that overlap in writing one get an `Error`.
template <class Result, class... Arguments>
class Step<Result(Arguments...)> {
 public:
  template <class Function>
    requires std::is_invocable_r_v<Result, Function&, Arguments...>
  explicit Step(Function function, StepOptions options = {}, Line line = {})
      : function_(std::move(function)), core_(std::move(options), line) {}

  Result operator()(Arguments... arguments) {
    [[maybe_unused]] const detail::StepResult result = run(false, arguments...);
    if constexpr (!std::is_void_v<Result>) {
      return detail::with_tensors(*static_cast<const Result*>(result.layout->skeleton.get()), result.tensors);
    }
  }

  /// Makes the variables that a call with such arguments needs, and changes none: for a summary, or before loading.
  void build(Arguments... arguments) { run(true, arguments...); }

  /// Where it was defined.
  Line line() const { return core_.line(); }
  Mode mode() const { return core_.options().mode; }
  void set_mode(Mode mode) { core_.options().mode = mode; }
  /// How often the host code has been traced, and how many of those traces had to be compiled.
  std::int64_t trace_count() const { return core_.trace_count(); }
  std::int64_t compile_count() const { return core_.compile_count(); }

 private:
  using Packed = std::tuple<std::remove_cvref_t<Arguments>...>;

  detail::StepResult run(bool build_only, Arguments&... arguments) {
    Packed packed(arguments...);
    detail::Flattener flat = detail::flat_tree(packed);
    const auto host_code = [&](std::span<const Tensor> tensors) {
      return call_function(detail::with_tensors(packed, tensors));
    };
    return core_.run({std::move(flat.tensors), std::move(flat.signature), host_code, build_only});
  }

  detail::StepResult call_function(Packed arguments) {
    if constexpr (std::is_void_v<Result>) {
      std::apply(function_, std::move(arguments));
      return {{}, std::make_shared<detail::ResultLayout>()};
    } else {
      Result result = std::apply(function_, std::move(arguments));
      detail::Flattener flat = detail::flat_tree(result);
      auto skeleton = std::make_shared<Result>(detail::with_tensors(std::move(result), {}));
      return {std::move(flat.tensors),
              std::make_shared<detail::ResultLayout>(detail::ResultLayout{std::move(flat.names), std::move(skeleton)})};
    }
  }

  std::function<Result(Arguments...)> function_;
  detail::StepCore core_;
};

namespace detail {
template <class Signature>
std::type_identity<Signature> signature_of(const std::function<Signature>&);
template <class Function>
using SignatureOf = typename decltype(signature_of(std::function(std::declval<Function>())))::type;
}  // namespace detail

template <class Function>
Step(Function, StepOptions = {}, Line = {}) -> Step<detail::SignatureOf<Function>>;

}  // namespace lockstep
