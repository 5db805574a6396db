#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "convolution/harness.hpp"
#include "kernels/bf16/amx.hpp"
#include "kernels/bf16/avx512.hpp"
#include "kernels/bf16/products.hpp"

namespace lockstep::detail::kernels {
namespace {

/// By way of doubles, which hold the product exactly and keep their denormals far away.
float flush(double exact) {
  const auto nearest = static_cast<float>(exact * 0x1p64) * 0x1p-64;
  if (std::abs(nearest) < std::numeric_limits<float>::min()) return std::copysign(0.0F, static_cast<float>(nearest));
  return static_cast<float>(exact);
}
float add_product(float sum, float one, float other) { return flush(double{flush(one)} * flush(other) + sum); }

float to_bf16(float value) {
  if (!std::isfinite(value) || value == 0) return value;
  const double step = std::ldexp(1, std::max(std::ilogb(value), -126) - 7);
  return static_cast<float>(std::nearbyint(value / step) * step);
}

float half_of(float pair, bool high) {
  const auto bits = std::bit_cast<std::uint32_t>(pair);
  return std::bit_cast<float>(high ? bits & 0xffff0000U : bits << 16);
}

/// TDPBF16PS and its kin, as Intel's manual describes them.
struct ImitatedTiles {
  std::array<std::array<std::array<float, 16>, 16>, 8> tiles;

  template <int Tile>
  void zero() {
    tiles[Tile] = {};
  }
  template <int Tile>
  void load(const float* from, std::int64_t stride) {
    for (int row = 0; row < 16; ++row) std::copy_n(from + row * stride, 16, tiles[Tile][row].begin());
  }
  template <int Tile>
  void store(float* to, std::int64_t stride) {
    for (int row = 0; row < 16; ++row) std::ranges::copy(tiles[Tile][row], to + row * stride);
  }
  template <int Sums, int Left, int Right>
  void multiply() {
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 16; ++n) {
        std::array<float, 2> halves{};
        for (int k = 0; k < 16; ++k) {
          for (const bool high : {false, true}) {
            halves[high] =
                add_product(halves[high], half_of(tiles[Left][m][k], high), half_of(tiles[Right][k][n], high));
          }
        }
        tiles[Sums][m][n] = flush(double{tiles[Sums][m][n]} + flush(double{halves[0]} + halves[1]));
      }
    }
  }
};

/// VDPBF16PS likewise, which takes the high halves first.
template <bool HighFirst = true>
struct ImitatedDot {
  static void add(avx512::Lanes& sums, const float* left, const float* right) {
    for (int lane = 0; lane < 16; ++lane) {
      for (const bool high : {HighFirst, !HighFirst})
        sums[lane] = add_product(sums[lane], half_of(*left, high), half_of(right[lane], high));
    }
  }
};

struct Bf16Case {
  MatmulShape shape;
  Floats left, right, expected;
};

/// `scale` multiplies both operands.
Bf16Case bf16_case(MatmulShape shape, float scale, std::mt19937& random) {
  shape.precision = MatmulPrecision::bf16;
  const auto [batch, rows, depth, columns, transpose_left, transpose_right, precision] = shape;
  Bf16Case made{shape, normal_values(batch * rows * depth, random), normal_values(batch * depth * columns, random)};
  for (Floats* operand : {&made.left, &made.right}) {
    for (float& value : *operand) value *= scale;
  }
  for (std::int64_t place = 0; place < batch * rows * columns; ++place) {
    const float* left = made.left.data() + place / (rows * columns) * rows * depth;
    const float* right = made.right.data() + place / (rows * columns) * depth * columns;
    const std::int64_t i = place / columns % rows;
    const std::int64_t j = place % columns;
    float total = 0;
    for (std::int64_t first = 0; first < depth; first += 32) {
      std::array<float, 2> chains{};
      for (std::int64_t k = first; k < std::min(first + 32, depth); ++k) {
        float& chain = chains[k % 32 / 16];
        chain = add_product(chain, to_bf16(left[transpose_left ? k * rows + i : i * depth + k]),
                            to_bf16(right[transpose_right ? j * depth + k : k * columns + j]));
      }
      total = flush(double{total} + flush(double{chains[0]} + chains[1]));
    }
    made.expected.push_back(std::isnan(total) ? std::numeric_limits<float>::quiet_NaN() : total + 0.0F);
  }
  return made;
}

