#include "kernels/attention.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/parallel.hpp"
#include "reference/matmul.hpp"

namespace lockstep::detail::reference {
namespace {

constexpr std::int64_t most_block_queries = 32;

/// Some queries of one head, with whole rows of scores.
class AttentionRows {
 public:
  AttentionRows(const AttentionShape& shape, const Operands& operands, std::int64_t item, std::int64_t head,
                std::int64_t first, double* scratch)
      : shape_(shape),
        operands_(operands),
        item_(item),
        head_(head),
        first_(first),
        count_(std::min(most_block_queries, shape.queries - first)),
        weights_(scratch),
        kept_(weights_ + count_ * shape.keys),
        spare_(kept_ + count_ * shape.keys) {}

  void attend() const {
    double* statistics = operands_.output<double>(1) + shape_.statistics_of(item_, head_) + first_;
    make_weights([&](std::int64_t row, double shift, double factor) {
      statistics[row] = shift;
      statistics[shape_.queries + row] = factor;
    });
    add_to_queries(kept_, 2, shape_.value_size, operands_.output<double>(0));
  }

  void differentiate() const {
    make_weights([](std::int64_t, double, double) {});
    const auto* given = operands_.input<double>(shape_.input_count());
    add_to_keys(kept_, given, shape_.value_size, operands_.output<double>(2));
    project(given, 2, shape_.value_size, spare_);
    for (std::int64_t at = 0; at < count_ * shape_.keys; at += shape_.keys) {
      const double projection = std::inner_product(kept_ + at, kept_ + at + shape_.keys, spare_ + at, 0.0);
      for (std::int64_t index = at; index < at + shape_.keys; ++index) {
        spare_[index] = shape_.scale * (kept_[index] * spare_[index] - weights_[index] * projection);
      }
    }
    add_to_queries(spare_, 1, shape_.key_size, operands_.output<double>(0));
    add_to_keys(spare_, operands_.input<double>(0), shape_.key_size, operands_.output<double>(1));
  }

 private:
  std::int64_t query_row() const { return shape_.query_row(item_, first_, head_); }
  std::int64_t key_row() const { return shape_.key_row(item_, 0, head_ / shape_.heads_per_key()); }
  Factor of_keys(std::size_t input, std::int64_t size, bool transposed) const {
    return {operands_.input<double>(input) + key_row() * size, shape_.key_heads * size, transposed};
  }

  void project(const double* per_query, std::size_t input, std::int64_t size, double* rows) const {
    std::fill_n(rows, count_ * shape_.keys, 0.0);
    add_matmul({per_query + query_row() * size, shape_.heads * size}, of_keys(input, size, true), count_, size,
               shape_.keys, rows, shape_.keys);
  }

  void add_to_queries(const double* rows, std::size_t input, std::int64_t size, double* per_query) const {
    add_matmul({rows, shape_.keys}, of_keys(input, size, false), count_, shape_.keys, size,
               per_query + query_row() * size, shape_.heads * size);
  }

  void add_to_keys(const double* rows, const double* per_query, std::int64_t size, double* per_key) const {
    add_matmul({rows, shape_.keys, true}, {per_query + query_row() * size, shape_.heads * size}, shape_.keys, count_,
               size, per_key + key_row() * size, shape_.key_heads * size);
  }

  bool hides(std::int64_t query, std::int64_t key) const {
    if (shape_.causal && key > query) return true;
    return shape_.mask_strides && shape_.mask_row(operands_, item_, head_, query)[key * (*shape_.mask_strides)[3]] == 0;
  }

  template <class Note>
  void make_weights(const Note& note_statistics) const {
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    project(operands_.input<double>(0), 1, shape_.key_size, weights_);
    for (std::int64_t row = 0; row < count_; ++row) {
      double* const weights = weights_ + row * shape_.keys;
      for (std::int64_t key = 0; key < shape_.keys; ++key) {
        weights[key] = hides(first_ + row, key) ? hidden : weights[key] * shape_.scale;
      }
      const double largest = *std::max_element(weights, weights + shape_.keys);
      const double shift = largest == hidden ? 0 : largest;
      double sum = 0;
      for (std::int64_t key = 0; key < shape_.keys; ++key) sum += weights[key] = std::exp(weights[key] - shift);
      const double factor = sum == 0 ? 1 : 1 / sum;
      for (std::int64_t key = 0; key < shape_.keys; ++key) weights[key] *= factor;
      note_statistics(row, shift, factor);
      drop(first_ + row, weights, kept_ + row * shape_.keys);
    }
  }

  void drop(std::int64_t query, const double* weights, double* kept) const {
    std::copy_n(weights, shape_.keys, kept);
    std::array<float, 256> draws{};
    for (std::int64_t first = 0; shape_.dropout > 0 && first < shape_.keys; first += draws.size()) {
      const std::int64_t count = std::min(std::ssize(draws), shape_.keys - first);
      shape_.draw_row(operands_, item_, head_, query, first, count, draws.data());
      for (std::int64_t key = 0; key < count; ++key) {
        kept[first + key] *= draws[key] >= static_cast<float>(shape_.dropout) ? 1 / (1 - shape_.dropout) : 0;
      }
    }
  }

  const AttentionShape& shape_;
  const Operands& operands_;
  std::int64_t item_, head_, first_, count_;
  /// The softmax, what dropout leaves of it, and room for a third set of rows.
  double *weights_, *kept_, *spare_;
};

/// Zeroes the first outputs, which have `counts` elements, and runs `pass` on all rows. A key head is one task.
Kernel over_attention_rows(const AttentionShape& shape, const std::vector<std::int64_t>& counts,
                           void (AttentionRows::*pass)() const) {
  const int workers = workers_for(static_cast<std::int64_t>(shape.flops()), 1 << 18);
  const std::int64_t scratch_size = 3 * most_block_queries * shape.keys;
  const auto run = [=](const Operands& operands) {
    for (std::size_t index = 0; index < counts.size(); ++index)
      std::fill_n(operands.output<double>(index), counts[index], 0.0);
    run_tasks(workers, shape.batch * shape.key_heads, [&](std::int64_t pair, std::int64_t, int worker) {
      double* const scratch = reinterpret_cast<double*>(operands.scratch) + worker * scratch_size;
      for (std::int64_t shared = 0; shared < shape.heads_per_key(); ++shared) {
        const std::int64_t head = pair % shape.key_heads * shape.heads_per_key() + shared;
        for (std::int64_t first = 0; first < shape.queries; first += most_block_queries) {
          (AttentionRows(shape, operands, pair / shape.key_heads, head, first, scratch).*pass)();
        }
      }
    });
  };
  return {.run = run, .scratch_bytes = workers * scratch_size * sizeof(double), .algorithm = "reference"};
}

}  // namespace

Kernel attention(const AttentionShape& shape) {
  return over_attention_rows(shape, {shape.query_row(shape.batch, 0, 0) * shape.value_size}, &AttentionRows::attend);
}

Kernel attention_gradient(const AttentionShape& shape) {
  const std::int64_t key_rows = shape.key_row(shape.batch, 0, 0);
  return over_attention_rows(
      shape,
      {shape.query_row(shape.batch, 0, 0) * shape.key_size, key_rows * shape.key_size, key_rows * shape.value_size},
      &AttentionRows::differentiate);
}

}  // namespace lockstep::detail::reference
