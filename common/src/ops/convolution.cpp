#include "ops/convolution.hpp"

#include "kernels/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

Size2 window_of(const Shape& weights) { return {weights[0], weights[1]}; }

template <class Definition>
ConvolutionShape shape_of(const Definition& op, const Shape& x, const Shape& weights, const Shape& y) {
  return {x[0],
          image_size(x),
          image_size(y),
          window_of(weights),
          x[3],
          y[3],
          op.sliding.stride,
          op.sliding.dilation,
          op.sliding.before,
          op.groups,
          op.algorithm == ConvolutionAlgorithm::direct,
          op.precision};
}

/// The op at the precision in force, if it gains by that. `x` and `y` are those of the forward direction.
template <class Definition>
Definition at_precision(Definition op, const Shape& x, const Shape& weights, const Shape& y) {
  if (gains_from_bf16(shape_of(op, x, weights, y))) op.precision = matmul_precision();
  return op;
}

template <class Definition>
void visit_window(AttributeVisitor& visit, Definition& op) {
  static constexpr std::array<std::string_view, 2> algorithms{"fastest", "direct"};
  op.sliding.attributes(visit);
  visit("groups", op.groups);
  if (op.algorithm != ConvolutionAlgorithm::fastest) visit("algorithm", op.algorithm, algorithms);
  visit_precision(visit, op.precision);
}

void require_operands(TypeSpan inputs, std::int64_t groups) {
  require_floats(inputs);
  require_images(inputs[0]);
  const Shape& weights = inputs[1].shape;
  require(weights.rank() == 4 && weights.count() > 0, "the kernel needs four axes, none empty, but it is ", weights);
  require(groups >= 1 && weights[3] % groups == 0, "the kernel ", weights, " does not divide into ", groups, " groups");
}

void require_channels(TypeSpan inputs, std::int64_t taken, std::int64_t given) {
  require(inputs[0].shape[3] == taken, "input has ", inputs[0].shape[3], " channels, kernel expects ", taken);
  if (inputs.size() > 2) {
    require(inputs[2].shape == Shape{given}, "the bias is ", inputs[2].shape, ", but there are ", given, " channels");
  }
}

Tensor bias_gradient(const Backward& backward) { return sum(backward.gradient(), {0, 1, 2}); }

/// Builds the op and checks it under the name that the user called.
template <class Make>
Tensor convolve(std::string_view name, const Tensor& x, const Tensor& kernel, const Tensor& bias, std::int64_t groups,
                const Make& make) {
  Tensors operands{x, kernel};
  if (bias.defined()) operands.push_back(bias);
  std::optional<Op> op;
  try {
    Types types;
    for (const Tensor& operand : operands) types.push_back(operand.type());
    require_operands(types, groups);
    const auto plain = make();
    const Shape result = plain.infer(types)[0].shape;
    constexpr bool is_forward = std::is_same_v<decltype(plain), const Convolution>;
    op = at_precision(plain, is_forward ? x.shape() : result, kernel.shape(), is_forward ? result : x.shape());
  } catch (const Error& error) {
    fail(name, error.what());
  }
  return bind_all(*op, operands).front();
}

Size2 transposed_size(Size2 input, Size2 window, const ConvolutionOptions& options) {
  const Sliding sliding = slide(input, window, options.stride, options.dilation, options.padding);
  const Size2 reach = sliding.reach(window);
  const auto along = [&](std::int64_t Size2::* axis) {
    const std::int64_t extra = options.output_padding.*axis;
    const std::int64_t stride = sliding.stride.*axis;
    require(extra >= 0 && extra < stride, "the output padding ", extra, " must be less than the stride ", stride);
    require(extra == 0 || !options.padding.automatic, "`same` padding leaves no room for an output padding");
    if (options.padding.automatic) return input.*axis * stride;
    const std::int64_t size =
        (input.*axis - 1) * stride + reach.*axis + extra - sliding.before.*axis - sliding.after.*axis;
    require(size > 0, "the padding leaves nothing of the result");
    return size;
  };
  return {along(&Size2::height), along(&Size2::width)};
}

}  // namespace

void Convolution::attributes(AttributeVisitor& visit) {
  visit_window(visit, *this);
  visit_relu(visit, "rectifier", relu);
}

Types Convolution::infer(TypeSpan inputs) const {
  require_operands(inputs, groups);
  const Shape& x = inputs[0].shape;
  const Shape& weights = inputs[1].shape;
  require_channels(inputs, weights[2] * groups, weights[3]);
  const Size2 size = sliding.output_size(image_size(x), window_of(weights));
  return {{inputs[0].dtype, {x[0], size.height, size.width, weights[3]}}};
}

// Here and below the input's gradient comes last: it is the large one, and the next op finds it in the cache.
Tensors Convolution::gradient(const Backward& backward) const {
  const Tensor& x = backward.inputs[0];
  const Tensor& weights = backward.inputs[1];
  Tensors gradients(backward.inputs.size());
  if (gradients.size() > 2 && backward.wanted[2]) gradients[2] = bias_gradient(backward);
  if (backward.wanted[1]) {
    gradients[1] = bind(ConvolutionWeightGradient{sliding, groups, algorithm, precision, window_of(weights.shape())},
                        {x, backward.gradient()});
  }
  if (backward.wanted[0]) {
    gradients[0] = bind(ConvolutionInputGradient{sliding, groups, algorithm, precision, image_size(x.shape())},
                        {backward.gradient(), weights});
  }
  return gradients;
}

