#include "kernels/matmul/blocked.hpp"

#include <optional>
#include <vector>

#include "kernels/backend.hpp"
#include "kernels/bf16/products.hpp"
#include "kernels/matmul/tasks.hpp"

namespace lockstep::detail::kernels {
namespace {

/// The limit of one step through the depth.
constexpr std::int64_t most_depth = 384;

/// Many rows that lie whole pages apart compete for a few sets of the caches.
constexpr bool is_crowded(std::int64_t rows, std::int64_t stride) { return rows > 64 && stride % 1024 == 0; }

/// Where the panels of the right operand are read from.
enum class Panels { in_place, packed_ahead, packed_on_the_way };

Panels choose_panels(const MatmulShape& shape, std::int64_t lanes) {
  // Long strides crowd into a few sets of the cache, which matters once a panel is read several times.
  const bool short_use = shape.columns <= 128 || shape.rows <= 32 || shape.depth <= 32;
  return !shape.transpose_right && shape.columns % lanes == 0 && short_use ? Panels::in_place
                                                                           : Panels::packed_on_the_way;
}

/// Whether fetching the right operand is a good part of the work, so that a packed copy helps if it is used again.
bool gains_from_reuse(const MatmulShape& shape, Panels panels) {
  if (shape.batch > 1 || shape.transpose_left || shape.rows > MatmulTasks::most_rows) return false;
  if (shape.precision == MatmulPrecision::bf16) return true;
  return shape.depth * shape.columns <= 1 << 24 &&
         (panels == Panels::packed_on_the_way || (shape.columns > 128 && shape.depth > 32));
}

/// A task keeps a slab of the left operand in the second-level cache, and passes the panels of the right operand over
/// it.
class BlockedMatmul {
 public:
  BlockedMatmul(const MatmulShape& shape, Addend addend, FusedRelu relu, Panels panels, Threads threads)
      : shape_(shape),
        addend_(addend),
        relu_(relu),
        tasks_(shape, code_.lanes, code_.panel, threads),
        panels_(panels),
        depth_block_(even_block(shape.depth, most_depth)),
        packs_left_(shape.transpose_left ? shape.rows > 128 && shape.depth > 64 && shape.columns > code_.panel
                                         : is_crowded(shape.rows, shape.depth) && tasks_.column_block >= 256),
        sums_aside_((addend == Addend::matrix || is_crowded(shape.rows, shape.columns)) && depth_block_ < shape.depth) {
    const bool read_transposed = shape.transpose_left && !packs_left_;
    left_rows_ = multiples(read_transposed ? 1
                           : packs_left_   ? spread_stride(depth_block_)
                                           : shape.depth,
                           tasks_.row_block);
    left_columns_ = multiples(read_transposed ? shape.rows : 1, depth_block_);
    result_rows_ = multiples(sums_aside_ ? spread_stride(tasks_.column_block) : shape.columns, tasks_.row_block);
    panel_at_ = layout_.add(panels_ == Panels::packed_on_the_way ? depth_block_ * code_.panel : 0);
    left_at_ = layout_.add(packs_left_ ? tasks_.row_block * spread_stride(depth_block_) : 0);
    sums_at_ = layout_.add(sums_aside_ ? tasks_.row_block * spread_stride(tasks_.column_block) : 0);
  }

  std::size_t scratch_bytes() const { return float_bytes(tasks_.workers * layout_.size); }

  std::vector<Packing> packings() const {
    if (panels_ != Panels::packed_ahead) return {};
    const auto pack = [shape = shape_, &code = code_](const Operands& operands) {
      for (std::int64_t column = 0; column < shape.columns; column += code.panel) {
        const std::int64_t width = std::min(code.panel, shape.columns - column);
        code.pack(right_of(shape, operands.input(0)).from(0, column), shape.depth, width,
                  operands.output(0) + column * shape.depth, round_up(width, code.lanes));
      }
    };
    return {{.input = 1,
             .key = packing_key("panels", {shape_.depth, shape_.columns, shape_.transpose_right, code_.panel}),
             .bytes = float_bytes(shape_.depth * round_up(shape_.columns, code_.lanes)),
             .run = pack}};
  }

