#include "kernels/bf16/products.hpp"

#include <array>

#include "kernels/matmul/tasks.hpp"

namespace lockstep::detail::kernels {
namespace {

/// One pass goes this deep, which changes no bit. A tile of the right operand should then stay in the first-level
/// cache.
constexpr std::int64_t most_pass_depth = 384;
/// Few rows use a tile only once, and long runs come faster from memory.
constexpr std::int64_t most_pass_depth_of_few_rows = 4096;

const float* packed_panel(const Bf16Product& product, Range depth, Range columns) {
  return product.packed_right + Bf16Products::right_size(product.depth, columns.first) +
         Bf16Products::right_size(depth.first, pair_columns);
}

class Bf16Matmul {
 public:
  Bf16Matmul(const MatmulShape& shape, Addend addend, FusedRelu relu, bool packed_ahead, Threads threads)
      : shape_(shape),
        addend_(addend),
        relu_(relu),
        packed_ahead_(packed_ahead),
        tasks_(shape, pair_columns, pair_columns, threads),
        products_(tasks_.row_block, shape.depth, tasks_.column_block, layout_) {}

  std::size_t scratch_bytes() const { return float_bytes(tasks_.workers * layout_.size); }

  std::vector<Packing> packings() const {
    if (!packed_ahead_) return {};
    const auto pack = [shape = shape_, products = products_](const Operands& operands) {
      const std::int64_t panels = divide_up(shape.columns, panel_columns);
      run_tasks(workers_for(shape.depth * shape.columns, 1 << 16), panels, [&](std::int64_t panel, std::int64_t, int) {
        const Range columns = block_of(shape.columns, panel_columns, panel);
        products.pack_right(right_of(shape, operands.input(0)).from(0, columns.first), shape.depth, columns.count(),
                            operands.output(0) + Bf16Products::right_size(shape.depth, columns.first));
      });
    };
    return {{.input = 1,
             .key = packing_key("pairs", {shape_.depth, shape_.columns, shape_.transpose_right,
                                          static_cast<std::int64_t>(products_.pairing())}),
             .bytes = float_bytes(Bf16Products::right_size(shape_.depth, shape_.columns)),
             .run = pack}};
  }

  void run(const Operands& operands) const {
    tasks_.run([&](std::int64_t item, Range rows, Range columns, int worker) {
      const std::int64_t corner = (item * shape_.rows + rows.first) * shape_.columns + columns.first;
      Bf16Product product{
          .rows = rows.count(),
          .depth = shape_.depth,
          .columns = columns.count(),
          .left = left_of(shape_, operands.input(0) + item * shape_.rows * shape_.depth).from(rows.first, 0),
          .result = operands.output(0) + corner,
          .result_stride = shape_.columns,
          .carried = addend_ == Addend::matrix ? operands.input(2) + corner : nullptr,
          .finish = {addend_ == Addend::row ? operands.input(2) + columns.first : nullptr, relu_},
          .fetches_result = shape_.rows * shape_.columns >= cached_floats,
          .fetches_right = shape_.depth * shape_.columns >= cached_floats};
      if (packed_ahead_) {
        product.packed_right = operands.input(1) + Bf16Products::right_size(shape_.depth, columns.first);
      } else {
        product.right =
            right_of(shape_, operands.input(1) + item * shape_.depth * shape_.columns).from(0, columns.first);
      }
      products_.multiply(product, scratch_floats(operands) + worker * layout_.size);
    });
  }

