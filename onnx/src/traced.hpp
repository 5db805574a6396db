#pragma once

#include <functional>
#include <optional>

#include "graph_writer.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/onnx.hpp"
#include "trace/body.hpp"

namespace lockstep::detail {

inline constexpr std::string_view export_name = "export_onnx";
inline constexpr std::string_view fix_it = "leave that axis out of `free_axes`, or turn `free_batch` off";

/// A step at one size of each free axis. The graph's inputs are its arguments, and then what it has `captured`.
struct Traced {
  Integers sizes;
  Graph graph;
  Tensors captured;
  Names output_names;

  std::size_t arguments() const { return graph.inputs.size() - captured.size(); }
};

/// A step, and the axes of its arguments that are free.
class FreeStep {
 public:
  struct Axis {
    std::string name;
    int axis;
    /// The places of the arguments that have it.
    std::vector<std::size_t> arguments;
  };

  /// `input_names` are those of the file.
  FreeStep(const StepCall& call, const Names& input_names, const OnnxOptions& options, Line where);

  Types types_at(const Integers& sizes) const;
  Traced trace(const Integers& sizes) const;
  /// Nothing if the step refuses these sizes.
  std::optional<Traced> try_trace(const Integers& sizes) const;
  /// Such as "batch = 3, length = 1".
  std::string describe(const Integers& sizes) const;

  const Line line;
  std::vector<Axis> axes;
  /// The sizes that they have in the arguments.
  Integers given;

 private:
  void add_axis(const FreeAxis& wanted, const Names& input_names);

  const StepCall& call_;
};

/// What `function` gives for each of the items.
template <class Item, class Function>
auto each_of(const std::vector<Item>& items, const Function& function) {
  std::vector<std::invoke_result_t<Function, const Item&>> results;
  results.reserve(items.size());
  for (const Item& item : items) results.push_back(function(item));
  return results;
}

inline bool same_data(const Tensor& left, const Tensor& right) {
  return left.type() == right.type() && (data_of(left).buffer == data_of(right).buffer || same_bits(left, right));
}

/// Throws the error of an export that cannot express the node.
[[noreturn]] void refuse_op(const Node& node, std::string_view cause);

}  // namespace lockstep::detail
