#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/support.hpp"

namespace lockstep {
namespace detail {
namespace {

/// Calls `make` with a value of the dtype's element type.
template <class Make>
KernelFunction for_element(DType dtype, const Make& make) {
  if (dtype == DType::f32) return make(float{});
  if (dtype == DType::f64) return make(double{});
  return dtype == DType::i64 ? KernelFunction(make(std::int64_t{})) : KernelFunction(make(std::uint8_t{}));
}

/// Integers wrap around.
template <class Element>
Element wrapping_sum(Element left, Element right) {
  if constexpr (std::is_integral_v<Element>) {
    return static_cast<Element>(static_cast<std::uint64_t>(left) + static_cast<std::uint64_t>(right));
  } else {
    return left + right;
  }
}

void require_numbers_along(const Type& x, std::int64_t axis) {
  require(x.dtype != DType::boolean, "needs numbers, not ", x, "; convert it with `cast`");
  require(axis >= 0 && axis < x.shape.rank(), "shape ", x.shape, " has no axis ", axis);
}

void require_lines(const Type& x, const Type& indices, std::int64_t axis) {
  require(indices.dtype == DType::i64, "indices must be i64, not ", indices);
  const int place = static_cast<int>(axis);
  require(place >= 0 && place < x.shape.rank() && with_extent(indices.shape, place, x.shape[place]) == x.shape,
          "the indices ", indices.shape, " do not fit ", x.shape, " outside axis ", axis);
}

/// Calls `visit(position in the indices, position in x)` in row-major order.
template <class Visit>
void for_each_index(const AxisSplit& x, std::int64_t count, const std::int64_t* indices, const Visit& visit) {
  std::int64_t position = 0;
  for (std::int64_t outer = 0; outer < x.outer; ++outer) {
    for (std::int64_t step = 0; step < count; ++step) {
      for (std::int64_t inner = 0; inner < x.inner; ++inner, ++position) {
        const std::int64_t index = indices[position];
        if (index < 0 || index >= x.extent) throw Error(text("index ", index, " is outside [0, ", x.extent, ")"));
        visit(position, (outer * x.extent + index) * x.inner + inner);
      }
    }
  }
}

struct CumulativeSum {
  static constexpr std::string_view name = "cumsum";
  std::int64_t axis;
  bool reverse;

  void attributes(AttributeVisitor& visit) {
    visit("axis", axis);
    visit("reverse", reverse);
  }
  Numerics numerics() const { return cancelling_op; }
  Types infer(TypeSpan inputs) const {
    require_numbers_along(inputs[0], axis);
    return {inputs[0]};
  }
  Tensors gradient(const Backward& backward) const {
    return {bind(CumulativeSum{axis, !reverse}, {backward.gradient()})};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const AxisSplit split = split_at(inputs[0].shape, static_cast<int>(axis));
    const auto typed = [split, backwards = reverse]<class Element>(Element) {
      return [=](const Operands& operands) {
        using Total = std::conditional_t<std::is_integral_v<Element>, Element, double>;
        auto* const totals = reinterpret_cast<Total*>(operands.scratch);
        for (std::int64_t outer = 0; outer < split.outer; ++outer) {
          for (std::int64_t step = 0; step < split.extent; ++step) {
            const std::int64_t row =
                (outer * split.extent + (backwards ? split.extent - 1 - step : step)) * split.inner;
            for (std::int64_t inner = 0; inner < split.inner; ++inner) {
              const Total value = operands.input<Element>(0)[row + inner];
              totals[inner] = step == 0 ? value : wrapping_sum(totals[inner], value);
              operands.output<Element>(0)[row + inner] = static_cast<Element>(totals[inner]);
            }
          }
        }
      };
    };
    return {.run = for_element(inputs[0].dtype, typed),
            .scratch_bytes = split.inner * sizeof(double),
            .overwrites = {{0, 0}}};
  }
};

/// The positions of the first `count` values in their order.
struct Argsort {
  static constexpr std::string_view name = "argsort";
  std::int64_t axis;
  std::int64_t count;
  bool descending;

