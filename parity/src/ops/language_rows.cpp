#include "lockstep/detail/require.hpp"
#include "lockstep/losses.hpp"
#include "lockstep/ops.hpp"
#include "ops/op_table.hpp"

namespace lockstep::parity {

// clang-format off
#define OF_X(...) +[](const Tensors& x) -> Tensors { return {__VA_ARGS__}; }
std::vector<OpRow> language_rows() {
  const OpInput cube{{3, 5, 2}};
  const OpInput places{{3, 7, 2}, 0, 5, true};
  const OpInput values{{3, 7, 2}};
  const OpInput images{{2, 6, 5, 3}};
  return {
      {"cumsum", {cube}, OF_X(cumsum(x[0], 1), cumsum(x[0], -1))},
      {"cumsum/gradient", {cube}, gradient_of(OF_X(cumsum(x[0], 0)))},
      {"sort", {cube}, OF_X(sort(x[0], 1).values, sort(x[0], 0, SortOrder::descending).values, sort(x[0]).indices)},
      {"top_k", {cube}, OF_X(top_k(x[0], 2, 1).values)},
      {"take_along_axis", {cube, places}, OF_X(take_along_axis(x[0], x[1], 1))},
      {"take_along_axis/broadcast", {{{1, 5, 2}}, {{3, 4, 1}, 0, 5, true}}, OF_X(take_along_axis(x[0], x[1], 1))},
      {"scatter/equal indices", {cube, places, values}, OF_X(scatter(x[0], x[1], x[2], 1))},
      {"scatter_add", {cube, places, values}, OF_X(scatter_add(x[0], x[1], x[2], 1))},
      {"require_all", {cube}, OF_X(x[0] * detail::require_all(is_finite(x[0]), "is not finite"))},
      {"logsumexp", {cube}, OF_X(logsumexp(x[0], 1), logsumexp(x[0], {0, 2}, KeepAxes::yes))},
      {"gelu_tanh", {{{3, 7}, -4, 4}}, OF_X(gelu_tanh(x[0]))},
      {"rms_norm", {{{3, 7}}, {{7}}}, OF_X(rms_norm(x[0], x[1], 1e-3))},
      {"rotary_embedding", {{{2, 3, 6}}, {{3}, 0, 50, true}},
       OF_X(rotary_embedding(x[0], x[1]), rotary_embedding(x[0], x[1], {.base = 100, .interleaved = true}))},
      {"sparse_cross_entropy/ignored and smoothed", {{{6, 4}}, {{6}, 0, 4, true}},
       OF_X(sparse_cross_entropy(x[0], x[1], {.ignore_index = 2, .label_smoothing = 0.1}))},
      {"resize/bicubic", {images}, OF_X(resize(x[0], {9, 3}, {.interpolation = Interpolation::bicubic}))},
      {"pooling/ceil mode", {images},
       OF_X(max_pool(x[0], {.window = 3, .stride = 2, .ceil_mode = true}),
            average_pool(x[0], {.window = 3, .stride = 2, .padding = 1, .count_padding = true, .ceil_mode = true}))},
  };
}
#undef OF_X
// clang-format on

}  // namespace lockstep::parity
