#include "graph_writer.hpp"

#include "lockstep/detail/text.hpp"

namespace lockstep::detail {
namespace {

onnx::TensorProto::DataType element_type(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::f32 ? onnx::TensorProto::FLOAT : onnx::TensorProto::DOUBLE;
  return dtype == DType::i64 ? onnx::TensorProto::INT64 : onnx::TensorProto::BOOL;
}

void set_attribute(onnx::AttributeProto& attribute, const GraphWriter::Setting& setting) {
  const auto& [name, value] = setting;
  attribute.set_name(name);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    attribute.set_type(onnx::AttributeProto::FLOAT);
    attribute.set_f(static_cast<float>(*real));
  } else if (const auto* list = std::get_if<Integers>(&value)) {
    attribute.set_type(onnx::AttributeProto::INTS);
    attribute.mutable_ints()->Add(list->begin(), list->end());
  } else if (const auto* body = std::get_if<const onnx::GraphProto*>(&value)) {
    attribute.set_type(onnx::AttributeProto::GRAPH);
    *attribute.mutable_g() = **body;
  } else {
    attribute.set_type(onnx::AttributeProto::STRING);
    attribute.set_s(std::get<std::string>(value));
  }
}

auto unknown_extents(const Type& type) {
  return std::vector<std::variant<std::int64_t, std::string>>(type.shape.rank(), "");
}

}  // namespace

std::string GraphWriter::new_name() { return text('%', ++*names_); }

GraphWriter GraphWriter::nested(onnx::GraphProto& body) const {
  GraphWriter writer = *this;
  writer.graph_ = &body;
  body.set_name(writer.new_name());
  return writer;
}

std::string GraphWriter::add_input(const Type& type) {
  std::string name = new_name();
  describe(*graph_->add_input(), name, type.dtype, unknown_extents(type));
  return name;
}

void GraphWriter::add_output(const std::string& value, const Type& type) {
  describe(*graph_->add_output(), node("Identity", {value}), type.dtype, unknown_extents(type));
}

Names GraphWriter::node_with_outputs(std::size_t outputs, const char* type, const Names& inputs,
                                     const std::vector<Setting>& settings) {
  onnx::NodeProto& added = *graph_->add_node();
  added.set_op_type(type);
  for (const std::string& input : inputs) added.add_input(input);
  for (const Setting& setting : settings) set_attribute(*added.add_attribute(), setting);
  Names names;
  while (names.size() < outputs) added.add_output(names.emplace_back(new_name()));
  return names;
}

std::string GraphWriter::constant(const Tensor& value, std::string name) {
  if (name.empty()) name = new_name();
  onnx::TensorProto& tensor = *model_->add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(element_type(value.dtype()));
  tensor.mutable_dims()->Add(value.shape().begin(), value.shape().end());
  tensor.set_raw_data(value.bytes().data(), value.bytes().size());
  return name;
}

std::string GraphWriter::integers(const Integers& values) {
  return constant(from_values(values, {std::ssize(values)}));
}

std::string GraphWriter::integer(std::int64_t value) { return constant(scalar(value, DType::i64)); }

std::string GraphWriter::cast(const std::string& value, DType dtype) {
  return node("Cast", {value}, {{"to", std::int64_t{element_type(dtype)}}});
}

void GraphWriter::describe(onnx::ValueInfoProto& value, const std::string& name, DType dtype,
                           const std::vector<std::variant<std::int64_t, std::string>>& extents) {
  value.set_name(name);
  onnx::TypeProto::Tensor& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(element_type(dtype));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const auto& extent : extents) {
    onnx::TensorShapeProto::Dimension& axis = *shape.add_dim();
    if (const auto* number = std::get_if<std::int64_t>(&extent)) {
      axis.set_dim_value(*number);
    } else if (!std::get<std::string>(extent).empty()) {
      axis.set_dim_param(std::get<std::string>(extent));
    }
  }
}

}  // namespace lockstep::detail
