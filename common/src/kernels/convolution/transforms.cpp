#include "kernels/convolution/transforms.hpp"

#include <algorithm>
#include <array>

#include "kernels/convolution/shape.hpp"
#include "kernels/convolution/toom_cook.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

// Of the points with few bits, these amplify rounding errors least. Tiles of 6 would save a twentieth of the time, for
// four times the error.
constexpr ToomCook<4, 2> tile4_window2({0.375, 1.25});
constexpr ToomCook<2, 3> tile2_window3({1});
constexpr ToomCook<4, 3> tile4_window3({0.625, 1.5});

/// A row of a table without its zeros, starting with a factor of 1 if it has one.
struct Terms {
  int count = 0;
  std::array<int, 8> index{};
  std::array<float, 8> factor{};
};

constexpr Terms terms_of(const auto& table, int row, bool transposed) {
  Terms terms;
  for (const bool ones : {true, false}) {
    for (int index = 0; index < (transposed ? std::ssize(table) : std::ssize(table[0])); ++index) {
      const double factor = transposed ? table[index][row] : table[row][index];
      if (factor == 0 || (factor == 1) != ones) continue;
      terms.index[terms.count] = index;
      terms.factor[terms.count++] = static_cast<float>(factor);
    }
  }
  return terms;
}

/// One table of a scheme, applied to one line of a tile. All is resolved at compile time into straight code.
template <const auto& Tables, auto Member>
struct Transform {
  static constexpr auto table = Tables.*Member;
  static constexpr int points = table.size();
  static constexpr int size = table[0].size();

  template <int Row, bool Transposed, int Term = terms_of(table, Row, Transposed).count - 1>
  static HWY_INLINE Floats dot(const Floats* values) {
    constexpr Terms terms = terms_of(table, Row, Transposed);
    constexpr float factor = terms.factor[Term];
    constexpr int index = terms.index[Term];
    if constexpr (Term == 0) {
      return factor == 1 ? values[index] : hn::Mul(splat(factor), values[index]);
    } else if constexpr (factor == 1) {
      return hn::Add(dot<Row, Transposed, Term - 1>(values), values[index]);
    } else {
      return mul_add(splat(factor), values[index], dot<Row, Transposed, Term - 1>(values));
    }
  }

  template <bool Transposed, int... Row>
  static HWY_INLINE void multiply(const Floats* from, Floats* to, std::integer_sequence<int, Row...> /*rows*/) {
    ((to[Row] = dot<Row, Transposed>(from)), ...);
  }

  static HWY_INLINE void butterfly(Floats* values) {
#pragma GCC unroll 4
    for (int pair = 0; pair < Tables.pairs; ++pair) {
      const Floats sum = hn::Add(values[2 * pair], values[2 * pair + 1]);
      values[2 * pair + 1] = hn::Sub(values[2 * pair], values[2 * pair + 1]);
      values[2 * pair] = sum;
    }
  }

  static HWY_INLINE void expand(const Floats* pixels, Floats* at_points) {
    multiply<false>(pixels, at_points, std::make_integer_sequence<int, points>());
    butterfly(at_points);
  }

  static HWY_INLINE void contract(Floats* at_points, Floats* pixels) {
    butterfly(at_points);
    multiply<true>(at_points, pixels, std::make_integer_sequence<int, size>());
  }
};

/// Unrolled, so that arrays live in registers. The baseline and sanitized builds save the build time instead.
template <int Count, class Body>
HWY_INLINE void unrolled(const Body& body) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 && !HWY_IS_ASAN
#pragma GCC unroll 8
#endif
  for (int index = 0; index < Count; ++index) body(index);
}

