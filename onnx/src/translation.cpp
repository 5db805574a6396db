#include "translation.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

#include "lockstep/ops.hpp"

namespace lockstep::detail {
namespace {

using Settings = std::vector<GraphWriter::Setting>;

Integers joined(Integers first, const Integers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Translator : TracedOp {
 public:
  using Rule = Names (Translator::*)() const;

  explicit Translator(const TracedOp& op) : TracedOp(op) {}

  Names run() const {
    static const std::map<std::string_view, const char*> counterparts{
        {"negate", "Neg"},      {"abs", "Abs"},         {"sign", "Sign"},
        {"floor", "Floor"},     {"ceil", "Ceil"},       {"round", "Round"},
        {"sqrt", "Sqrt"},       {"exp", "Exp"},         {"log", "Log"},
        {"sin", "Sin"},         {"cos", "Cos"},         {"tanh", "Tanh"},
        {"erf", "Erf"},         {"sigmoid", "Sigmoid"}, {"softplus", "Softplus"},
        {"logical_not", "Not"}, {"logical_and", "And"}, {"logical_or", "Or"},
        {"add", "Add"},         {"subtract", "Sub"},    {"multiply", "Mul"},
        {"maximum", "Max"},     {"minimum", "Min"},     {"pow", "Pow"},
        {"equal", "Equal"},     {"less", "Less"},       {"less_equal", "LessOrEqual"},
        {"where", "Where"},     {"softmax", "Softmax"}, {"log_softmax", "LogSoftmax"}};
    static const std::map<std::string_view, const char*> with_axis{
        {"concat", "Concat"}, {"gather", "Gather"}, {"take_along_axis", "GatherElements"}};
    static const std::map<std::string_view, Rule> rules{{"fill", &Translator::fill},
                                                        {"arange", &Translator::range},
                                                        {"cast", &Translator::convert},
                                                        {"divide", &Translator::divide},
                                                        {"rectify", &Translator::rectify},
                                                        {"elu", &Translator::elu},
                                                        {"reshape", &Translator::reshape},
                                                        {"broadcast", &Translator::broadcast},
                                                        {"transpose", &Translator::transpose},
                                                        {"slice", &Translator::slice},
                                                        {"embed", &Translator::embed},
                                                        {"split", &Translator::split},
                                                        {"matmul", &Translator::matmul},
                                                        {"sum", &Translator::reduce},
                                                        {"max", &Translator::reduce},
                                                        {"min", &Translator::reduce},
                                                        {"norm2", &Translator::reduce},
                                                        {"argmax", &Translator::argmax},
                                                        {"argsort", &Translator::argsort},
                                                        {"cumsum", &Translator::cumsum},
                                                        {"scatter", &Translator::scatter},
                                                        {"layer_norm", &Translator::layer_norm},
                                                        {"convolution", &Translator::convolution},
                                                        {"convolution_input_gradient", &Translator::convolution},
                                                        {"max_pool", &Translator::pool},
                                                        {"average_pool", &Translator::pool},
                                                        {"resize", &Translator::resize}};

    const std::string_view name = node().op.name();
    if (const auto found = rules.find(name); found != rules.end()) return (this->*found->second)();
    if (const auto found = counterparts.find(name); found != counterparts.end()) return emit(found->second, inputs);
    if (const auto found = with_axis.find(name); found != with_axis.end()) return emit(found->second, inputs, {axis()});
    if (node().op.traits().view) return {inputs[0]};
    throw Error("has no counterpart there");
  }

 private:
  const Node& node() const { return *nodes[0]; }
  DType dtype() const { return node().outputs[0].type.dtype; }
  Names emit(const char* type, const Names& operands, const Settings& settings = {}) const {
    return {writer.node(type, operands, settings)};
  }

  /// What must be the same at every size.
  template <class Read>
  auto fixed(const Read& read) const {
    auto value = read(node());
    if (std::ranges::any_of(nodes, [&](const Node* other) { return read(*other) != value; })) {
      throw Error("has a setting that depends on a free axis");
    }
    return value;
  }
  template <class Value>
  Value attribute(std::string_view name) const {
    return fixed([&](const Node& each) { return attribute_of<Value>(each.op, name); });
  }
  GraphWriter::Setting axis() const { return {"axis", attribute<std::int64_t>("axis")}; }
  /// Of the first input.
  Integers image_size() const {
    return fixed(
        [&](const Node& each) { return Integers{each.inputs[0].type.shape[1], each.inputs[0].type.shape[2]}; });
  }

  /// As a list of i64, what may depend on the free axes.
  std::string computed(std::string_view name) const {
    const auto found = varying.find(name);
    return found != varying.end() ? integers(found->second) : writer.integers(attribute<Integers>(name));
  }
  std::string computed_count() const {
    return varying.contains("count") ? computed("count") : writer.integers({attribute<std::int64_t>("count")});
  }
  std::string extents(const std::string& value, std::int64_t first, std::int64_t end) const {
    return writer.node("Shape", {value}, {{"start", first}, {"end", end}});
  }
  std::string both(const std::string& first, const std::string& second) const {
    return writer.node("Concat", {first, second}, {{"axis", std::int64_t{0}}});
  }

  std::string channels_first(const std::string& images) const { return writer.transpose(images, {0, 3, 1, 2}); }
  std::string channels_last(const std::string& images) const { return writer.transpose(images, {0, 2, 3, 1}); }

  std::string is_negative(const std::string& numbers) const {
    return writer.node("Less", {numbers, writer.integer(0)});
  }
  std::string at_least_zero(const std::string& numbers) const {
    return writer.node("Where", {is_negative(numbers), writer.integer(0), numbers});
  }

  /// 1 for each NaN of `values`, otherwise 0.
  std::string nan_marks(const std::string& values) const {
    return writer.cast(writer.node("IsNaN", {values}), DType::f32);
  }
  /// Runtimes may skip a NaN in a search for the largest or smallest value. `find_largest` writes the same search of
  /// marks.
  template <class Find>
  std::string keeping_nan(const std::string& found, const std::string& values, const Find& find_largest) const {
    if (!is_floating(dtype())) return found;
    return writer.node("Where", {writer.cast(find_largest(nan_marks(values)), DType::boolean),
                                 writer.constant(scalar(std::numeric_limits<double>::quiet_NaN(), dtype())), found});
  }

  Names fill() const {
    const std::string value = varying.contains("value")
                                  ? writer.cast(writer.node("Squeeze", {computed("value")}), dtype())
                                  : writer.constant(scalar(attribute_of<double>(node().op, "value"), dtype()));
    return node().outputs[0].type.shape.rank() == 0 ? Names{value} : emit("Expand", {value, computed("shape")});
  }
  Names range() const {
    return {writer.cast(
        writer.node("Range", {writer.integer(0), writer.node("Squeeze", {computed_count()}), writer.integer(1)}),
        dtype())};
  }
  Names convert() const { return {writer.cast(inputs[0], dtype())}; }
  /// ONNX divides integers towards zero, and its remainder has the divisor's sign.
  Names divide() const {
    if (is_floating(dtype())) return emit("Div", inputs);
    // The step fails where it divides by 0, but a runtime would on loading, even for a branch that is never taken.
    const std::string divisor =
        writer.node("Where", {writer.node("Equal", {inputs[1], writer.integer(0)}), writer.integer(1), inputs[1]});
    return emit("Div", {writer.node("Sub", {inputs[0], writer.node("Mod", {inputs[0], divisor})}), divisor});
  }
  Names rectify() const {
    const auto slope = attribute<double>("slope");
    return slope == 0 ? emit("Relu", inputs) : emit("LeakyRelu", inputs, {{"alpha", slope}});
  }
  Names elu() const { return emit("Elu", inputs, {{"alpha", attribute<double>("alpha")}}); }
  Names reshape() const { return {writer.reshape(inputs[0], computed("shape"))}; }
  Names broadcast() const { return emit("Expand", {inputs[0], computed("shape")}); }
  Names transpose() const {
    const auto order = attribute<Integers>("order");
    return {order.empty() ? inputs[0] : writer.transpose(inputs[0], order)};
  }
  /// Takes the positions that `within` gives.
  Names slice() const {
    const auto steps = attribute_of<Integers>(node().op, "steps");
    if (steps.empty()) return inputs;
    const std::string starts = computed("starts");
    std::string ends = writer.node("Add", {starts, writer.node("Mul", {computed("shape"), writer.integers(steps)})});
    // A negative end would count from the back. Before the axis, it takes the first position only on a way back from
    // it.
    const std::string before =
        writer.node("Where", {is_negative(starts), writer.integer(0), writer.integer(INT64_MIN)});
    ends = writer.node("Where", {is_negative(ends), before, ends});
    Integers axes(steps.size());
    std::iota(axes.begin(), axes.end(), 0);
    return emit("Slice", {inputs[0], at_least_zero(starts), ends, writer.integers(axes), writer.integers(steps)});
  }
  /// Puts the part where `start_within` says.
  Names embed() const {
    const auto steps = attribute_of<Integers>(node().op, "steps");
    if (std::ranges::count(steps, 1) != std::ssize(steps)) throw Error("takes the gradient of a slice with steps");
    const std::string added = writer.node("Sub", {computed("shape"), writer.node("Shape", inputs)});
    const std::string after = at_least_zero(writer.node("Sub", {added, at_least_zero(computed("starts"))}));
    return emit("Pad", {inputs[0], both(writer.node("Sub", {added, after}), after)});
  }
  Names split() const {
    return writer.node_with_outputs(node().outputs.size(), "Split", {inputs[0], computed("sizes")}, {axis()});
  }
  Names matmul() const {
    Integers swapped(node().inputs[0].type.shape.rank());
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped[swapped.size() - 2], swapped.back());
    const bool left = attribute<bool>("transpose_left");
    const bool right = attribute<bool>("transpose_right");
    // Gemm transposes without a copy, which matters for an embedding that is also the output layer.
    if (swapped.size() == 2 && (left || right))
      return emit("Gemm", inputs, {{"transA", std::int64_t{left}}, {"transB", std::int64_t{right}}});
    return emit("MatMul", {left ? writer.transpose(inputs[0], swapped) : inputs[0],
                           right ? writer.transpose(inputs[1], swapped) : inputs[1]});
  }
  Names reduce() const {
    const std::string_view name = node().op.name();
    const auto axes = attribute<Integers>("axes");
    const GraphWriter::Setting keep{"keepdims", std::int64_t{attribute<bool>("keep_axes")}};
    if (name == "sum" && !is_floating(dtype())) return sum_exactly(axes);
    if (name == "sum") return emit("ReduceSum", {inputs[0], writer.integers(axes)}, {keep});
    const Settings settings{{"axes", axes}, keep};
    if (name == "norm2") return emit("ReduceL2", inputs, settings);
    return {keeping_nan(writer.node(name == "max" ? "ReduceMax" : "ReduceMin", inputs, settings), inputs[0],
                        [&](const std::string& marks) { return writer.node("ReduceMax", {marks}, settings); })};
  }
  /// ONNX Runtime's ReduceSum adds integers as f64, and its CumSum does not. A zero is put first, for an empty axis.
  Names sum_exactly(const Integers& axes) const {
    Integers pads(2 * static_cast<std::size_t>(node().inputs[0].type.shape.rank()));
    for (const std::int64_t axis : axes) pads[axis] = 1;
    std::string sums = writer.node("Pad", {inputs[0], writer.integers(pads)});
    for (const std::int64_t axis : std::views::reverse(axes)) {
      sums = writer.node("Gather",
                         {writer.node("CumSum", {sums, writer.integer(axis)}),
                          attribute<bool>("keep_axes") ? writer.integers({-1}) : writer.integer(-1)},
                         {{"axis", axis}});
    }
    return {sums};
  }
  /// The first NaN counts as the largest.
  Names argmax() const {
    const GraphWriter::Setting drop{"keepdims", std::int64_t{0}};
    const std::string largest = writer.node("ArgMax", inputs, {axis(), drop});
    if (!is_floating(node().inputs[0].type.dtype)) return {largest};
    const std::string marks = nan_marks(inputs[0]);
    const std::string any =
        writer.node("ReduceMax", {marks}, {{"axes", Integers{attribute<std::int64_t>("axis")}}, drop});
    return emit("Where", {writer.cast(any, DType::boolean), writer.node("ArgMax", {marks}, {axis(), drop}), largest});
  }
  Names argsort() const {
    return {writer.node_with_outputs(2, "TopK", {inputs[0], computed_count()},
                                     {axis(), {"largest", std::int64_t{attribute<bool>("descending")}}})[1]};
  }
  Names cumsum() const {
    return emit("CumSum", {inputs[0], writer.constant(scalar(attribute<std::int64_t>("axis"), DType::i64))},
                {{"reverse", std::int64_t{attribute<bool>("reverse")}}});
  }
  Names scatter() const {
    return emit("ScatterElements", inputs,
                {axis(), {"reduction", std::string(attribute<bool>("adds") ? "add" : "none")}});
  }
  Names layer_norm() const { return emit("LayerNormalization", inputs, {{"epsilon", attribute<double>("epsilon")}}); }

  Settings sliding() const {
    return {{"strides", attribute<Integers>("stride")},
            {"pads", joined(attribute<Integers>("before"), attribute<Integers>("after"))}};
  }
  Names convolution() const {
    const bool transposed = node().op.name() != "convolution";
    Settings settings = sliding();
    const auto dilation = attribute<Integers>("dilation");
    settings.emplace_back("dilations", dilation);
    settings.emplace_back("group", attribute<std::int64_t>("groups"));
    if (transposed) {
      const Integers extra = fixed([&](const Node& each) {
        Integers amounts;
        for (const int axis : {0, 1}) {
          const std::int64_t reach = (each.inputs[1].type.shape[axis] - 1) * dilation[axis] + 1;
          amounts.push_back(each.outputs[0].type.shape[axis + 1] + attribute<Integers>("before")[axis] +
                            attribute<Integers>("after")[axis] - reach -
                            (each.inputs[0].type.shape[axis + 1] - 1) * attribute<Integers>("stride")[axis]);
        }
        return amounts;
      });
      settings.emplace_back("output_padding", extra);
    }
    Names operands = inputs;
    operands[0] = channels_first(inputs[0]);
    operands[1] = writer.transpose(inputs[1], {3, 2, 0, 1});
    return {channels_last(writer.node(transposed ? "ConvTranspose" : "Conv", operands, settings))};
  }

  /// The op's own result for one image of one channel.
  Tensor applied_to(const Tensor& values) const {
    const Integers size = image_size();
    return bind(node().op, {broadcast_to(lockstep::cast(values, dtype()), {1, size[0], size[1], 1})});
  }
  Names pool() const {
    const bool average = node().op.name() == "average_pool";
    Settings settings = sliding();
    settings.emplace_back("kernel_shape", attribute<Integers>("window"));
    const std::string images = channels_first(inputs[0]);
    const auto largest = [&](const std::string& values) { return writer.node("MaxPool", {values}, settings); };
    if (!average) return {channels_last(keeping_nan(largest(images), images, largest))};
    const std::string pooled = channels_last(writer.node("AveragePool", {images}, settings));
    if (!attribute<bool>("count_padding")) return {pooled};
    // The average of ones is the share of each window that is no padding, also in ceil mode.
    return emit("Mul", {pooled, writer.constant(applied_to(scalar(1)))});
  }
  /// A nearest resize by whole factors, which repeats each pixel at any size.
  Names enlarge() const {
    const Integers factors = fixed([](const Node& each) {
      const Shape& from = each.inputs[0].type.shape;
      const Shape& to = each.outputs[0].type.shape;
      if (to[1] % from[1] != 0 || to[2] % from[2] != 0)
        throw Error("resizes a free axis by a factor that is not whole");
      return Integers{1, 1, to[1] / from[1], to[2] / from[2]};
    });
    if (attribute<std::string>("grid") == "align_corners") throw Error("aligns the corners of a free axis");
    return {channels_last(writer.node(
        "Resize", {channels_first(inputs[0]), "", writer.constant(from_values(factors, {4}, DType::f32))}))};
  }
  Names resize() const {
    const auto interpolation = attribute<std::string>("interpolation");
    if (interpolation == "nearest" && varying.contains("size")) return enlarge();
    if (interpolation == "nearest") {
      // ONNX works positions out in f32, which can fall to the other side of a pixel's edge.
      const Integers size = image_size();
      const Tensor rows = applied_to(lockstep::reshape(arange(size[0]), {size[0], 1, 1}));
      const Tensor columns = applied_to(lockstep::reshape(arange(size[1]), {size[1], 1}));
      const auto pick = [&](const std::string& images, std::int64_t axis, const Tensor& sources) {
        const Tensor line = lockstep::reshape(select(sources, 3 - static_cast<int>(axis), 0), {-1});
        return writer.node("Gather", {images, writer.constant(lockstep::cast(line, DType::i64))}, {{"axis", axis}});
      };
      return {pick(pick(inputs[0], 1, rows), 2, columns)};
    }
    // ONNX Runtime would move the transposes through the op, and then lack a cubic kernel that shrinks.
    const std::string images = channels_first(inputs[0]);
    const std::string stack = writer.node("Reshape", {images, both(writer.integers({-1, 1}), extents(images, 2, 4))});
    const std::string size = computed("size");
    const std::string resized = writer.node("Resize", {stack, "", "", both(extents(stack, 0, 2), size)},
                                            {{"mode", std::string(interpolation == "bilinear" ? "linear" : "cubic")},
                                             {"coordinate_transformation_mode", attribute<std::string>("grid")}});
    return {channels_last(writer.node("Reshape", {resized, both(extents(images, 0, 2), size)}))};
  }
};

}  // namespace

Names translate(const TracedOp& op) { return Translator(op).run(); }

}  // namespace lockstep::detail
