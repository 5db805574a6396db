#include "kernels/resampling.hpp"

#include <algorithm>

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
    static constexpr std::array<std::string_view, 2> interpolations{"nearest", "bilinear"};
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
    if (grid == Grid::half_pixel) return {std::max<std::int64_t>((2 * position + 1) * from - to, 0), 2 * to};
    if (grid == Grid::asymmetric) return {position * from, to};
    return {position * (from - 1), std::max<std::int64_t>(to - 1, 1)};
  }

  std::vector<Tap> taps(Axis axis, std::int64_t position, std::int64_t from) const {
    const auto [numerator, denominator] = source_of(position, from, size.*axis);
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

  void attributes(AttributeVisitor& visit) {
    Pooling::attributes(visit);
    visit("count_padding", count_padding);
  }

  std::vector<Tap> taps(Axis axis, std::int64_t position, std::int64_t from) const {
    const std::int64_t start = position * sliding.stride.*axis - sliding.before.*axis;
    const std::int64_t begin = std::max<std::int64_t>(start, 0);
    const std::int64_t end = std::min(start + window.*axis, from);
    const double weight = 1 / static_cast<double>(count_padding ? window.*axis : end - begin);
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

Pooling pooling_of(std::string_view op, const Tensor& x, const PoolOptions& options) {
  try {
    require_images(x.type());
    return {options.window,
            slide(image_size(x.shape()), options.window, options.stride.value_or(options.window), 1, options.padding)};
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
  return bind(Separable<AveragePool, false>{{pooling_of("average_pool", x, options), options.count_padding}}, {x});
}

Tensor max_pool(const Tensor& x, const PoolOptions& options, Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  return bind(MaxPool<Maxima::values>{pooling_of("max_pool", x, options)}, {x});
}

}  // namespace lockstep