/// `count` channels, a multiple of the lanes, of one tile.
template <class Line>
HWY_NOINLINE void expand_tile(const float* const* pixels, std::int64_t count, float* planes,
                              std::int64_t point_stride) {
  for (std::int64_t channel = 0; channel < count; channel += lanes) {
    Floats half[Line::size][Line::points];
    unrolled<Line::size>([&](int i) LOCKSTEP_LAMBDA {
      Floats row[Line::size];
      unrolled<Line::size>([&](int j) LOCKSTEP_LAMBDA { row[j] = Whole{}.load(pixels[i * Line::size + j] + channel); });
      Line::expand(row, half[i]);
    });
    float* to = planes + channel;
    unrolled<Line::points>([&](int j) LOCKSTEP_LAMBDA {
      Floats column[Line::size];
      Floats done[Line::points];
      unrolled<Line::size>([&](int i) LOCKSTEP_LAMBDA { column[i] = half[i][j]; });
      Line::expand(column, done);
      unrolled<Line::points>([&](int i) LOCKSTEP_LAMBDA {
        Whole{}.store(done[i], to);
        to += point_stride;
        // Or the compiler keeps the address of every point on the stack.
        asm("" : "+r"(to));
      });
    });
  }
}

template <class Line>
HWY_NOINLINE void contract_tile(const float* planes, std::int64_t point_stride, std::int64_t count, bool add,
                                const Finish finish, float* const* pixels) {
  for (std::int64_t channel = 0; channel < count; channel += lanes) {
    Floats half[Line::points][Line::size];
    const float* from = planes + channel;
    unrolled<Line::points>([&](int j) LOCKSTEP_LAMBDA {
      Floats column[Line::points];
      unrolled<Line::points>([&](int i) LOCKSTEP_LAMBDA {
        column[i] = Whole{}.load(from);
        from += point_stride;
        asm("" : "+r"(from));
      });
      Line::contract(column, half[j]);
    });
    unrolled<Line::size>([&](int i) LOCKSTEP_LAMBDA {
      Floats row[Line::points];
      Floats done[Line::size];
      unrolled<Line::points>([&](int j) LOCKSTEP_LAMBDA { row[j] = half[j][i]; });
      Line::contract(row, done);
      float* const* to = pixels + i * Line::size;
      if (add)
        unrolled<Line::size>([&](int j) LOCKSTEP_LAMBDA { done[j] = hn::Add(done[j], Whole{}.load(to[j] + channel)); });
      if (finish.bias != nullptr) {
        unrolled<Line::size>([&](int j)
                                 LOCKSTEP_LAMBDA { done[j] = hn::Add(done[j], Whole{}.load(finish.bias + channel)); });
      }
      if (finish.relu)
        unrolled<Line::size>([&](int j) LOCKSTEP_LAMBDA { done[j] = relu(float_tag, done[j], *finish.relu); });
      unrolled<Line::size>([&](int j) LOCKSTEP_LAMBDA { Whole{}.store(canonical(done[j]), to[j] + channel); });
    });
  }
}

/// Calls `body(pixels, index in tiles)` with the addresses of each tile's pixels, which are `outside` past an edge.
template <int Size, class Float, class Body>
HWY_INLINE void for_each_tile(Float* images, const Tiling& tiling, Range tiles, Float* outside, const Body& body) {
  std::array<std::int64_t, Size * Size> offsets;
  for (int index = 0; index < Size * Size; ++index) {
    offsets[index] = index / Size * tiling.stride.height + index % Size * tiling.stride.width;
  }
  Float* image = images + tiles.first / area(tiling.grid) * tiling.image_stride;
  Size2 at{tiles.first / tiling.grid.width % tiling.grid.height, tiles.first % tiling.grid.width};
  for (std::int64_t tile = 0; tile < tiles.count(); ++tile) {
    const std::int64_t top = tiling.corner.height + at.height * tiling.advance;
    const std::int64_t left = tiling.corner.width + at.width * tiling.advance;
    const std::int64_t corner = top * tiling.stride.height + left * tiling.stride.width;
    std::array<Float*, Size * Size> pixels;
    if (top >= 0 && left >= 0 && top + Size <= tiling.size.height && left + Size <= tiling.size.width) {
#pragma omp simd
      for (int index = 0; index < Size * Size; ++index) pixels[index] = image + corner + offsets[index];
    } else {
      for (int i = 0; i < Size; ++i) {
        const std::uint64_t width = top + i >= 0 && top + i < tiling.size.height ? tiling.size.width : 0;
        unrolled<Size>([&](int j) LOCKSTEP_LAMBDA {
          pixels[i * Size + j] =
              static_cast<std::uint64_t>(left + j) < width ? image + (corner + offsets[i * Size + j]) : outside;
        });
      }
    }
    body(pixels, tile);
    if (++at.width < tiling.grid.width) continue;
    at = {at.height + 1 < tiling.grid.height ? at.height + 1 : 0, 0};
    if (at.height == 0) image += tiling.image_stride;
  }
}