 private:
  MatmulShape shape_;
  Addend addend_;
  FusedRelu relu_;
  bool packed_ahead_;
  MatmulTasks tasks_;
  ScratchLayout layout_;
  Bf16Products products_;
};

}  // namespace

Bf16Products::Bf16Products(std::int64_t rows, std::int64_t depth, std::int64_t columns, ScratchLayout& layout,
                           const Bf16Instructions& instructions)
    : instructions_(instructions),
      depth_block_(even_block(depth, rows <= tile_rows ? most_pass_depth_of_few_rows : most_pass_depth, chunk_terms)),
      left_stride_(spread_stride(instructions.left == Pairing::none ? depth_block_ : depth_block_ / 2)),
      sums_stride_(depth_block_ < depth ? round_up(rows, row_unit) * panel_columns : 0),
      left_at_(layout.add(round_up(rows, row_unit) * spread_stride(depth_block_))),
      panel_at_(layout.add(right_size(depth_block_, panel_columns))),
      sums_at_(layout.add((divide_up(columns, panel_columns) - 1) * sums_stride_ +
                          round_up(rows, row_unit) * panel_columns)) {}

void Bf16Products::pack_left(Strided left, std::int64_t rows, std::int64_t depth, float* to, float* scratch) const {
  for (std::int64_t term = 0; term < depth; term += depth_block_, to += left_size(rows, 1)) {
    const std::int64_t terms = std::min(depth_block_, depth - term);
    Strided slab = left.from(0, term);
    if (slab.transposed) {
      code_.transpose(slab.data, slab.stride, rows, terms, scratch + left_at_, spread_stride(depth_block_));
      slab = {scratch + left_at_, spread_stride(depth_block_)};
    }
    vectors_.round_rows(instructions_.left, slab.data, slab.stride, rows, terms, to, left_stride_);
  }
}

void Bf16Products::pack_right(Strided right, std::int64_t depth, std::int64_t columns, float* to) const {
  const std::int64_t tile_stride = right_size(depth, pair_columns);
  if (!right.transposed) {
    for (std::int64_t column = 0; column < columns; column += panel_columns) {
      vectors_.round_tiles(pairing(), right.data + column, right.stride, depth,
                           std::min(panel_columns, columns - column), to + right_size(depth, column), tile_stride);
    }
    return;
  }
  constexpr std::int64_t stride = spread_stride(most_pass_depth / 2);
  alignas(buffer_alignment) std::array<float, pair_columns * stride> by_column;
  for (std::int64_t column = 0; column < columns; column += pair_columns, to += tile_stride) {
    const std::int64_t width = std::min(pair_columns, columns - column);
    std::fill(by_column.begin() + width * stride, by_column.end(), 0.0F);
    for (std::int64_t term = 0; term < depth; term += most_pass_depth) {
      const std::int64_t terms = std::min(most_pass_depth, depth - term);
      vectors_.round_rows(pairing(), right.from(term, column).data, right.stride, width, terms, by_column.data(),
                          stride);
      code_.transpose(by_column.data(), stride, round_up(terms, chunk_terms) / 2, pair_columns,
                      to + term / 2 * pair_columns, pair_columns);
    }
  }
}

/// For the panel that is used after that one.
Fetcher Bf16Products::right_fetcher(const Bf16Product& product, std::int64_t pass, std::int64_t number) const {
  const bool ends_pass = (number + 1) * panel_columns >= product.columns;
  const Range depth = block_of(product.depth, depth_block_, ends_pass ? pass + 1 : pass);
  const Range columns = block_of(product.columns, panel_columns, ends_pass ? 0 : number + 1);
  if (!product.fetches_right || depth.count() <= 0) return {};
  if (product.packed_right != nullptr) {
    // One row takes its tiles as fast as memory gives them.
    if (product.rows == 1) return {};
    return {packed_panel(product, depth, columns), right_size(product.depth, pair_columns),
            divide_up(columns.count(), pair_columns), right_size(depth.count(), pair_columns)};
  }
  const Strided stored = product.right.from(depth.first, columns.first);
  return stored.transposed ? Fetcher(stored.data, stored.stride, columns.count(), depth.count())
                           : Fetcher(stored.data, stored.stride, depth.count(), columns.count());
}

void Bf16Products::multiply(const Bf16Product& product, float* scratch) const {
  for (std::int64_t pass = 0; pass * depth_block_ < product.depth; ++pass) {
    const Range depth = block_of(product.depth, depth_block_, pass);
    const bool finishes = depth.end == product.depth;
    const float* left = scratch + left_at_;
    if (product.packed_left != nullptr) {
      left = product.packed_left + left_size(product.rows, depth.first);
    } else {
      pack_left(product.left.from(0, depth.first), product.rows, depth.count(), scratch + left_at_, scratch);
    }
    for (std::int64_t number = 0; number * panel_columns < product.columns; ++number) {
      const Range columns = block_of(product.columns, panel_columns, number);
      Bf16Panel panel{.rows = product.rows,
                      .depth = depth.count(),
                      .tiles = divide_up(columns.count(), pair_columns),
                      .left = left,
                      .left_stride = left_stride_,
                      .right = scratch + panel_at_,
                      .tile_stride = right_size(depth.count(), pair_columns),
                      .sums = scratch + sums_at_ + number * sums_stride_,
                      .carries = pass > 0};
      if (product.packed_right != nullptr) {
        panel.right = packed_panel(product, depth, columns);
        panel.tile_stride = right_size(product.depth, pair_columns);
      } else {
        pack_right(product.right.from(depth.first, columns.first), depth.count(), columns.count(), scratch + panel_at_);
      }
      Upcoming upcoming{.right = right_fetcher(product, pass, number)};
      if (finishes && product.fetches_result) {
        upcoming.result = {(product.carried != nullptr ? product.carried : product.result) + columns.first,
                           product.result_stride, product.rows, columns.count()};
      }
      instructions_.multiply(panel, upcoming);
      if (!finishes) continue;
      vectors_.finish(panel.sums, product.rows, columns.count(),
                      product.carried == nullptr ? nullptr : product.carried + columns.first,
                      product.finish.from_column(columns.first), product.result + columns.first, product.result_stride);
    }
  }
}

Kernel bf16_matmul(const MatmulShape& shape, Addend addend, FusedRelu relu, bool packed_ahead, Threads threads) {
  return matmul_kernel(std::make_shared<Bf16Matmul>(shape, addend, relu, packed_ahead, threads), "bf16", shape, addend);
}

}  // namespace lockstep::detail::kernels
