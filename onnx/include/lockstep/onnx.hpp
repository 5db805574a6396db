#pragma once

#include <filesystem>
#include <tuple>
#include <type_traits>

#include "lockstep/step.hpp"

namespace lockstep {

struct OnnxOptions {
  /// Whether the file takes any batch size. The batch is the first axis of the first argument that has axes, and of
  /// every other that has the same extent there.
  bool free_batch = true;
};

namespace detail {
/// `call.host_code` runs the step.
void write_onnx(const std::filesystem::path& path, const OnnxOptions& options, const StepCall& call,
                const std::vector<std::string>& input_names, Line line);
}  // namespace detail

/// Writes a step that writes no variable as an ONNX model of opset 17, with the values that its variables have now.
/// Of `arguments` it takes the types, and the values of what is no tensor. Tensors in a `Named` keep their names; the
/// others are "input", "input_1" and so on, and "output" likewise. An op that ONNX cannot express is an error that
/// names its line.
template <class Result, class... Arguments>
void export_onnx(const std::filesystem::path& path, const OnnxOptions& options, Step<Result(Arguments...)>& step,
                 std::type_identity_t<Arguments>... arguments) {
  static_assert(!std::is_void_v<Result>, "a step without results has nothing to export");
  std::tuple<std::remove_cvref_t<Arguments>...> packed(arguments...);
  detail::Flattener inputs;
  detail::visit_tree(packed, inputs);
  const auto host_code = [&](std::span<const Tensor> tensors) -> detail::StepResult {
    Result result = std::apply(step, detail::with_tensors(packed, tensors));
    detail::Flattener outputs;
    detail::visit_tree(result, outputs);
    return {std::move(outputs.tensors),
            std::make_shared<detail::ResultLayout>(detail::ResultLayout{std::move(outputs.names), nullptr})};
  };
  detail::write_onnx(path, options, {inputs.tensors, {}, host_code}, inputs.names, step.line());
}

template <class Result, class... Arguments>
void export_onnx(const std::filesystem::path& path, Step<Result(Arguments...)>& step,
                 std::type_identity_t<Arguments>... arguments) {
  export_onnx(path, OnnxOptions(), step, std::forward<Arguments>(arguments)...);
}

}  // namespace lockstep
