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
        products.pack(right_of(shape, operands.input(0)).from(0, columns.first), shape.depth, columns.count(),
                      operands.output(0) + Bf16Products::packed_size(shape.depth, columns.first));
      });
    };
    return {{.input = 1,
             .key = packing_key("pairs", {shape_.depth, shape_.columns, shape_.transpose_right,
                                          static_cast<std::int64_t>(products_.pairing())}),
             .bytes = float_bytes(Bf16Products::packed_size(shape_.depth, shape_.columns)),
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
          .finish = {addend_ == Addend::row ? operands.input(2) + columns.first : nullptr, relu_}};
      if (packed_ahead_) {
        product.packed = operands.input(1) + Bf16Products::packed_size(shape_.depth, columns.first);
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
      left_stride_(spread_stride(depth_block_)),
      sums_stride_(depth_block_ < depth ? round_up(rows, row_unit) * panel_columns : 0),
      left_at_(layout.add(round_up(rows, row_unit) * left_stride_)),
      panel_at_(layout.add(packed_size(depth_block_, panel_columns))),
      sums_at_(layout.add((divide_up(columns, panel_columns) - 1) * sums_stride_ +
                          round_up(rows, row_unit) * panel_columns)) {}

void Bf16Products::pack(Strided right, std::int64_t depth, std::int64_t columns, float* to) const {
  const std::int64_t tile_stride = packed_size(depth, pair_columns);
  if (!right.transposed)
    return vectors_.round_tiles(pairing(), right.data, right.stride, depth, columns, to, tile_stride);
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

void Bf16Products::multiply(const Bf16Product& product, float* scratch) const {
  float* const left = scratch + left_at_;
  for (std::int64_t pass = 0; pass * depth_block_ < product.depth; ++pass) {
    const Range depth = block_of(product.depth, depth_block_, pass);
    Strided slab = product.left.from(0, depth.first);
    if (slab.transposed) {
      code_.transpose(slab.data, slab.stride, product.rows, depth.count(), left, left_stride_);
      slab = {left, left_stride_};
    }
    vectors_.round_rows(instructions_.left, slab.data, slab.stride, product.rows, depth.count(), left, left_stride_);

    for (std::int64_t number = 0; number * panel_columns < product.columns; ++number) {
      const Range columns = block_of(product.columns, panel_columns, number);
      Bf16Panel panel{.rows = product.rows,
                      .depth = depth.count(),
                      .tiles = divide_up(columns.count(), pair_columns),
                      .left = left,
                      .left_stride = left_stride_,
                      .right = scratch + panel_at_,
                      .tile_stride = packed_size(depth.count(), pair_columns),
                      .sums = scratch + sums_at_ + number * sums_stride_,
                      .carries = pass > 0};
      if (product.packed != nullptr) {
        panel.right = product.packed + packed_size(product.depth, columns.first) + depth.first / 2 * pair_columns;
        panel.tile_stride = packed_size(product.depth, pair_columns);
      } else {
        pack(product.right.from(depth.first, columns.first), depth.count(), columns.count(), scratch + panel_at_);
      }
      instructions_.multiply(panel);
      if (depth.end < product.depth) continue;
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