template <class Line>
void to_planes(const float* images, const Tiling& tiling, Range tiles, std::int64_t channels, const Planes& planes) {
  alignas(buffer_alignment) static constexpr std::array<float, most_tile_channels> zeros{};
  const std::int64_t whole = channels / lanes * lanes;
  for_each_tile<Line::size>(images, tiling, tiles, zeros.data(), [&](auto& pixels, std::int64_t tile) LOCKSTEP_LAMBDA {
    float* to = planes.data + tile * planes.tile_stride;
    expand_tile<Line>(pixels.data(), whole, to, planes.point_stride);
    if (whole == channels) return;
    float staged[Line::size * Line::size][lanes];
    for (std::size_t index = 0; index < pixels.size(); ++index) {
      Whole{}.store(Part{channels - whole}.load(pixels[index] + whole), staged[index]);
      pixels[index] = staged[index];
    }
    expand_tile<Line>(pixels.data(), lanes, to + whole, planes.point_stride);
  });
}

template <class Line>
void from_planes(const Planes& planes, const Tiling& tiling, Range tiles, std::int64_t channels, bool add,
                 const Finish& finish, float* images) {
  alignas(buffer_alignment) std::array<float, most_tile_channels> discarded{};
  const std::int64_t whole = channels / lanes * lanes;
  for_each_tile<Line::size>(images, tiling, tiles, discarded.data(),
                            [&](auto& pixels, std::int64_t tile) LOCKSTEP_LAMBDA {
                              const float* from = planes.data + tile * planes.tile_stride;
                              contract_tile<Line>(from, planes.point_stride, whole, add, finish, pixels.data());
                              if (whole == channels) return;
                              float staged[Line::size * Line::size][lanes];
                              float* rows[Line::size * Line::size];
                              for (std::size_t index = 0; index < pixels.size(); ++index) rows[index] = staged[index];
                              contract_tile<Line>(from + whole, planes.point_stride, lanes, false, {}, rows);
                              const Part part{channels - whole};
                              for (std::size_t index = 0; index < pixels.size(); ++index) {
                                Floats value = Whole{}.load(staged[index]);
                                if (add) value = hn::Add(value, part.load(pixels[index] + whole));
                                part.store(finished(value, finish, whole, part), pixels[index] + whole);
                              }
                            });
}

template <const auto& Tables>
constexpr Scheme scheme_of() {
  using Type = std::remove_cvref_t<decltype(Tables)>;
  using Data = Transform<Tables, &Type::data>;
  using Window = Transform<Tables, &Type::window>;
  using Tile = Transform<Tables, &Type::tile>;
  return {Tile::size,      Window::size,      to_planes<Data>,    to_planes<Window>,
          to_planes<Tile>, from_planes<Tile>, from_planes<Window>};
}

std::span<const Scheme> target_schemes() {
  static constexpr std::array all{scheme_of<tile4_window2>(), scheme_of<tile2_window3>(), scheme_of<tile4_window3>()};
  return all;
}

}  // namespace
}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(target_schemes);

std::span<const Scheme> schemes() { return LOCKSTEP_BEST(target_schemes)(); }

}  // namespace lockstep::detail::kernels
#endif