  void run(const Operands& operands) const {
    tasks_.run([&](std::int64_t item, Range rows, Range columns, int worker) {
      run_task(operands, item, rows, columns, scratch_floats(operands) + worker * layout_.size);
    });
  }

 private:
  Strided panel(const Operands& operands, std::int64_t item, Range depth, Range columns, float* scratch) const {
    const std::int64_t width = round_up(columns.count(), code_.lanes);
    if (panels_ == Panels::packed_ahead) {
      return {operands.input(1) + columns.first * shape_.depth + depth.first * width, width};
    }
    const Strided stored =
        right_of(shape_, operands.input(1) + item * shape_.depth * shape_.columns).from(depth.first, columns.first);
    if (panels_ == Panels::in_place) return stored;
    code_.pack(stored, depth.count(), columns.count(), scratch + panel_at_, width);
    return {scratch + panel_at_, width};
  }

  /// For the panel from `column` on, which was packed ahead. Large weights come from the last cache or from memory.
  Lookahead fetch_panel(const Operands& operands, Range depth, std::int64_t column, std::int64_t turns) const {
    const Strided next = panel(operands, 0, depth, {column, std::min(column + code_.panel, shape_.columns)}, nullptr);
    return lookahead(next.data, depth.count() * next.stride, turns);
  }

  /// Runs the block, whose first tiles each fetch a column of cache lines of the stored panel that is packed next. The
  /// hardware does not foresee short runs that lie pages apart.
  void multiply_and_fetch(MatmulBlock block, Strided next) const {
    // A tile has a turn for every second term, and so gets half way down a panel, or through several transposed ones.
    const std::int64_t rows = next.transposed ? tile_rows : 2 * tile_rows;
    for (std::int64_t at = 0; at < (next.transposed ? block.depth : code_.panel) && block.rows >= rows + tile_rows;
         at += line) {
      Lookahead ahead{reinterpret_cast<std::uintptr_t>(next.data) + float_bytes(at), next.stride * 4};
      MatmulBlock part = block;
      part.rows = rows;
      part.lookahead = &ahead;
      code_.multiply(part);
      block.rows -= rows;
      block.left.rows += rows;
      block.result_rows += rows;
    }
    code_.multiply(block);
  }

  /// The stored panel that follows the one at `column`, if it should be fetched now.
  std::optional<Strided> panel_to_fetch(const Operands& operands, std::int64_t item, Range depth, Range columns,
                                        std::int64_t column) const {
    if (panels_ != Panels::packed_on_the_way || shape_.depth * shape_.columns < cached_floats) return std::nullopt;
    const std::int64_t fetched_together =
        shape_.transpose_right ? std::max<std::int64_t>(depth.count() / 2 / code_.panel, 1) : 1;
    if (column / code_.panel % fetched_together != 0) return std::nullopt;
    const Strided right = right_of(shape_, operands.input(1) + item * shape_.depth * shape_.columns);
    if (column + code_.panel < columns.count()) return right.from(depth.first, columns.first + column + code_.panel);
    return depth.end < shape_.depth ? std::optional(right.from(depth.end, columns.first)) : std::nullopt;
  }

  Scattered slab(const Operands& operands, std::int64_t item, Range rows, Range depth, float* scratch) const {
    const Strided whole = left_of(shape_, operands.input(0) + item * shape_.rows * shape_.depth);
    const float* data = whole.from(rows.first, depth.first).data;
    if (packs_left_) {
      code_.pack(whole.from(rows.first, depth.first), rows.count(), depth.count(), scratch + left_at_,
                 spread_stride(depth_block_));
    }
    return {packs_left_ ? scratch + left_at_ : data, left_rows_.data(), left_columns_.data()};
  }