const std::vector<Bf16Case>& bf16_cases() {
  static const std::vector<Bf16Case> all = [] {
    std::mt19937 random(4);
    std::vector<MatmulShape> shapes = {{1, 1, 1, 1},     {1, 1, 4200, 21}, {1, 270, 17, 33}, {3, 17, 33, 50},
                                       {1, 35, 420, 77}, {1, 5, 40, 1100}, {1, 48, 64, 64}};
    const auto up_to = [&](unsigned most) { return static_cast<std::int64_t>(1 + random() % most); };
    for (int draw = 0; draw < 8; ++draw) shapes.push_back({1, up_to(40), up_to(70), up_to(100)});
    std::vector<Bf16Case> made;
    for (MatmulShape shape : shapes) {
      for (const int transposes : {0, 1, 2, 3}) {
        shape.transpose_left = transposes / 2 == 1;
        shape.transpose_right = transposes % 2 == 1;
        constexpr std::array scales{1.0F, 1.0F, 1.0F, 0x1p-63F, 0x1p63F};
        made.push_back(bf16_case(shape, scales[made.size() % scales.size()], random));
      }
    }
    return made;
  }();
  return all;
}

TEST(Bf16, SumsInOneOrderOnEveryMachine) {
  std::mt19937 random(5);
  on_each_machine([&] {
    for (const auto& [shape, left, right, expected] : bf16_cases()) {
      SCOPED_TRACE(testing::Message() << shape.rows << " x " << shape.depth << " x " << shape.columns);
      const Kernel kernel = matmul(shape, Addend::none);
      EXPECT_TRUE(same_bits(run(kernel, {left, right}, std::ssize(expected)), expected));
      if (kernel.for_reuse) {
        EXPECT_TRUE(same_bits(run(*kernel.for_reuse, {left, right}, std::ssize(expected)), expected));
      }
      const Addend kind = random() % 2 == 0 ? Addend::row : Addend::matrix;
      const Floats addend = normal_values(kind == Addend::row ? shape.columns : std::ssize(expected), random);
      Floats added = expected;
      for (std::size_t at = 0; at < added.size(); ++at) added[at] += addend[at % addend.size()];
      EXPECT_TRUE(
          same_bits(run(matmul(shape, kind), {left, right, addend}, std::ssize(added), kind == Addend::matrix), added));
    }
  });
}

TEST(Bf16, ImitationsOfBothInstructionSetsGiveTheSameBits) {
  for (const Bf16Instructions& instructions : {amx::instructions<ImitatedTiles>, avx512::instructions<ImitatedDot<>>}) {
    EXPECT_TRUE(passes_probe(instructions)) << instructions.name;
    for (const Bf16Case& test : bf16_cases()) {
      const MatmulShape& shape = test.shape;
      if (shape.batch > 1) continue;
      ScratchLayout layout;
      const Bf16Products products(shape.rows, shape.depth, shape.columns, layout, instructions);
      const auto multiply = [&](const Operands& operands) {
        products.multiply(
            {.rows = shape.rows,
             .depth = shape.depth,
             .columns = shape.columns,
             .left = {operands.input(0), shape.transpose_left ? shape.rows : shape.depth, shape.transpose_left},
             .right = {operands.input(1), shape.transpose_right ? shape.depth : shape.columns, shape.transpose_right},
             .result = operands.output(0),
             .result_stride = shape.columns},
            scratch_floats(operands));
      };
      EXPECT_TRUE(same_bits(
          run({multiply, float_bytes(layout.size)}, {test.left, test.right}, std::ssize(test.expected)), test.expected))
          << instructions.name << ", " << shape.rows << " x " << shape.depth << " x " << shape.columns;
    }
  }
}

TEST(Bf16, TheProbeRefusesAnotherOrder) { EXPECT_FALSE(passes_probe(avx512::instructions<ImitatedDot<false>>)); }

TEST(Bf16, RoundsToTheNearestAndThenToEven) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const Floats given{257,
                     259,
                     257.01F,
                     -257,
                     std::numeric_limits<float>::max(),
                     -infinity,
                     1e-39F,
                     std::bit_cast<float>(0x7f800001U),
                     std::bit_cast<float>(0xffffffffU)};
  const Floats rounded{256, 260, 258, -256, infinity, -infinity, 0, nan, nan};
  const auto count = std::ssize(given);
  on_each_machine([&] {
    constexpr MatmulPrecision bf16 = MatmulPrecision::bf16;
    EXPECT_TRUE(same_bits(run(matmul({.rows = count, .precision = bf16}, Addend::none), {given, {1}}, count), rounded));
    EXPECT_TRUE(
        same_bits(run(matmul({.columns = count, .precision = bf16}, Addend::none), {{1}, given}, count), rounded));
  });
}

}  // namespace
}  // namespace lockstep::detail::kernels
