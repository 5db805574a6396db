#pragma once

#include <cstdint>

namespace lockstep::detail::kernels {

/// The queries, and the keys, of one tile of scores.
inline constexpr std::int64_t attention_tile = 64;

/// Scores as [key][query], with rows `attention_tile` apart. A vector holds neighbouring queries, so the softmax never
/// sums across lanes. All else here has one value per query.
struct ScoreTile {
  float* scores;
  std::int64_t keys;
  /// Whole cache lines.
  std::int64_t queries;
  /// Laid out as the scores, or null without dropout.
  const float* draws;
  float dropout;
  float kept_factor;
};

/// The softmax over the keys so far.
struct RunningSoftmax {
  float* largest;
  float* sum;
  /// What the last tile left for earlier results to be multiplied by.
  float* correction;
};

/// The vector code of one instruction set.
struct WeightRoutines {
  /// Turns the scores into weights that lack their last factor.
  void (*advance)(const ScoreTile& tile, const RunningSoftmax& softmax);
  /// After the last tile, turns `largest` and `sum` into the statistics.
  void (*finish)(const RunningSoftmax& softmax, std::int64_t queries);
  /// Turns the scores into weights, and `gradients` of the weights into those of the scores. `projections` are the
  /// products of each result with its gradient.
  void (*differentiate)(const ScoreTile& tile, const float* shifts, const float* factors, const float* projections,
                        float* gradients);
  /// Multiplies each column of [rows][attention_tile] by its factor.
  void (*scale)(float* values, std::int64_t rows, std::int64_t queries, const float* factors);
  float (*dot)(const float* left, const float* right, std::int64_t count);
};

const WeightRoutines& weight_routines();

}  // namespace lockstep::detail::kernels
