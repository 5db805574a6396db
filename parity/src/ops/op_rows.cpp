#include "lockstep/detail/ranks.hpp"
#include "lockstep/detail/recurrence.hpp"
#include "lockstep/detail/updates.hpp"
#include "lockstep/initializer.hpp"
#include "lockstep/losses.hpp"
#include "lockstep/ops.hpp"
#include "ops/op_table.hpp"

namespace lockstep::parity {
namespace {

OpInput any(const Shape& shape) { return {shape}; }
OpInput positive(const Shape& shape) { return {shape, 0.5, 2}; }
OpInput indices(const Shape& shape, double count) { return {shape, 0, count, true}; }

using Plain = Tensors (*)(const Tensors&);

// A row's function, of the inputs x. As a plain pointer, all rows share one instantiation of std::function.
#define OF_X(...) static_cast<Plain>([]([[maybe_unused]] const Tensors& x) -> Tensors { return {__VA_ARGS__}; })

Tensors cubed_by_own_rule(const Tensors& x) {
  const auto rule = [](const Tensor& gradient, const Tensors& inputs, const Tensor& /*output*/) -> Tensors {
    return {gradient * 3 * square(inputs[0])};
  };
  return {custom_gradient(x[0] * x[0] * x[0], x, rule)};
}

Tensors moments(const Tensors& x, StoredVariance stored) {
  const auto [mean, variance] = detail::update_moments({x[0], x[1]}, {x[2], x[3]}, x[4] + 3, 0.9, stored);
  return {mean, variance};
}

Tensors adam(const Tensors& x, const detail::AdamSettings& settings) {
  const auto [weight, m, v, step] = detail::adam_update({x[0], x[1], x[2], x[3]}, x[4], x[5], settings);
  return {weight, m, v, step};
}

// clang-format off
std::vector<OpRow> function_rows() {
  const Shape odd{3, 7};
  return {
      {"negate", {any(odd)}, OF_X(-x[0])},
      {"abs", {any(odd)}, OF_X(abs(x[0]))},
      {"sign", {any(odd)}, OF_X(sign(x[0]) * x[0])},
      {"floor, ceil, round", {any(odd)}, OF_X(floor(x[0]) * x[0], ceil(x[0]) * x[0], round(x[0]) * x[0])},
      {"square", {any(odd)}, OF_X(square(x[0]))},
      {"sqrt", {positive(odd)}, OF_X(sqrt(x[0]))},
      {"rsqrt", {positive(odd)}, OF_X(rsqrt(x[0]))},
      {"exp", {any(odd)}, OF_X(exp(x[0]))},
      {"expm1", {any(odd)}, OF_X(expm1(x[0]))},
      {"log", {positive(odd)}, OF_X(log(x[0]))},
      {"log1p", {positive(odd)}, OF_X(log1p(x[0]))},
      {"sin", {any(odd)}, OF_X(sin(x[0]))},
      {"cos", {any(odd)}, OF_X(cos(x[0]))},
      {"tanh", {any(odd)}, OF_X(tanh(x[0]))},
      {"tanh/gradient", {any(odd)}, gradient_of(OF_X(tanh(x[0])))},
      {"erf", {any(odd)}, OF_X(erf(x[0]))},
      {"sigmoid", {any(odd)}, OF_X(sigmoid(x[0]))},
      {"sigmoid/gradient", {any(odd)}, gradient_of(OF_X(sigmoid(x[0])))},
      {"softplus", {{odd, -30, 30}}, OF_X(softplus(x[0]))},
      {"gelu", {any(odd)}, OF_X(gelu(x[0]))},
      {"gelu/gradient", {any(odd)}, gradient_of(OF_X(gelu(x[0])))},
      {"silu", {any(odd)}, OF_X(silu(x[0]))},
      {"silu/gradient", {any(odd)}, gradient_of(OF_X(silu(x[0])))},
      {"flush_denormals", {any(odd)}, OF_X(detail::flush_denormals(x[0]))},
      {"elu", {any(odd)}, OF_X(elu(x[0], 0.7))},
      {"relu", {any(odd)}, OF_X(relu(x[0]))},
      {"leaky_relu", {any(odd)}, OF_X(leaky_relu(x[0], 0.2), leaky_relu(x[0], -0.3))},
      {"leaky_relu/gradient", {any(odd)}, gradient_of(OF_X(leaky_relu(x[0], 0.2)))},
      {"softmax", {any({2, 3, 19})}, OF_X(softmax(x[0]), softmax(x[0], 1))},
      {"softmax/gradient", {any(odd)}, gradient_of(OF_X(softmax(x[0])))},
      {"log_softmax", {any({2, 3, 19})}, OF_X(log_softmax(x[0]), log_softmax(x[0], 0))},
  };
}

std::vector<OpRow> arithmetic_rows() {
  const std::vector pair{any({2, 1, 5}), any({3, 1})};
  return {
      {"add", pair, OF_X(x[0] + x[1], x[0] + 2)},
      {"add/empty", {any({0, 3}), any({3})}, OF_X(x[0] + x[1])},
      {"subtract", pair, OF_X(x[0] - x[1], 2 - x[0])},
      {"multiply", pair, OF_X(x[0] * x[1], x[0] * x[0])},
      {"divide", {any({2, 1, 5}), positive({3, 1})}, OF_X(x[0] / x[1])},
      {"pow/of tensors", {positive({2, 5}), any({5})}, OF_X(pow(x[0], x[1]), pow(2, x[1]))},
      {"pow/of a number", {positive({2, 5})}, OF_X(pow(x[0], 0.5), pow(x[0], -1.3), pow(x[0] - 1, 3), pow(x[0], 0))},
      {"maximum", pair, OF_X(maximum(x[0], x[1]))},
      {"minimum", pair, OF_X(minimum(x[0], x[1]))},
      {"clip", {any({4, 5}), positive({5})}, OF_X(clip(x[0], -0.5, x[1]))},
      {"lerp", {any({2, 5}), any({2, 5}), any({2, 1})}, OF_X(lerp(x[0], x[1], x[2]))},
      {"where", pair, OF_X(where(x[0] < x[1], x[0], x[1] * 2))},
      {"comparisons", pair, OF_X(x[0] < x[1], x[0] >= x[1], equal(round(x[0]), 1), not_equal(round(x[0]), 1))},
      {"logic", pair, OF_X(logical_and(x[0] > 0, x[1] > 0), logical_or(x[0] > 0, logical_not(x[1] > 0)))},
      {"is_finite", {any({9})}, OF_X(is_finite(log(x[0])))},
      {"integers", {indices({2, 4}, 9), indices({4}, 9)}, OF_X(x[0] * x[1] - 3, x[0] / (x[1] + 1), sum(x[0], {0}))},
      {"cast/through integers", {any({9})}, OF_X(x[0] * cast(cast(x[0] * 2, DType::i64), x[0].dtype()))},
      {"cast/between floats", {any({9})}, OF_X(cast(cast(cast(x[0], DType::f64), DType::f32), x[0].dtype())), true},
      {"full, from_values", {any({3})}, OF_X(x[0] * full({2, 3}, 0.3) + from_values({1, -2, 3}, {3}))},
      {"random", {any({19})}, OF_X(x[0] * cast(Sampler(3).normal({19}) + Sampler(4).uniform({19}), x[0].dtype()))},
      {"stop_gradient", {any({9})}, OF_X(x[0] * stop_gradient(ceil(x[0])))},
      {"custom_gradient", {any({9})}, cubed_by_own_rule},
  };
}

std::vector<OpRow> reduction_rows() {
  const std::vector block{any({3, 4, 5})};
  return {
      {"sum", block, OF_X(sum(x[0]), sum(x[0], {0, 2}), sum(x[0], {-2}, KeepAxes::yes))},
      {"sum/empty", {any({3, 0})}, OF_X(sum(x[0], {1}), sum(x[0], {0}))},
      {"mean", block, OF_X(mean(x[0]), mean(x[0], {1, 2}))},
      {"max", block, OF_X(max(x[0]), max(x[0], {0, 2}), max(x[0], {1}, KeepAxes::yes))},
      {"min", block, OF_X(min(x[0]), min(x[0], {2}))},
      {"variance", block, OF_X(variance(x[0]), variance(x[0], {0, 1}))},
      {"norm2", block, OF_X(norm2(x[0]), norm2(x[0], {1, 2}))},
      {"sum_over_ranks/one rank", {any({9}), any({2, 3})}, [](const Tensors& x) { return detail::sum_over_ranks(x); }},
      {"argmax", block, OF_X(argmax(x[0], 1), argmax(x[0], -1))},
  };
}

std::vector<OpRow> shaping_rows() {
  const std::vector block{any({3, 4, 5})};
  return {
      {"reshape", block, OF_X(reshape(x[0], {-1, 6}), flatten(x[0]), squeeze(expand_dims(x[0], 1), 1))},
      {"broadcast_to", {any({3, 1})}, OF_X(broadcast_to(x[0], {2, 3, 4}))},
      {"transpose", block, OF_X(transpose(x[0], {2, 0, 1}), swap_axes(x[0], 0, 1))},
      {"slice", block, OF_X(slice(x[0], {{1}, {.step = 2}, {-1, 0, -3}}), select(x[0], 1, -1))},
      {"slice/empty", block, OF_X(slice(x[0], {{2, 1}}), x[0])},
      {"pad/zero", block, OF_X(pad(x[0], {0, 1, 2}, {1, 0, 3}))},
      {"pad/reflect", block, OF_X(pad(x[0], {0, 3, 2}, {2, 1, 4}, PadMode::reflect))},
      {"concat", {any({2, 3, 2}), any({2, 0, 2}), any({2, 1, 2})}, OF_X(concat({x[0], x[1], x[2], x[0]}, 1))},
      {"stack", {any({2, 3}), any({2, 3})}, OF_X(stack(x, -1))},
      {"split", block, OF_X(split(x[0], 2, 1)[1], split_sizes(x[0], {1, 0, 4}, 2)[2], unstack(x[0], 0)[1])},
      {"tile", {any({2, 3})}, OF_X(tile(x[0], {2, 3}))},
      {"repeat", {any({2, 3})}, OF_X(repeat(x[0], 3, 0), repeat(x[0], 2, 1))},
      {"gather", {any({2, 4, 3}), indices({2, 3}, 4)}, OF_X(gather(x[0], x[1], 1))},
      {"gather/gradient", {any({4, 3}), indices({7}, 4)}, gradient_of(OF_X(gather(x[0], x[1])))},
      {"one_hot", {any({4}), indices({2, 3}, 4)}, OF_X(one_hot(x[1], 4) * x[0])},
      {"depth_to_space", {any({2, 2, 3, 8})}, OF_X(depth_to_space(x[0], 2))},
      {"space_to_depth", {any({2, 4, 6, 3})}, OF_X(space_to_depth(x[0], 2))},
  };
}

std::vector<OpRow> matmul_rows() {
  const OpInput small{{3, 3, 3, 4}, -0.3, 0.3};
  return {
      {"matmul", {any({3, 5}), any({5, 7}), any({7})}, OF_X(matmul(x[0], x[1]) + x[2])},
      {"matmul/transposed", {any({5, 3}), any({3, 5})},
       OF_X(matmul(x[0], x[1], {true, true}), matmul(x[0], x[0], {true, false}), matmul(x[1], x[1], {false, true}))},
      {"matmul/batched", {any({2, 1, 3, 4}), any({3, 4, 2}), any({4, 5})}, OF_X(matmul(x[0], x[1]), matmul(x[0], x[2]))},
      {"matmul/empty", {any({3, 0}), any({0, 2})}, OF_X(matmul(x[0], x[1]))},
      {"conv2d/valid, with bias", {any({2, 5, 6, 3}), small, any({4})}, OF_X(relu(conv2d(x[0], x[1], x[2])))},
      {"conv2d/same, stride 2", {any({2, 6, 5, 3}), small},
       OF_X(conv2d(x[0], x[1], {}, {.stride = 2, .padding = Padding::same}))},
      {"conv2d/dilated, grouped, uneven padding", {any({1, 7, 6, 6}), small},
       OF_X(conv2d(x[0], x[1], {}, {.stride = {1, 2}, .padding = {{2, 0}, {1, 3}}, .dilation = 2, .groups = 2}))},
      {"conv2d/depthwise", {any({2, 6, 5, 4}), any({3, 3, 1, 4})},
       OF_X(conv2d(x[0], x[1], {}, {.stride = 2, .padding = Padding::same, .groups = 4}))},
      {"conv2d/direct algorithm", {any({2, 5, 6, 3}), small},
       OF_X(conv2d(x[0], x[1], {}, {.algorithm = ConvolutionAlgorithm::direct}))},
      {"conv2d/empty batch", {any({0, 5, 5, 3}), small}, OF_X(conv2d(x[0], x[1]))},
      {"conv2d/gradient", {any({2, 5, 6, 3}), small}, gradient_of(OF_X(conv2d(x[0], x[1], {}, {.stride = 2})))},
      {"conv2d_transpose/same, with bias", {any({2, 3, 2, 4}), small, any({3})},
       OF_X(leaky_relu(conv2d_transpose(x[0], x[1], x[2], {.stride = 2, .padding = Padding::same}), 0.2))},
      {"conv2d_transpose/grouped, output padding", {any({1, 3, 2, 4}), small},
       OF_X(conv2d_transpose(x[0], x[1], {}, {.stride = 3, .padding = 1, .groups = 2, .output_padding = {2, 1}}))},
  };
}

std::vector<OpRow> sequence_rows() {
  const std::vector heads{any({2, 3, 4, 3}), any({2, 5, 2, 3}), any({2, 5, 2, 2}), indices({2, 1, 3, 5}, 3)};
  const OpFunction masked = OF_X(dot_product_attention(x[0], x[1], x[2], {.mask = x[3] > 0, .causal = true}));
  const std::vector lstm{any({2, 3, 8}), any({2, 8})};
  const std::vector gru{any({2, 3, 6}), any({2, 6}), any({6})};
  const std::vector classes{any({2, 3, 19}), indices({2, 3}, 19)};
  return {
      {"attention", {heads[0], heads[1], heads[2]}, OF_X(dot_product_attention(x[0], x[1], x[2], {.scale = 0.7}))},
      {"attention/masked", heads, masked},
      {"attention/gradient", heads, gradient_of(masked)},
      {"lstm", lstm, OF_X(detail::lstm(x[0], x[1]))},
      {"lstm/gradient", lstm, gradient_of(OF_X(detail::lstm(x[0], x[1])))},
      {"gru", gru, OF_X(detail::gru(x[0], x[1], x[2]))},
      {"gru/gradient", gru, gradient_of(OF_X(detail::gru(x[0], x[1], x[2])))},
      {"cross_entropy", classes, OF_X(sparse_cross_entropy(x[0], x[1], Reduction::none))},
      {"cross_entropy/gradient", classes, gradient_of(OF_X(sparse_cross_entropy(x[0], x[1])))},
  };
}

std::vector<OpRow> image_rows() {
  const std::vector images{any({2, 7, 5, 3})};
  std::vector<OpRow> rows{
      {"resize/gradient", images, gradient_of(OF_X(resize(x[0], {4, 9})))},
      {"max_pool", images, OF_X(max_pool(x[0]), max_pool(x[0], {.window = 3, .stride = 2, .padding = Padding::same}))},
      {"max_pool/second gradient", images, gradient_of(gradient_of(OF_X(max_pool(x[0], {.window = 3, .stride = 2}))))},
      {"average_pool", images,
       OF_X(average_pool(x[0], {.padding = Padding::same}), average_pool(x[0], {3, 2, 1, true}))},
      {"average_pool/gradient", images, gradient_of(OF_X(average_pool(x[0], {.window = 3, .stride = 1})))},
  };
  for (const auto& [method, interpolation] : {std::pair{"nearest", Interpolation::nearest}, {"bilinear", Interpolation::bilinear}}) {
    for (const auto& [name, grid] : {std::pair{"half-pixel", Grid::half_pixel}, {"asymmetric", Grid::asymmetric},
                                     {"corners aligned", Grid::align_corners}}) {
      const ResizeOptions options{interpolation, grid};
      rows.push_back({std::string("resize/") + method + ", " + name, images,
                      [=](const Tensors& x) -> Tensors { return {resize(x[0], {3, 12}, options)}; }});
    }
  }
  return rows;
}

std::vector<OpRow> normalization_rows() {
  const std::vector three{any({3, 2, 3, 5}), positive({5}), any({5})};
  const std::vector statistics{any({5}), positive({5}), any({5}), positive({5}), positive({})};
  const std::vector slots{any({19}), any({19}), positive({19}), indices({}, 5), any({19}), OpInput{{}, 0.1, 0.2}};
  const OpFunction norm = OF_X(batch_norm(x[0], x[1], x[2], 1e-3).output);
  const OpFunction between_relus = OF_X(leaky_relu(batch_norm(relu(x[0]), x[1], x[2], 1e-3).output, 0.2));
  return {
      {"batch_norm", three, norm},
      {"batch_norm/gradient", three, gradient_of(norm)},
      {"batch_norm/second gradient", three, gradient_of(gradient_of(norm))},
      {"batch_norm/between ReLUs", three, between_relus},
      {"normalize", {any({4, 5}), any({5}), any({5}), any({5}), positive({5})},
       OF_X(relu(normalize(x[0], x[1], x[2], x[3], x[4], 1e-3)))},
      {"layer_norm", three, OF_X(layer_norm(x[0], x[1], x[2], 1e-3))},
      {"layer_norm/gradient", three, gradient_of(OF_X(layer_norm(x[0], x[1], x[2], 1e-1)))},
      {"update_moments/corrected", statistics, OF_X(moments(x, StoredVariance::corrected))},
      {"update_moments/biased", statistics, OF_X(moments(x, StoredVariance::biased))},
      {"adam", slots, OF_X(adam(x, {.beta2 = 0.9, .epsilon = 0.1, .weight_decay = 0.1}))},
      {"adam/epsilon before the correction", slots,
       OF_X(adam(x, {.beta1 = 0, .beta2 = 0.9, .epsilon = 0.1, .epsilon_before_correction = true}))},
  };
}
// clang-format on

#undef OF_X

}  // namespace

std::vector<OpRow> op_rows() {
  std::vector<OpRow> rows;
  for (const auto section : {function_rows, arithmetic_rows, reduction_rows, shaping_rows, matmul_rows, sequence_rows,
                             image_rows, normalization_rows, language_rows, control_rows}) {
    for (OpRow& row : section()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace lockstep::parity
