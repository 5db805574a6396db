#include "kernels/attention/weights.hpp"

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/weights.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"
#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

constexpr Whole whole;

/// A query that has seen only hidden keys subtracts nothing.
HWY_INLINE Floats shift_for(Floats largest) { return hn::IfThenZeroElse(largest == splat(-math::infinity), largest); }

HWY_INLINE Floats dropped(const ScoreTile& tile, std::int64_t index, Floats value) {
  if (tile.draws == nullptr) return value;
  return hn::IfThenElseZero(whole.load(tile.draws + index) >= splat(tile.dropout), value * splat(tile.kept_factor));
}

void advance(const ScoreTile& shared, const RunningSoftmax& softmax) {
  const ScoreTile tile = shared;
  for (std::int64_t query = 0; query < tile.queries; query += lanes) {
    const std::int64_t end = tile.keys * attention_tile;
    const Floats before = whole.load(softmax.largest + query);
    Floats largest = before;
    for (std::int64_t index = query; index < end; index += attention_tile) {
      const Floats score = whole.load(tile.scores + index);
      largest = hn::IfThenElse(score > largest, score, largest);
    }
    const Floats shift = shift_for(largest);
    Floats sum = splat(0);
    for (std::int64_t index = query; index < end; index += attention_tile) {
      const Floats weight = math::decay(whole.load(tile.scores + index) - shift);
      sum = sum + weight;
      whole.store(dropped(tile, index, weight), tile.scores + index);
    }
    const Floats correction = math::decay(before - shift);
    whole.store(largest, softmax.largest + query);
    whole.store(mul_add(whole.load(softmax.sum + query), correction, sum), softmax.sum + query);
    whole.store(correction, softmax.correction + query);
  }
}

void finish(const RunningSoftmax& softmax, std::int64_t queries) {
  for (std::int64_t query = 0; query < queries; query += lanes) {
    const Floats sum = whole.load(softmax.sum + query);
    whole.store(shift_for(whole.load(softmax.largest + query)), softmax.largest + query);
    whole.store(canonical(splat(1) / hn::IfThenElse(sum == splat(0), splat(1), sum)), softmax.sum + query);
  }
}

void differentiate(const ScoreTile& shared, const float* shifts, const float* factors, const float* projections,
                   float* gradients) {
  const ScoreTile tile = shared;
  for (std::int64_t query = 0; query < tile.queries; query += lanes) {
    const Floats shift = whole.load(shifts + query);
    const Floats factor = whole.load(factors + query);
    const Floats projection = whole.load(projections + query);
    for (std::int64_t index = query; index < tile.keys * attention_tile; index += attention_tile) {
      const Floats weight = math::decay(whole.load(tile.scores + index) - shift) * factor;
      whole.store(weight * (dropped(tile, index, whole.load(gradients + index)) - projection), gradients + index);
      whole.store(dropped(tile, index, weight), tile.scores + index);
    }
  }
}

void scale(float* values, std::int64_t rows, std::int64_t queries, const float* factors) {
  for (std::int64_t query = 0; query < queries; query += lanes) {
    const Floats factor = whole.load(factors + query);
    for (std::int64_t index = query; index < rows * attention_tile; index += attention_tile) {
      whole.store(canonical(whole.load(values + index) * factor), values + index);
    }
  }
}

float dot(const float* left, const float* right, std::int64_t count) {
  return sum_over_vectors(count, [=](std::int64_t index, auto access) LOCKSTEP_LAMBDA {
    return access.load(left + index) * access.load(right + index);
  });
}

const WeightRoutines* target_weight_routines() {
  static constexpr WeightRoutines table{advance, finish, differentiate, scale, dot};
  return &table;
}

}  // namespace
}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(target_weight_routines);

const WeightRoutines& weight_routines() { return *LOCKSTEP_BEST(target_weight_routines)(); }

}  // namespace lockstep::detail::kernels
#endif
