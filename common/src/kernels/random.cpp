#include "kernels/random.hpp"

#include <algorithm>
#include <array>

#include "core/parallel.hpp"
#include "kernels/blocking.hpp"
#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

using math::word;
using math::word_tag;
using math::Words;

/// Each lane works on one Philox block, which gives four values.
constexpr std::int64_t group_values = 4 * lanes;

struct Product {
  Words high;
  Words low;
};

HWY_INLINE Product multiply(Words a, std::uint32_t factor) {
#if HWY_TARGET == HWY_SCALAR
  const std::uint64_t product = std::uint64_t{hn::GetLane(a)} * factor;
  return {word(static_cast<std::uint32_t>(product >> 32)), word(static_cast<std::uint32_t>(product))};
#else
  const Words even = hn::BitCast(word_tag, hn::MulEven(a, word(factor)));
  const Words odd = hn::BitCast(word_tag, hn::MulEven(hn::Shuffle2301(a), word(factor)));
  return {hn::OddEven(odd, hn::Shuffle2301(even)), hn::OddEven(hn::Shuffle2301(odd), even)};
#endif
}

struct Block {
  Words first;
  Words second;
  Words third;
  Words fourth;
};

constexpr std::uint32_t low_half(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
constexpr std::uint32_t high_half(std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); }

/// The counter is (block, draw). `first_block` is a multiple of the lane count, so no lane carries.
HWY_INLINE Block philox(std::uint64_t key, std::uint64_t draw, std::uint64_t first_block) {
  Block block{hn::Iota(word_tag, 0) + word(low_half(first_block)), word(high_half(first_block)), word(low_half(draw)),
              word(high_half(draw))};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const Product left = multiply(block.first, 0xD2511F53);
    const Product right = multiply(block.third, 0xCD9E8D57);
    block = {hn::Xor3(right.high, block.second, word(low_half(key) + round * 0x9E3779B9)), right.low,
             hn::Xor3(left.high, block.fourth, word(high_half(key) + round * 0xBB67AE85)), left.low};
  }
  return block;
}

HWY_INLINE Floats unit_interval(Words bits) {
  return hn::ConvertTo(float_tag, hn::BitCast(math::integer_tag, hn::ShiftRight<8>(bits))) * splat(0x1p-24F);
}

struct Pair {
  Floats first;
  Floats second;
};

/// Box and Muller's transform. The high bits of `turn` give an angle
/// within a quarter circle, and its two lowest bits the quarter.
HWY_INLINE Pair normal_pair(Words distance, Words turn) {
  const Floats radius = hn::Sqrt(splat(-2) * math::log_of_normal(splat(1) - unit_interval(distance), splat(0)));
  const Floats angle = (unit_interval(turn) - splat(0.5F)) * splat(1.57079633F);
  const Floats square = angle * angle;
  const Floats sine =
      angle * math::unfused_polynomial(square, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const Floats cosine = math::unfused_polynomial(square, 1.0F, -1.0F / 2, 1.0F / 24, -1.0F / 720, 1.0F / 40320);
  const Floats signed_radius = hn::Xor(radius, math::from_bits(hn::ShiftLeft<31>(turn)));
  const auto swapped = hn::RebindMask(float_tag, hn::TestBit(turn, word(2)));
  return {signed_radius * hn::IfThenElse(swapped, sine, cosine), signed_radius * hn::IfThenElse(swapped, cosine, sine)};
}

void draw_group(Distribution distribution, std::uint64_t key, std::uint64_t draw, std::int64_t first, float* to) {
  const Block block = philox(key, draw, first / 4);
  const bool normal = distribution == Distribution::normal;
  const Pair front =
      normal ? normal_pair(block.first, block.second) : Pair{unit_interval(block.first), unit_interval(block.second)};
  const Pair back =
      normal ? normal_pair(block.third, block.fourth) : Pair{unit_interval(block.third), unit_interval(block.fourth)};
  hn::StoreInterleaved4(front.first, front.second, back.first, back.second, float_tag, to);
}

}  // namespace

/// `to` gets the values [first, end) of the draw.
void draw_range(Distribution distribution, std::uint64_t key, std::uint64_t draw, std::int64_t first, std::int64_t end,
                DType dtype, void* to) {
  for (std::int64_t done = 0; first + done < end;) {
    const std::int64_t within = (first + done) % group_values;
    const std::int64_t count = std::min(group_values - within, end - first - done);
    const bool direct = dtype == DType::f32 && count == group_values;
    std::array<float, group_values> staged;
    draw_group(distribution, key, draw, first + done - within, direct ? static_cast<float*>(to) + done : staged.data());
    if (dtype == DType::f64) {
      std::copy_n(staged.begin() + within, count, static_cast<double*>(to) + done);
    } else if (!direct) {
      std::copy_n(staged.begin() + within, count, static_cast<float*>(to) + done);
    }
    done += count;
  }
}

}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(draw_range);

std::int64_t values_before(const std::int64_t* shard, std::int64_t count) {
  return shard[0] * count / std::max<std::int64_t>(shard[1], 1);
}

void draw_uniform(std::uint64_t key, std::uint64_t draw, std::int64_t first, std::int64_t count, float* to) {
  LOCKSTEP_BEST(draw_range)(Distribution::uniform, key, draw, first, first + count, DType::f32, to);
}

Kernel random(Distribution distribution, std::uint64_t key, DType dtype, std::int64_t count, bool sharded) {
  const auto work = LOCKSTEP_BEST(draw_range);
  const auto run = [=, workers = workers_for(count, streaming_grain / 8)](const Operands& operands) {
    constexpr std::int64_t unit = 4 * line_floats;
    const std::int64_t skipped = sharded ? values_before(operands.input<std::int64_t>(1), count) : 0;
    parallel_ranges(workers, blocks_of(count, unit), [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
      work(distribution, key, *operands.input<std::uint64_t>(0), skipped + begin * unit,
           skipped + std::min(end * unit, count), dtype, operands.output<std::byte>(0) + begin * unit * size_of(dtype));
    });
  };
  return {.run = run, .algorithm = "philox"};
}

}  // namespace lockstep::detail::kernels
#endif
