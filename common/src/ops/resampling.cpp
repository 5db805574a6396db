#include "kernels/resampling.hpp"

#include <algorithm>
#include <cmath>

#include "ops/support.hpp"
#include "ops/window.hpp"

namespace lockstep {
namespace detail {
namespace {

using Axis = std::int64_t Size2::*;

struct Resize {
  static constexpr std::array<std::string_view, 2> names{"resize", "resize_adjoint"};
  Size2 size;
  Interpolation interpolation;
  Grid grid;

  void attributes(AttributeVisitor& visit) {
    static constexpr std::array<std::string_view, 3> interpolations{"nearest", "bilinear", "bicubic"};
    static constexpr std::array<std::string_view, 3> grids{"half_pixel", "asymmetric", "align_corners"};
    visit("size", size);
    visit("interpolation", interpolation, interpolations);
    visit("grid", grid, grids);
  }

  Size2 output_size(Size2 /*input*/) const {
    require(size.height > 0 && size.width > 0, "cannot resize to ", size.height, 'x', size.width);
    return size;
  }

  /// An exact fraction, so that no rounding moves a position to the other side of a pixel.
  std::pair<std::int64_t, std::int64_t> source_of(std::int64_t position, std::int64_t from, std::int64_t to) const {
    if (grid == Grid::half_pixel) return {(2 * position + 1) * from - to, 2 * to};
    if (grid == Grid::asymmetric) return {position * from, to};
    return {position * (from - 1), std::max<std::int64_t>(to - 1, 1)};
  }

  /// The source lies less than one pixel before the first.
  static std::vector<Tap> cubic_taps(std::int64_t numerator, std::int64_t denominator, std::int64_t from) {
    constexpr double a = -0.75;
    const std::int64_t low = (numerator + denominator) / denominator - 1;
    const double share = static_cast<double>(numerator - low * denominator) / static_cast<double>(denominator);
    if (share == 0) return {{low, 1}};
    std::vector<Tap> found;
    for (int offset = -1; offset <= 2; ++offset) {
      const double d = std::abs(share - offset);
      const double weight = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
      const std::int64_t source = std::clamp<std::int64_t>(low + offset, 0, from - 1);
      if (found.empty() || found.back().source != source) found.push_back({source, 0});
      found.back().weight += weight;
    }
    return found;
  }

  std::vector<Tap> taps(Axis axis, std::int64_t position, std::int64_t from) const {
    const auto [unclamped, denominator] = source_of(position, from, size.*axis);
    if (interpolation == Interpolation::bicubic) return cubic_taps(unclamped, denominator, from);
    const std::int64_t numerator = std::max<std::int64_t>(unclamped, 0);
    const std::int64_t low = numerator / denominator;
    const double share = static_cast<double>(numerator % denominator) / static_cast<double>(denominator);
    if (share == 0 || low == from - 1) return {{low, 1}};
    if (interpolation == Interpolation::bilinear) return {{low, 1 - share}, {low + 1, share}};
    return {{grid != Grid::asymmetric && share >= 0.5 ? low + 1 : low, 1}};
  }
};

struct Pooling {
  Size2 window;
  Sliding sliding;

  void attributes(AttributeVisitor& visit) {
    visit("window", window);
    sliding.attributes(visit);
  }
  Size2 output_size(Size2 input) const {
    for (const Axis axis : {&Size2::height, &Size2::width}) {
      require(std::max(sliding.before.*axis, sliding.after.*axis) < window.*axis,
              "the padding must be less than the window");
    }
    return sliding.output_size(input, window);
  }
};

struct AveragePool : Pooling {
  static constexpr std::array<std::string_view, 2> names{"average_pool", "average_pool_adjoint"};
  bool count_padding;
  /// How much of the padding at the end is there only for a ceil mode's last window, and never counts.
  Size2 overhang = 0;

  void attributes(AttributeVisitor& visit) {
    Pooling::attributes(visit);
    visit("count_padding", count_padding);
    if (overhang != Size2(0)) visit("overhang", overhang);
  }

  std::vector<Tap> taps(Axis axis, std::int64_t position, std::int64_t from) const {
    const std::int64_t start = position * sliding.stride.*axis - sliding.before.*axis;
    const std::int64_t begin = std::max<std::int64_t>(start, 0);
    const std::int64_t end = std::min(start + window.*axis, from);
    const std::int64_t padded = std::min(window.*axis, from + sliding.after.*axis - overhang.*axis - start);
    const double weight = 1 / static_cast<double>(count_padding ? padded : end - begin);
    std::vector<Tap> found;
    for (std::int64_t source = begin; source < end; ++source) found.push_back({source, weight});
    return found;
  }
};

/// A map that is linear and treats height and width apart. It and its adjoint share one table of weights, and are each
/// other's gradient.
template <class Map, bool adjoint>
struct Separable {
  static constexpr std::string_view name = Map::names[adjoint ? 1 : 0];
  Map map;
  /// The size that the map starts from; only the adjoint has to be told.
  Size2 source;