  void attributes(AttributeVisitor& visit) {
    visit("axis", axis);
    visit("count", count);
    visit("descending", descending);
  }
  Numerics numerics() const { return exact_op.with(Kink::anywhere); }
  Types infer(TypeSpan inputs) const {
    const Shape& shape = inputs[0].shape;
    require_numbers_along(inputs[0], axis);
    require(count >= 0 && count <= shape[static_cast<int>(axis)], "cannot take ", count, " values from axis ", axis,
            " of ", shape);
    return {{DType::i64, with_extent(shape, static_cast<int>(axis), count)}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const AxisSplit split = split_at(inputs[0].shape, static_cast<int>(axis));
    const auto typed = [split, op = *this]<class Element>(Element) {
      return [=](const Operands& operands) {
        const std::span order(reinterpret_cast<std::int64_t*>(operands.scratch), split.extent);
        for (std::int64_t line = 0; line < split.outer * split.inner; ++line) {
          const std::int64_t outer = line / split.inner;
          const Element* const values =
              operands.input<Element>(0) + outer * split.extent * split.inner + line % split.inner;
          const auto is_less = [&](std::int64_t left, std::int64_t right) {
            const Element first = values[left * split.inner];
            const Element second = values[right * split.inner];
            return first < second || (std::isnan(second) && !std::isnan(first));
          };
          const auto comes_first = [&](std::int64_t left, std::int64_t right) {
            if (is_less(left, right)) return !op.descending;
            return is_less(right, left) ? op.descending : left < right;
          };
          std::iota(order.begin(), order.end(), 0);
          std::nth_element(order.begin(), order.begin() + op.count, order.end(), comes_first);
          std::sort(order.begin(), order.begin() + op.count, comes_first);
          std::int64_t* const result =
              operands.output<std::int64_t>(0) + outer * op.count * split.inner + line % split.inner;
          for (std::int64_t place = 0; place < op.count; ++place) result[place * split.inner] = order[place];
        }
      };
    };
    return {.run = for_element(inputs[0].dtype, typed), .scratch_bytes = split.extent * sizeof(std::int64_t)};
  }
};

/// (x, indices) -> values
struct TakeAlongAxis {
  static constexpr std::string_view name = "take_along_axis";
  std::int64_t axis;

  void attributes(AttributeVisitor& visit) { visit("axis", axis); }
  Numerics numerics() const { return exact_op; }
  Traits traits() const { return {.keeps_inputs = 0b10, .effect = true}; }
  Types infer(TypeSpan inputs) const {
    require_lines(inputs[0], inputs[1], axis);
    return {{inputs[0].dtype, inputs[1].shape}};
  }
  Tensors gradient(const Backward& backward) const {
    return {
        scatter_add(zeros_like(backward.inputs[0]), backward.inputs[1], backward.gradient(), static_cast<int>(axis)),
        {}};
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const int place = static_cast<int>(axis);
    const auto typed = [split = split_at(inputs[0].shape, place),
                        count = inputs[1].shape[place]]<class Element>(Element) {
      return [=](const Operands& operands) {
        for_each_index(split, count, operands.input<std::int64_t>(1), [&](std::int64_t to, std::int64_t from) {
          operands.output<Element>(0)[to] = operands.input<Element>(0)[from];
        });
      };
    };
    return {.run = for_element(inputs[0].dtype, typed)};
  }
};

/// (x, indices, values) -> x with the values put in
struct ScatterAlongAxis {
  static constexpr std::string_view name = "scatter";
  std::int64_t axis;
  bool adds;

