// Each family draws its op's shapes and attributes from all that the op accepts.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "lockstep/detail/recurrence.hpp"
#include "lockstep/detail/updates.hpp"
#include "properties/property.hpp"

namespace lockstep {
namespace {

using Plain = Tensors (*)(const Tensors&);
#define OF_X(...) static_cast<Plain>([](const Tensors& x) -> Tensors { return {__VA_ARGS__}; })

double deviation_for(std::int64_t terms) { return 1 / std::sqrt(static_cast<double>(terms)); }

struct Window {
  Size2 size;
  ConvolutionOptions options;
};

Window any_window(Choices& choose) {
  Window window{choose.pair(1, 5), {.stride = choose.one_in(2) ? 1 : choose.pair(1, 4)}};
  if (choose.one_in(3)) window.options.dilation = choose.one_in(4) ? choose.pair(1, 20) : choose.pair(1, 4);
  if (choose.one_in(6)) window.size = {1, choose.between(1, 11)};
  if (choose.one_in(3)) {
    // Those that Winograd's algorithm serves.
    const std::int64_t stride = choose.between(1, 2);
    window = {stride * choose.between(2, 3), {.stride = stride}};
  }
  const std::int64_t most = choose.one_in(8) ? 12 : 3;
  window.options.padding = choose.one_in(2) ? Padding::same : Padding(choose.pair(0, most), choose.pair(0, most));
  if (choose.one_in(8)) window.options.algorithm = ConvolutionAlgorithm::direct;
  return window;
}

Case any_convolution(Choices& choose) {
  auto [window, options] = any_window(choose);
  const bool transposed = choose.one_in(3);
  options.groups = choose.one_in(2) ? 1 : 1 + choose.size(40);
  const std::int64_t most = options.groups > 1 && choose.one_in(3) ? 1 : 150 / options.groups;
  const std::int64_t least = options.groups == 1 && choose.one_in(2) ? 15 : 0;
  const std::int64_t channels = least + choose.size(most);
  const std::int64_t filters = least + choose.size(most);
  const std::int64_t terms = window.height * window.width * channels;
  Shape positions = choose.shape(3, std::min<std::int64_t>(6'000'000 / (terms * filters * options.groups), 3000));
  // With a stride and a dilation, few positions can span a large image.
  const auto spanned = [&] {
    return positions[0] * (positions[1] * options.stride.height + (window.height - 1) * options.dilation.height) *
           (positions[2] * options.stride.width + (window.width - 1) * options.dilation.width) * options.groups *
           std::max(channels, filters);
  };
  for (int axis = 0; spanned() > 200'000 && positions.count() > 1; axis = (axis + 1) % 3)
    positions[axis] = (positions[axis] + 1) / 2;

  const auto extent = [&](std::int64_t count, std::int64_t Size2::* axis) {
    const std::int64_t stride = options.stride.*axis;
    const std::int64_t padding = options.padding.before.*axis + options.padding.after.*axis;
    const std::int64_t reach = options.padding.automatic ? 1 : (window.*axis - 1) * options.dilation.*axis + 1;
    if (!transposed)
      return std::max<std::int64_t>((count - 1) * stride + choose.between(0, stride - 1) + reach - padding, 1);
    if (!options.padding.automatic) options.output_padding.*axis = choose.between(0, stride - 1);
    return count + std::max<std::int64_t>(padding - reach + stride, 0) / stride;
  };
  const Size2 image{extent(positions[1], &Size2::height), extent(positions[2], &Size2::width)};
  const std::int64_t read = options.groups * (transposed ? filters : channels);
  const std::int64_t written = options.groups * (transposed ? channels : filters);
  Tensors inputs{
      choose.normal({positions[0], image.height, image.width, read}),
      choose.normal({window.height, window.width, channels, options.groups * filters}, deviation_for(terms))};
  if (choose.one_in(2)) inputs.push_back(choose.normal({written}));
  const auto function = [transposed, given = options](const Tensors& x) -> Tensors {
    const Tensor bias = x.size() > 2 ? x[2] : Tensor();
    return {transposed ? conv2d_transpose(x[0], x[1], bias, given) : conv2d(x[0], x[1], bias, given)};
  };
  // Higher gradients are the same three ops.
  return {inputs, function, 1};
}

TEST(Properties, Convolutions) { expect_right(250, any_convolution); }
TEST(Properties, ConvolutionsOfOneDnn) { expect_right(40, any_convolution, Kernels::onednn); }

Case any_matmul(Choices& choose) {
  const Shape sizes = choose.shape(4, 3'000'000);
  const MatmulOptions options{choose.one_in(2), choose.one_in(2)};
  const std::int64_t batch = std::min<std::int64_t>(sizes[0], 20);
  const auto [rows, depth, columns] =
      std::array{std::min<std::int64_t>(sizes[1], 3000), std::min<std::int64_t>(sizes[2], 3000),
                 std::min<std::int64_t>(sizes[3], 3000)};
  const auto operand = [&](std::int64_t height, std::int64_t width, bool transposed) {
    if (transposed) std::swap(height, width);
    return choose.one_in(3) ? Shape{height, width} : Shape{batch, height, width};
  };
  return {{choose.normal(operand(rows, depth, options.transpose_left)),
           choose.normal(operand(depth, columns, options.transpose_right), deviation_for(depth)),
           choose.normal(choose.one_in(2) ? Shape{columns} : Shape{rows, columns})},
          [=](const Tensors& x) -> Tensors { return {matmul(x[0], x[1], options) + x[2]}; },
          1};
}

TEST(Properties, Matmuls) { expect_right(60, any_matmul); }
TEST(Properties, MatmulsInBf16) { expect_right(30, with_bf16(any_matmul)); }

TEST(Properties, ConvolutionsInBf16) {
  expect_right(10, with_bf16([](Choices& choose) -> Case {
                 const std::int64_t window = choose.between(1, 3);
                 const std::int64_t channels = choose.between(64, 80);
                 const std::int64_t filters = choose.between(64, 80);
                 const bool transposed = choose.one_in(2);
                 const std::int64_t size = window == 1 ? choose.size(6) : transposed ? 1 : window;
                 return {{choose.normal({choose.size(4), size, size, transposed ? filters : channels}),
                          choose.normal({window, window, channels, filters}, 0.1),
                          choose.normal({transposed ? channels : filters})},
                         [=](const Tensors& x) -> Tensors {
                           return {transposed ? conv2d_transpose(x[0], x[1], x[2]) : conv2d(x[0], x[1], x[2])};
                         }};
               }));
}

TEST(Properties, MatmulsOfOneDnn) { expect_right(20, any_matmul, Kernels::onednn); }

TEST(Properties, FunctionsOfBroadcastOperands) {
  // x[0] is any number, and x[1] is positive.
  static const std::vector functions{
      OF_X(x[0] + x[1], x[0] - x[1], x[0] * x[1], x[0] / x[1], -x[0], square(x[0])),
      OF_X(maximum(x[0], x[1]), minimum(x[0], x[1]), clip(x[0], -1, x[1]), lerp(x[0], x[1], 0.3), abs(x[0])),
      OF_X(where(x[0] < x[1], x[0], x[1]), x[0] <= x[1], logical_or(equal(x[0], x[1]), logical_not(is_finite(x[0])))),
      OF_X(sign(x[0]), floor(x[0]), ceil(x[0]), round(x[0]), cast(x[0], DType::i64)),
      OF_X(sqrt(x[1]), rsqrt(x[1]), log(x[1]), log1p(x[1]), exp(x[0]), expm1(x[0])),
      OF_X(pow(x[1], x[0]), pow(x[1], 1.7), pow(x[1], -2.5), pow(x[0], 3), pow(x[0], 4)),
      OF_X(sin(x[0]), cos(x[0]), tanh(x[0]), erf(x[0]), sigmoid(x[0]), softplus(x[0])),
      OF_X(gelu(x[0]), silu(x[0]), elu(x[0], 0.7), relu(x[0]), leaky_relu(x[0], 0.2))};
  expect_right(48, [](Choices& choose) -> Case {
    Shape left = choose.shape(choose.between(0, 4), 30'000);
    Shape right = left;
    for (int axis = 0; axis < left.rank(); ++axis) {
      if (choose.one_in(2)) (choose.one_in(2) ? left : right)[axis] = 1;
    }
    return {{choose.normal(left, 2), choose.uniform(right, 0.5, 3)},
            functions[choose.between(0, std::ssize(functions) - 1)],
            2,
            3e-4};
  });
}

TEST(Properties, Reductions) {
  expect_right(30, [](Choices& choose) -> Case {
    const Shape shape = choose.shape(choose.between(1, 5), 70'000);
    Axes axes;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!choose.one_in(3)) axes.push_back(axis);
    }
    const KeepAxes keep = choose.one_in(2) ? KeepAxes::yes : KeepAxes::no;
    const int along = static_cast<int>(choose.between(0, shape.rank() - 1));
    // Away from 0, where a norm's second gradient has no bound.
    return {{choose.uniform(shape, 0.3, 2) * sign(choose.normal(shape) + 0.5)}, [=](const Tensors& x) -> Tensors {
              return {sum(x[0], axes, keep), mean(x[0], axes, keep),     max(x[0], axes, keep),  min(x[0], axes, keep),
                      argmax(x[0], along),   variance(x[0], axes, keep), norm2(x[0], axes, keep)};
            }};
  });
}

TEST(Properties, SoftmaxAndLosses) {
  expect_right(30, [](Choices& choose) -> Case {
    const Shape shape = choose.shape(choose.between(1, 3), 20'000);
    const int axis = static_cast<int>(choose.between(0, shape.rank() - 1));
    const auto reduction = static_cast<Reduction>(choose.between(0, 2));
    const Shape rows(std::span(shape.begin(), shape.end() - 1));
    return {{choose.normal(shape, choose.real(0.1, 6)), choose.uniform(shape, 0, 1),
             choose.indices(rows, shape[shape.rank() - 1])},
            [=](const Tensors& x) -> Tensors {
              return {softmax(x[0], axis),
                      log_softmax(x[0], axis),
                      binary_cross_entropy(x[0], x[1], reduction),
                      categorical_cross_entropy(x[0], x[1], reduction),
                      sparse_cross_entropy(x[0], x[2], reduction),
                      squared_error(x[0], x[1], reduction)};
            },
            2,
            2e-4};
  });
}

Case any_attention(Choices& choose) {
  const std::int64_t batch = choose.size(3);
  const std::int64_t key_heads = choose.size(3);
  const std::int64_t heads = key_heads * choose.size(3);
  const std::int64_t queries = choose.between(1, 200 / batch / key_heads);
  const std::int64_t keys = choose.one_in(3) ? queries : choose.between(1, 200 / batch);
  const std::int64_t size = choose.size(70);
  Shape mask{batch, heads, queries, keys};
  for (int axis = 0; axis < 4; ++axis) mask[axis] = choose.one_in(3) ? 1 : mask[axis];
  // Scattered, or hiding whole tiles.
  const Tensor shown = choose.one_in(2) ? choose.uniform(mask, 0, 1) < 0.7
                                        : broadcast_to(arange(mask[3]) >= choose.between(0, keys), mask);
  const bool masked = choose.one_in(2);
  const bool causal = choose.one_in(2);
  const double scale = choose.real(0.3, 2) * deviation_for(size);
  return {{choose.normal({batch, queries, heads, size}), choose.normal({batch, keys, key_heads, size}),
           choose.normal({batch, keys, key_heads, choose.size(70)}), shown},
          [=](const Tensors& x) -> Tensors {
            return {dot_product_attention(x[0], x[1], x[2],
                                          {.mask = masked ? x[3] : Tensor(), .causal = causal, .scale = scale})};
          },
          choose.one_in(4) ? 2 : 1};
}

TEST(Properties, Attention) { expect_right(40, any_attention); }
TEST(Properties, AttentionInBf16) { expect_right(20, with_bf16(any_attention)); }

TEST(Properties, AttentionInBf16WithHeadsThatTakeSeveralPasses) {
  expect_right(2, with_bf16([](Choices& choose) -> Case {
                 const std::int64_t size = choose.between(385, 800);
                 const std::int64_t keys = choose.between(65, 80);
                 return {{choose.normal({1, 7, 2, size}), choose.normal({1, keys, 1, size}),
                          choose.normal({1, keys, 1, choose.between(385, 800)})},
                         [](const Tensors& x) -> Tensors { return {dot_product_attention(x[0], x[1], x[2])}; },
                         1};
               }));
}

Case any_recurrence(Choices& choose) {
  const std::int64_t units = choose.size(150);
  const Shape rows = choose.shape(2, std::min<std::int64_t>(1'500'000 / (units * units), 60));
  const bool is_gru = choose.one_in(2);
  const std::int64_t gates = (is_gru ? 3 : 4) * units;
  return {
      {choose.normal({rows[0], rows[1], gates}), choose.normal({units, gates}, deviation_for(units)),
       choose.normal({gates})},
      [=](const Tensors& x) -> Tensors { return {is_gru ? detail::gru(x[0], x[1], x[2]) : detail::lstm(x[0], x[1])}; },
      choose.one_in(4) ? 2 : 1};
}

TEST(Properties, Recurrences) { expect_right(20, any_recurrence); }
TEST(Properties, RecurrencesInBf16) { expect_right(10, with_bf16(any_recurrence)); }

TEST(Properties, RecurrencesWhoseThreadsTakeExamplesOfTheirOwn) {
  expect_right(4, [](Choices& choose) -> Case {
    const std::int64_t units = choose.between(40, 50);
    const bool is_gru = choose.one_in(2);
    const std::int64_t gates = (is_gru ? 3 : 4) * units;
    return {
        {choose.normal({24, 15, gates}), choose.normal({units, gates}, deviation_for(units)), choose.normal({gates})},
        [=](const Tensors& x) -> Tensors {
          return {is_gru ? detail::gru(x[0], x[1], x[2]) : detail::lstm(x[0], x[1])};
        },
        1};
  });
}

/// The layer in both dtypes, without variables.
struct GroupNorms {
  explicit GroupNorms(const GroupNormOptions& options)
      : narrow(narrow_model.add<GroupNorm>("norm", options)), wide(wide_model.add<GroupNorm>("norm", options)) {}

  Tensor operator()(const Tensor& x) { return x.dtype() == DType::f32 ? narrow(x) : wide(x); }

  Model narrow_model{{.dtype = DType::f32}};
  Model wide_model{{.dtype = DType::f64}};
  GroupNorm& narrow;
  GroupNorm& wide;
};

TEST(Properties, Norms) {
  expect_right(60, [](Choices& choose) -> Case {
    const Shape shape = choose.shape(3, 40'000);
    const Shape channels{shape[2]};
    const double epsilon = choose.real(0.05, 1);
    std::int64_t groups = choose.size(shape[2]);
    while (shape[2] % groups != 0) --groups;
    const auto group_norm = std::make_shared<GroupNorms>(GroupNormOptions{groups, epsilon, false, false});
    const std::int64_t kind = choose.between(0, 3);
    // Batch norm rounds its mean to a float, as PyTorch's does.
    const double mean = choose.one_in(2) ? 0 : kind < 2 ? 1e4 : 20;
    return {{choose.normal(shape) + mean, choose.normal(channels), choose.normal(channels),
             choose.normal(channels) + mean, choose.uniform(channels, 0.1, 2)},
            [=](const Tensors& x) -> Tensors {
              if (kind == 0) return {layer_norm(x[0], x[1], x[2], epsilon)};
              if (kind == 1) return {(*group_norm)(x[0])};
              if (kind == 2) return {normalize(x[0], x[1], x[2], x[3], x[4], epsilon)};
              const BatchNormResult result = batch_norm(x[0], x[1], x[2], epsilon);
              return {result.output, result.mean, result.variance};
            },
            2,
            1e-3};
  });
}

TEST(Properties, PoolingAndResizing) {
  expect_right(40, [](Choices& choose) -> Case {
    Shape shape = choose.shape(4, 20'000);
    PoolOptions pool{.window = choose.pair(1, 4), .stride = choose.pair(1, 4), .count_padding = choose.one_in(2)};
    const auto within = [&] {
      return Size2{choose.between(0, pool.window.height - 1), choose.between(0, pool.window.width - 1)};
    };
    pool.padding = choose.one_in(2) ? Padding::same : Padding(within(), within());
    shape[1] = std::max(shape[1], pool.window.height);
    shape[2] = std::max(shape[2], pool.window.width);
    PoolOptions largest = pool;
    largest.count_padding = false;
    const Size2 size{choose.size(2 * shape[1]), choose.size(2 * shape[2])};
    const ResizeOptions options{static_cast<Interpolation>(choose.between(0, 1)),
                                static_cast<Grid>(choose.between(0, 2))};
    return {{choose.normal(shape)},
            [=](const Tensors& x) -> Tensors {
              return {max_pool(x[0], largest), average_pool(x[0], pool), resize(x[0], size, options)};
            },
            1};
  });
}

TEST(Properties, Movements) {
  expect_right(30, [](Choices& choose) -> Case {
    const Shape shape = choose.shape(choose.between(1, 4), 20'000);
    const int axis = static_cast<int>(choose.between(0, shape.rank() - 1));
    Axes order;
    Shape amounts;
    std::vector<Range> ranges;
    for (int each = 0; each < shape.rank(); ++each) {
      order.push_back(each);
      std::swap(order[each], order[static_cast<int>(choose.between(0, each))]);
      amounts.push_back(choose.between(0, std::min<std::int64_t>(shape[each] - 1, 2)));
      ranges.push_back(
          {choose.between(-shape[each], shape[each]), {}, choose.between(1, 3) * (choose.one_in(2) ? 1 : -1)});
    }
    const std::int64_t cut = choose.between(0, shape[axis]);
    return {{choose.normal(shape), choose.indices({choose.size(2 * shape[axis])}, shape[axis])},
            [=](const Tensors& x) -> Tensors {
              const Tensors parts = split_sizes(x[0], {cut, shape[axis] - cut}, axis);
              return {transpose(x[0], order),
                      slice(x[0], ranges),
                      pad(x[0], amounts, amounts),
                      pad(x[0], amounts, amounts, PadMode::reflect),
                      concat({parts[1], x[0], parts[0]}, axis),
                      repeat(x[0], 3, axis),
                      gather(x[0], x[1], axis)};
            },
            1};
  });
}

TEST(Properties, Updates) {
  expect_right(20, [](Choices& choose) -> Case {
    const Shape shape{choose.size(70'000)};
    const detail::AdamSettings settings{choose.real(0, 0.99), choose.real(0.5, 0.9999), choose.real(1e-8, 1e-2),
                                        choose.real(0, 0.1), choose.one_in(2)};
    const double momentum = choose.real(0, 1);
    const auto stored = static_cast<StoredVariance>(choose.between(0, 1));
    return {{choose.normal(shape), choose.normal(shape), choose.uniform(shape, 0.01, 2),
             scalar(choose.size(1'000'000) - 1, DType::i64), choose.normal(shape), choose.uniform({}, 0, 1)},
            [=](const Tensors& x) -> Tensors {
              const detail::AdamState adam = detail::adam_update({x[0], x[1], x[2], x[3]}, x[4], x[5], settings);
              const detail::Moments moments =
                  detail::update_moments({x[0], x[2]}, {x[1], x[2]}, scalar(9), momentum, stored);
              return {adam.weight, adam.m, adam.v, adam.step, moments.mean, moments.variance};
            },
            0};
  });
}

#undef OF_X

}  // namespace
}  // namespace lockstep