Kernel Convolution::prepare(TypeSpan inputs, TypeSpan outputs) const {
  const ConvolutionShape shape = shape_of(*this, inputs[0].shape, inputs[1].shape, outputs[0].shape);
  const bool bias = inputs.size() > 2;
  return is_fast(inputs) ? kernels::convolution(shape, {bias, relu}) : reference::convolution(shape, bias);
}

void ConvolutionInputGradient::attributes(AttributeVisitor& visit) {
  visit_window(visit, *this);
  visit("size", size);
  visit_relu(visit, "rectifier", relu);
}

Types ConvolutionInputGradient::infer(TypeSpan inputs) const {
  require_operands(inputs, groups);
  const Shape& dy = inputs[0].shape;
  const Shape& weights = inputs[1].shape;
  require_channels(inputs, weights[3], weights[2] * groups);
  if (sliding.output_size(size, window_of(weights)) != image_size(dy)) {
    throw Error(text("images of ", size_text(size), " do not convolve to ", size_text(image_size(dy))));
  }
  return {{inputs[0].dtype, {dy[0], size.height, size.width, weights[2] * groups}}};
}

Tensors ConvolutionInputGradient::gradient(const Backward& backward) const {
  const Tensor& dy = backward.inputs[0];
  const Tensor& weights = backward.inputs[1];
  Tensors gradients(backward.inputs.size());
  if (gradients.size() > 2 && backward.wanted[2]) gradients[2] = bias_gradient(backward);
  if (backward.wanted[1]) {
    gradients[1] = bind(ConvolutionWeightGradient{sliding, groups, algorithm, precision, window_of(weights.shape())},
                        {backward.gradient(), dy});
  }
  if (backward.wanted[0])
    gradients[0] = bind(Convolution{sliding, groups, algorithm, precision}, {backward.gradient(), weights});
  return gradients;
}

Kernel ConvolutionInputGradient::prepare(TypeSpan inputs, TypeSpan outputs) const {
  const ConvolutionShape shape = shape_of(*this, outputs[0].shape, inputs[1].shape, inputs[0].shape);
  const bool bias = inputs.size() > 2;
  return is_fast(inputs) ? kernels::convolution_input_gradient(shape, {bias, relu})
                         : reference::convolution_input_gradient(shape, bias);
}

void ConvolutionWeightGradient::attributes(AttributeVisitor& visit) {
  visit_window(visit, *this);
  visit("window", window);
}

Types ConvolutionWeightGradient::infer(TypeSpan inputs) const {
  return {{inputs[0].dtype, {window.height, window.width, inputs[0].shape[3] / groups, inputs[1].shape[3]}}};
}

Tensors ConvolutionWeightGradient::gradient(const Backward& backward) const {
  const Tensor& x = backward.inputs[0];
  const Tensor& dy = backward.inputs[1];
  Tensors gradients(2);
  if (backward.wanted[1])
    gradients[1] = bind(Convolution{sliding, groups, algorithm, precision}, {x, backward.gradient()});
  if (backward.wanted[0]) {
    gradients[0] = bind(ConvolutionInputGradient{sliding, groups, algorithm, precision, image_size(x.shape())},
                        {dy, backward.gradient()});
  }
  return gradients;
}

Kernel ConvolutionWeightGradient::prepare(TypeSpan inputs, TypeSpan outputs) const {
  if (any_empty(inputs)) return zeros_kernel(outputs);
  const ConvolutionShape shape = shape_of(*this, inputs[0].shape, outputs[0].shape, inputs[1].shape);
  return (is_fast(inputs) ? kernels::convolution_weight_gradient : reference::convolution_weight_gradient)(shape);
}

}  // namespace detail

Tensor conv2d(const Tensor& x, const Tensor& kernel, const Tensor& bias, const ConvolutionOptions& options, Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  return convolve("conv2d", x, kernel, bias, options.groups, [&] {
    require(options.output_padding == Size2(0), "only conv2d_transpose has an output padding");
    const Size2 window = window_of(kernel.shape());
    return Convolution{slide(image_size(x.shape()), window, options.stride, options.dilation, options.padding),
                       options.groups, options.algorithm, MatmulPrecision::f32};
  });
}

Tensor conv2d_transpose(const Tensor& x, const Tensor& kernel, const Tensor& bias, const ConvolutionOptions& options,
                        Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  return convolve("conv2d_transpose", x, kernel, bias, options.groups, [&] {
    const Size2 window = window_of(kernel.shape());
    const Size2 size = transposed_size(image_size(x.shape()), window, options);
    return ConvolutionInputGradient{slide(size, window, options.stride, options.dilation, options.padding),
                                    options.groups, options.algorithm, MatmulPrecision::f32, size};
  });
}

}  // namespace lockstep