  void attributes(AttributeVisitor& visit) {
    visit("axis", axis);
    visit("adds", adds);
  }
  Numerics numerics() const { return adds ? cancelling_op : exact_op; }
  Traits traits() const { return {.keeps_inputs = 0b10, .effect = true}; }
  Types infer(TypeSpan inputs) const {
    require_lines(inputs[0], inputs[1], axis);
    require_same_dtype(std::array{inputs[0], inputs[2]});
    require(inputs[2].shape == inputs[1].shape, "the values ", inputs[2].shape, " do not fit the indices ",
            inputs[1].shape);
    if (adds) require_numbers_along(inputs[0], axis);
    require(inputs[0].shape.count() > 0 || inputs[1].shape.count() == 0, "no index lies within ", inputs[0].shape);
    return {inputs[0]};
  }
  Tensors gradient(const Backward& backward) const {
    const int place = static_cast<int>(axis);
    const Tensor& given = backward.gradient();
    const Tensor& indices = backward.inputs[1];
    Tensors gradients(3);
    if (backward.wanted[0]) gradients[0] = adds ? given : scatter(given, indices, scalar(0, given.dtype()), place);
    if (!backward.wanted[2]) return gradients;
    gradients[2] = take_along_axis(given, indices, place);
    if (adds) return gradients;
    // Of values with equal indices, only the last is in the result.
    const Tensor turn = cumsum(ones_like(indices), place);
    const Tensor last = scatter(zeros(given.shape(), DType::i64), indices, turn, place);
    gradients[2] = where(equal(take_along_axis(last, indices, place), turn), gradients[2], 0);
    return gradients;
  }
  Kernel prepare(TypeSpan inputs, TypeSpan /*outputs*/) const {
    const int place = static_cast<int>(axis);
    const auto typed = [split = split_at(inputs[0].shape, place), count = inputs[1].shape[place],
                        bytes = inputs[0].bytes(), add = adds]<class Element>(Element) {
      return [=](const Operands& operands) {
        Element* const result = operands.output<Element>(0);
        if (result != operands.inputs[0]) std::memcpy(result, operands.inputs[0], bytes);
        for_each_index(split, count, operands.input<std::int64_t>(1), [&](std::int64_t from, std::int64_t to) {
          const Element value = operands.input<Element>(2)[from];
          result[to] = add ? wrapping_sum(result[to], value) : value;
        });
      };
    };
    return {.run = for_element(inputs[0].dtype, typed), .overwrites = {{0, 0}}};
  }
};

/// What the two broadcast to outside the axis, with extent 1 on it.
Shape common_lines(std::string_view op, const Shape& x, const Shape& indices, int axis) {
  try {
    require(x.rank() == indices.rank(), "the indices ", indices, " need as many axes as ", x);
    return broadcast_shapes(with_extent(x, axis, 1), with_extent(indices, axis, 1));
  } catch (const Error&) {
    fail(op, text("the indices ", indices, " do not fit ", x, " outside axis ", axis));
  }
}

SortResult first_in_order(const Tensor& x, std::int64_t count, int axis, bool descending) {
  const Tensor indices = bind(Argsort{axis, count, descending}, {x});
  return {take_along_axis(x, indices, axis), indices};
}

Tensor put_along_axis(std::string_view op, const Tensor& x, const Tensor& indices, const Tensor& values, int axis,
                      bool adds) {
  const int place = resolve_axis(op, axis, x.shape());
  common_lines(op, x.shape(), indices.shape(), place);
  const int in_values = place - x.rank() + values.rank();
  const std::int64_t count = indices.dim(place) == 1 && in_values >= 0 ? values.dim(in_values) : indices.dim(place);
  const Shape shape = with_extent(x.shape(), place, count);
  const Tensor whole_indices = broadcast_to(indices, shape);
  return bind(ScatterAlongAxis{place, adds}, {x, whole_indices, broadcast_to(values, shape)});
}

}  // namespace
}  // namespace detail

Tensor cumsum(const Tensor& x, int axis, Line line) {
  const detail::CalledFrom caller(line);
  return detail::bind(detail::CumulativeSum{detail::resolve_axis("cumsum", axis, x.shape()), false}, {x});
}

SortResult sort(const Tensor& x, int axis, SortOrder order, Line line) {
  const detail::CalledFrom caller(line);
  const int place = detail::resolve_axis("sort", axis, x.shape());
  return detail::first_in_order(x, x.dim(place), place, order == SortOrder::descending);
}

SortResult top_k(const Tensor& x, std::int64_t count, int axis, Line line) {
  const detail::CalledFrom caller(line);
  return detail::first_in_order(x, count, detail::resolve_axis("top_k", axis, x.shape()), true);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis, Line line) {
  using namespace detail;
  const CalledFrom caller(line);
  const int place = resolve_axis("take_along_axis", axis, x.shape());
  const Shape lines = common_lines("take_along_axis", x.shape(), indices.shape(), place);
  const Tensor whole = broadcast_to(x, with_extent(lines, place, x.dim(place)));
  return bind(TakeAlongAxis{place}, {whole, broadcast_to(indices, with_extent(lines, place, indices.dim(place)))});
}

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& values, int axis, Line line) {
  const detail::CalledFrom caller(line);
  return detail::put_along_axis("scatter", x, indices, values, axis, false);
}

Tensor scatter_add(const Tensor& x, const Tensor& indices, const Tensor& values, int axis, Line line) {
  const detail::CalledFrom caller(line);
  return detail::put_along_axis("scatter_add", x, indices, values, axis, true);
}

}  // namespace lockstep