  void attributes(AttributeVisitor& visit) {
    map.attributes(visit);
    if (adjoint) visit("source", source);
  }
  Numerics numerics() const { return inexact_op; }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs);
    require_images(inputs[0]);
    const auto& [dtype, shape] = inputs[0];
    return {{dtype, with_image_size(shape, adjoint ? source : map.output_size(image_size(shape)))}};
  }
  Tensors gradient(const Backward& backward) const {
    return {bind(Separable<Map, !adjoint>{map, image_size(backward.inputs[0].shape())}, {backward.gradient()})};
  }
  Taps table(Axis axis, Size2 from) const {
    const std::int64_t positions = map.output_size(from).*axis;
    Taps taps(adjoint ? from.*axis : positions);
    for (std::int64_t position = 0; position < positions; ++position) {
      for (const Tap& tap : map.taps(axis, position, from.*axis)) {
        taps[adjoint ? tap.source : position].push_back({adjoint ? position : tap.source, tap.weight});
      }
    }
    return taps;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const Shape& x = inputs[0].shape;
    const Size2 from = adjoint ? source : image_size(x);
    return (is_fast(inputs) ? kernels::resample : reference::resample)(
        {x[0], image_size(x), x[3], table(&Size2::height, from), table(&Size2::width, from)});
  }
};

/// `values`: x -> each window's largest value. `gather` and `scatter`: (other, x) -> other moved from, or to, the
/// places of those values.
enum class Maxima { values, gather, scatter };

template <Maxima kind>
struct MaxPool {
  static constexpr std::string_view name =
      std::array<std::string_view, 3>{"max_pool", "max_pool_gather", "max_pool_scatter"}[static_cast<int>(kind)];
  Pooling pooling;

  void attributes(AttributeVisitor& visit) { pooling.attributes(visit); }
  Numerics numerics() const {
    return kind == Maxima::values ? exact_op.with(Kink::anywhere) : inexact_op.with(Kink::settled);
  }
  Traits traits() const { return {.keeps_inputs = kind == Maxima::values ? 0b01U : 0b10U}; }
  Types infer(TypeSpan inputs) const {
    require_floats(inputs);
    const Type& x = inputs.back();
    require_images(x);
    return {kind == Maxima::scatter
                ? x
                : Type{x.dtype, with_image_size(x.shape, pooling.output_size(image_size(x.shape)))}};
  }
  Tensors gradient(const Backward& backward) const {
    constexpr Maxima adjoint = kind == Maxima::scatter ? Maxima::gather : Maxima::scatter;
    Tensors gradients(backward.inputs.size());
    if (backward.wanted[0])
      gradients[0] = bind(MaxPool<adjoint>{pooling}, {backward.gradient(), backward.inputs.back()});
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    constexpr std::array fast{kernels::max_pool, kernels::max_pool_gather, kernels::max_pool_scatter};
    constexpr std::array plain{reference::max_pool, reference::max_pool_gather, reference::max_pool_scatter};
    const Shape& x = inputs.back().shape;
    return (is_fast(inputs) ? fast : plain)[static_cast<int>(kind)](
        {x[0], image_size(x), pooling.output_size(image_size(x)), x[3], pooling.window, pooling.sliding.stride,
         pooling.sliding.before});
  }
};

/// How much more padding the last window of a ceil mode needs. One that would start after the input is left out.
Size2 overhang_of(Size2 input, const Pooling& pooling) {
  Size2 overhang;
  for (const Axis axis : {&Size2::height, &Size2::width}) {
    const std::int64_t stride = pooling.sliding.stride.*axis;
    const std::int64_t to_end = pooling.sliding.before.*axis + input.*axis;
    const std::int64_t slack = to_end + pooling.sliding.after.*axis - pooling.window.*axis;
    const std::int64_t start = std::max<std::int64_t>(slack + stride - 1, 0) / stride * stride;
    if (start < to_end && slack > -stride) overhang.*axis = start - slack;
  }
  return overhang;
}

AveragePool pooling_of(std::string_view op, const Tensor& x, const PoolOptions& options) {
  try {
    require_images(x.type());
    const Size2 input = image_size(x.shape());
    Pooling pooling{options.window,
                    slide(input, options.window, options.stride.value_or(options.window), 1, options.padding)};
    const Size2 overhang = options.ceil_mode ? overhang_of(input, pooling) : 0;
    pooling.sliding.after.height += overhang.height;
    pooling.sliding.after.width += overhang.width;
    return {pooling, options.count_padding, overhang};
  } catch (const Error& error) {
    fail(op, error.what());
  }
}

}  // namespace
}  // namespace detail

Tensor resize(const Tensor& x, Size2 size, const ResizeOptions& options, Line line) {
  using namespace detail;
  return bind(Separable<Resize, false>{{size, options.interpolation, options.grid}}, {x}, line);
}

Tensor average_pool(const Tensor& x, const PoolOptions& options, Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  return bind(Separable<AveragePool, false>{pooling_of("average_pool", x, options)}, {x});
}

Tensor max_pool(const Tensor& x, const PoolOptions& options, Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  return bind(MaxPool<Maxima::values>{static_cast<const Pooling&>(pooling_of("max_pool", x, options))}, {x});
}

}  // namespace lockstep
