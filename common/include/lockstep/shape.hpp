#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A boolean is stored as one byte, 0 or 1.
enum class DType { f32, f64, i64, boolean };

constexpr bool is_floating(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }
constexpr std::size_t size_of(DType dtype) { return dtype == DType::boolean ? 1 : dtype == DType::f32 ? 4 : 8; }
std::string_view to_string(DType dtype);

/// A short list of integers: a tensor's extents, outermost first.
class Shape {
 public:
  static constexpr int max_rank = 8;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> extents) : Shape(std::span(extents.begin(), extents.size())) {}
  explicit Shape(std::span<const std::int64_t> extents);
  template <std::integral Extent>
  Shape(const std::vector<Extent>& extents) {
    for (const Extent extent : extents) push_back(static_cast<std::int64_t>(extent));
  }

  int rank() const { return rank_; }
  /// The product of the extents. Refuses a negative extent, and a tensor of more than 2^48 elements.
  std::int64_t count() const;
  /// Unchecked; `Tensor::dim` checks, and counts from the end too.
  std::int64_t operator[](int axis) const { return extents_[axis]; }
  std::int64_t& operator[](int axis) { return extents_[axis]; }
  const std::int64_t* begin() const { return extents_.data(); }
  const std::int64_t* end() const { return extents_.data() + rank_; }
  void push_back(std::int64_t extent);

  friend bool operator==(const Shape& left, const Shape& right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end());
  }

 private:
  std::array<std::int64_t, max_rank> extents_{};
  int rank_ = 0;
};

/// Such as "[4, 32, 32, 1]".
std::string to_string(const Shape& shape);

/// A list of axes. A negative axis counts from the last.
using Axes = Shape;

/// A height and a width. One integer stands for both.
struct Size2 {
  constexpr Size2(std::int64_t both = 0) : height(both), width(both) {}
  constexpr Size2(std::int64_t rows, std::int64_t columns) : height(rows), width(columns) {}
  friend bool operator==(const Size2&, const Size2&) = default;

  std::int64_t height;
  std::int64_t width;
};

/// All that is known of a tensor without its values.
struct Type {
  DType dtype = DType::f32;
  Shape shape;

  std::size_t bytes() const { return static_cast<std::size_t>(shape.count()) * size_of(dtype); }
  friend bool operator==(const Type&, const Type&) = default;
};

/// Such as "f32[4, 10]".
std::string to_string(const Type& type);

}  // namespace lockstep
