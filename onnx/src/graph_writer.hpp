#pragma once

#include <onnx/onnx_pb.h>

#include <memory>
#include <string>
#include <variant>

#include "attributes.hpp"

namespace lockstep::detail {

using Names = std::vector<std::string>;

/// Appends nodes and constants to an ONNX graph. Functions return the names of the values that they make.
class GraphWriter {
 public:
  using Setting =
      std::pair<const char*, std::variant<std::int64_t, double, Integers, std::string, const onnx::GraphProto*>>;

  explicit GraphWriter(onnx::GraphProto& graph) : graph_(&graph), model_(&graph) {}
  /// For a body. Its constants go into the model's graph, and no name is used twice.
  GraphWriter nested(onnx::GraphProto& body) const;

  // For a body, where only the rank of a value is stated.
  std::string add_input(const Type& type);
  void add_output(const std::string& value, const Type& type);

  Names node_with_outputs(std::size_t outputs, const char* type, const Names& inputs,
                          const std::vector<Setting>& settings);
  std::string node(const char* type, const Names& inputs, const std::vector<Setting>& settings = {}) {
    return node_with_outputs(1, type, inputs, settings).front();
  }
  /// Under that name, or a new one.
  std::string constant(const Tensor& value, std::string name = {});
  std::string integers(const Integers& values);
  std::string integer(std::int64_t value);
  std::string cast(const std::string& value, DType dtype);
  std::string reshape(const std::string& value, const std::string& shape) {
    return node("Reshape", {value, shape}, {{"allowzero", std::int64_t{1}}});
  }
  std::string transpose(const std::string& value, const Integers& order) {
    return node("Transpose", {value}, {{"perm", order}});
  }

  /// `extents` has a number, a name, or an empty name for one that is not known.
  static void describe(onnx::ValueInfoProto& value, const std::string& name, DType dtype,
                       const std::vector<std::variant<std::int64_t, std::string>>& extents);

 private:
  std::string new_name();

  onnx::GraphProto* graph_;
  onnx::GraphProto* model_;
  std::shared_ptr<std::int64_t> names_ = std::make_shared<std::int64_t>();
};

}  // namespace lockstep::detail
