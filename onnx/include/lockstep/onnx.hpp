#pragma once

#include <filesystem>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "lockstep/step.hpp"

namespace lockstep {

/// An axis of the arguments that may have any size from 1.
struct FreeAxis {
  /// What the file calls it, such as "length".
  std::string name;
  int axis = 0;
  /// The inputs that have it, by their names in the file. Without any: the first that has such an axis, and every other
  /// that has the same extent there.
  std::vector<std::string> inputs = {};
};

struct OnnxOptions {
  /// Whether `{"batch", 0}` is a free axis, if none of the others has that name.
  bool free_batch = true;
  std::vector<FreeAxis> free_axes = {};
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
  const detail::Flattener inputs = detail::flat_tree(packed);
  const auto host_code = [&](std::span<const Tensor> tensors) -> detail::StepResult {
    detail::Flattener outputs = detail::flat_tree(std::apply(step, detail::with_tensors(packed, tensors)));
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