  void run_task(const Operands& operands, std::int64_t item, Range rows, Range columns, float* scratch) const {
    const std::int64_t corner = (item * shape_.rows + rows.first) * shape_.columns + columns.first;
    float* const result = operands.output(0) + corner;
    float* const sums = sums_aside_ ? scratch + sums_at_ : result;
    const float* const matrix = addend_ == Addend::matrix ? operands.input(2) + corner : nullptr;
    const Finish finish{addend_ == Addend::row ? operands.input(2) + columns.first : nullptr, relu_};
    for (std::int64_t step = 0; step * depth_block_ < shape_.depth; ++step) {
      const Range depth = block_of(shape_.depth, depth_block_, step);
      const Scattered left = slab(operands, item, rows, depth, scratch);
      const float* const carried = step > 0 ? sums : sums_aside_ ? nullptr : matrix;
      const std::int64_t turns = code_.turns(rows.count(), depth.count(), code_.panel);
      for (std::int64_t column = 0; column < columns.count(); column += code_.panel) {
        const std::int64_t width = std::min(code_.panel, columns.count() - column);
        const Strided right =
            panel(operands, item, depth, {columns.first + column, columns.first + column + width}, scratch);
        const bool fetches = panels_ == Panels::packed_ahead && column + width < columns.count();
        Lookahead next;
        if (fetches) next = fetch_panel(operands, depth, columns.first + column + width, turns);
        const MatmulBlock block{
            .rows = rows.count(),
            .depth = depth.count(),
            .columns = width,
            .left = left,
            .right = right.data,
            .right_stride = right.stride,
            .result = sums + column,
            .result_rows = result_rows_.data(),
            .carried = carried == nullptr ? nullptr : carried + column,
            .finish = depth.end == shape_.depth && !sums_aside_ ? finish.from_column(column) : Finish{},
            .lookahead = fetches ? &next : nullptr,
            .fetches_result = shape_.rows * shape_.columns >= cached_floats};
        if (const std::optional<Strided> stored = panel_to_fetch(operands, item, depth, columns, column)) {
          multiply_and_fetch(block, *stored);
        } else {
          code_.multiply(block);
        }
      }
    }
    for (std::int64_t row = 0; sums_aside_ && row < rows.count(); ++row) {
      code_.finish_row(sums + result_rows_[row], matrix == nullptr ? nullptr : matrix + row * shape_.columns, finish,
                       columns.count(), result + row * shape_.columns);
    }
  }

  const Microkernels& code_ = microkernels();
  MatmulShape shape_;
  Addend addend_;
  FusedRelu relu_;
  MatmulTasks tasks_;
  Panels panels_;
  std::int64_t depth_block_;
  /// Of a transposed operand a tile uses little of each line, so there any long stride crowds.
  bool packs_left_;
  /// A matrix addend may lie in the result, where unfinished sums would destroy it.
  bool sums_aside_;
  std::vector<std::int64_t> left_rows_, left_columns_, result_rows_;
  ScratchLayout layout_;
  std::int64_t panel_at_, left_at_, sums_at_;
};

Kernel kernel_with(Panels panels, const MatmulShape& shape, Addend addend, FusedRelu relu,
                   Threads threads = Threads::all) {
  if (shape.precision == MatmulPrecision::bf16)
    return bf16_matmul(shape, addend, relu, panels == Panels::packed_ahead, threads);
  return matmul_kernel(std::make_shared<BlockedMatmul>(shape, addend, relu, panels, threads), "matmul", shape, addend);
}

}  // namespace

Kernel blocked_matmul(const MatmulShape& shape, Addend addend, FusedRelu relu) {
  return kernel_with(choose_panels(shape, microkernels().lanes), shape, addend, relu);
}

Kernel repeated_matmul(const MatmulShape& shape, Threads threads) {
  if (std::optional<Kernel> other = other_matmul(shape, Addend::none)) return std::move(*other);
  return kernel_with(Panels::packed_ahead, shape, Addend::none, {}, threads);
}

Kernel matmul(const MatmulShape& shape, Addend addend) {
  if (std::optional<Kernel> other = other_matmul(shape, addend)) return std::move(*other);
  Kernel kernel = blocked_matmul(shape, addend, {});
  if (gains_from_reuse(shape, choose_panels(shape, microkernels().lanes))) {
    kernel.for_reuse = std::make_shared<Kernel>(kernel_with(Panels::packed_ahead, shape, addend, {}));
  }
  return kernel;
}

}  // namespace lockstep::detail::kernels
