#include "kernels/attention/tiles.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/random.hpp"

namespace lockstep::detail {

void AttentionShape::draw_row(const Operands& operands, std::int64_t item, std::int64_t head, std::int64_t query,
                              std::int64_t first, std::int64_t count, float* to) const {
  const std::int64_t skipped =
      sharded ? kernels::values_before(operands.input<std::int64_t>(draw_input() + 1), batch * heads * queries * keys)
              : 0;
  kernels::draw_uniform(random_key, *operands.input<std::uint64_t>(draw_input()),
                        skipped + ((item * heads + head) * queries + query) * keys + first, count, to);
}

namespace kernels {
namespace {

constexpr float hidden = -std::numeric_limits<float>::infinity();
constexpr std::int64_t tile_size = attention_tile * attention_tile;

std::optional<Bf16Products> products_for(const AttentionShape& shape, std::int64_t most, ScratchLayout& layout) {
  if (shape.precision != MatmulPrecision::bf16) return std::nullopt;
  return Bf16Products(most, most, most, layout);
}

}  // namespace

ScoreTiles::ScoreTiles(const AttentionShape& given, ScratchLayout& layout)
    : shape(given),
      neighbours(multiples(1, std::max({shape.key_size, shape.value_size, attention_tile}))),
      row_starts(multiples(attention_tile, std::ssize(neighbours))),
      bf16_(products_for(shape, std::ssize(neighbours), layout)),
      scales_(attention_tile, static_cast<float>(shape.scale)),
      queries_(add_operand(shape.key_size, attention_tile, layout)),
      scores_at_(layout.add(tile_size)),
      draws_at_(layout.add(shape.dropout > 0 ? 2 * tile_size : 0)) {}

HeadRows ScoreTiles::add_rows(std::size_t input, bool transposed, ScratchLayout& layout) const {
  const std::int64_t size = input == 1 ? shape.key_size : shape.value_size;
  const std::int64_t tile_stride = !bf16_       ? attention_tile * size
                                   : transposed ? bf16_->left_size(size, attention_tile)
                                                : bf16_->left_size(attention_tile, size);
  return {input,       size,
          transposed,  layout.add(divide_up(shape.keys, attention_tile) * tile_stride),
          tile_stride, multiples(size, attention_tile)};
}

HeadRows ScoreTiles::transposed(const HeadRows& rows, ScratchLayout& layout) const {
  return bf16_ ? add_rows(rows.input, true, layout) : rows;
}

BlockOperand ScoreTiles::add_operand(std::int64_t depth, std::int64_t columns, ScratchLayout& layout) const {
  const std::int64_t stride = round_up(columns, bf16_ ? chunk_terms : line);
  return {layout.add(depth * stride), stride, layout.add(bf16_ ? Bf16Products::right_size(depth, columns) : 0)};
}

QueryBlock ScoreTiles::block(std::int64_t pair, std::int64_t index) const {
  return {pair / shape.key_heads, pair % shape.key_heads * shape.heads_per_key() + index / query_blocks(),
          block_of(shape.queries, attention_tile, index % query_blocks())};
}

std::int64_t ScoreTiles::tile_count(const QueryBlock& block) const {
  return divide_up(shape.causal ? std::min(shape.keys, block.queries.end) : shape.keys, attention_tile);
}

void ScoreTiles::load_rows(const HeadRows& rows, const Operands& operands, std::int64_t pair, float* scratch) const {
  const auto row = [&](std::int64_t key) {
    return operands.input(rows.input) + shape.key_row(pair / shape.key_heads, key, pair % shape.key_heads) * rows.size;
  };
  if (!bf16_) {
    for (std::int64_t key = 0; key < shape.keys; ++key)
      std::copy_n(row(key), rows.size, scratch + rows.at + key * rows.size);
    return;
  }
  for (std::int64_t index = 0; index * attention_tile < shape.keys; ++index) {
    const Range keys = tile_keys(index);
    bf16_->pack_left({row(keys.first), shape.key_heads * rows.size, rows.transposed},
                     rows.transposed ? rows.size : keys.count(), rows.transposed ? keys.count() : rows.size,
                     scratch + rows.tile_at(keys), scratch);
  }
}

void ScoreTiles::pack(const BlockOperand& operand, std::int64_t depth, std::int64_t columns, float* scratch) const {
  if (bf16_) bf16_->pack_right({scratch + operand.at, operand.stride}, depth, columns, scratch + operand.packed_at);
}

void ScoreTiles::round(const BlockOperand& operand, std::int64_t depth, std::int64_t columns, float* scratch) const {
  if (bf16_) bf16_->round_in_place(scratch + operand.at, operand.stride, depth, columns);
}

void ScoreTiles::to_columns(const float* tensor, std::int64_t size, const QueryBlock& block, float* columns) const {
  if (block.queries.count() < block.padded()) std::fill_n(columns, size * attention_tile, 0.0F);
  code.transpose(tensor + shape.query_row(block.item, block.queries.first, block.head) * size, shape.heads * size, size,
                 block.queries.count(), columns, attention_tile);
}

void ScoreTiles::from_columns(const float* columns, std::int64_t size, const QueryBlock& block, float* tensor) const {
  code.transpose(columns, attention_tile, block.queries.count(), size,
                 tensor + shape.query_row(block.item, block.queries.first, block.head) * size, shape.heads * size);
}

void ScoreTiles::apply_scale(float* columns, const QueryBlock& block) const {
  weights.scale(columns, shape.key_size, block.padded(), scales_.data());
}

void ScoreTiles::load_queries(const Operands& operands, const QueryBlock& block, float* scratch) const {
  to_columns(operands.input(0), shape.key_size, block, scratch + queries_.at);
  apply_scale(scratch + queries_.at, block);
  pack(queries_, shape.key_size, block.padded(), scratch);
}

void ScoreTiles::multiply(const MatmulBlock& block, const float* packed_left, const float* packed_right,
                          float* scratch) const {
  if (!bf16_) return code.multiply(block);
  bf16_->multiply({.rows = block.rows,
                   .depth = block.depth,
                   .columns = block.columns,
                   .left = {block.left.data, block.left.rows[1]},
                   .right = {block.right, block.right_stride},
                   .packed_left = packed_left,
                   .packed_right = packed_right,
                   .result = block.result,
                   .result_stride = block.result_rows[1],
                   .carried = block.carried},
                  scratch);
}

void ScoreTiles::project(const HeadRows& rows, Range keys, const BlockOperand& columns, const QueryBlock& block,
                         float* scratch, float* tile) const {
  const float* const left = scratch + rows.tile_at(keys);
  multiply({.rows = keys.count(),
            .depth = rows.size,
            .columns = block.padded(),
            .left = {left, rows.starts.data(), neighbours.data()},
            .right = scratch + columns.at,
            .right_stride = columns.stride,
            .result = tile,
            .result_rows = row_starts.data(),
            .intermediate = true},
           left, scratch + columns.packed_at, scratch);
}

void ScoreTiles::accumulate(const HeadRows& rows, Range keys, const float* tile, const QueryBlock& block,
                            float* scratch, float* columns) const {
  const float* const left = scratch + rows.tile_at(keys);
  multiply({.rows = rows.size,
            .depth = keys.count(),
            .columns = block.padded(),
            .left = {left, neighbours.data(), rows.starts.data()},
            .right = tile,
            .right_stride = attention_tile,
            .result = columns,
            .result_rows = row_starts.data(),
            .carried = columns,
            .intermediate = true},
           left, nullptr, scratch);
}

ScoreTiles::Visible ScoreTiles::visible_in_mask(const Operands& operands, const QueryBlock& block, Range keys) const {
  if (!shape.mask_strides) return Visible::all;
  const auto& strides = *shape.mask_strides;
  const std::int64_t end = strides[2] == 0 ? block.queries.first + 1 : block.queries.end;
  const std::int64_t length = strides[3] == 0 ? 1 : keys.count();
  bool shown = false;
  bool masked = false;
  for (std::int64_t query = block.queries.first; query < end; ++query) {
    const std::uint8_t* row = shape.mask_row(operands, block.item, block.head, query) + keys.first * strides[3];
    shown = shown || std::memchr(row, 1, length) != nullptr;
    masked = masked || std::memchr(row, 0, length) != nullptr;
    if (shown && masked) return Visible::some;
  }
  return shown ? Visible::all : Visible::none;
}

void ScoreTiles::apply_mask(const Operands& operands, const QueryBlock& block, Range keys, float* scores) const {
  const std::int64_t stride = (*shape.mask_strides)[3];
  for (std::int64_t query = 0; query < block.queries.count(); ++query) {
    const std::uint8_t* row = shape.mask_row(operands, block.item, block.head, block.queries.first + query);
    for (std::int64_t key = 0; key < keys.count(); ++key) {
      if (row[(keys.first + key) * stride] == 0) scores[key * attention_tile + query] = hidden;
    }
  }
}

const float* ScoreTiles::draw(const Operands& operands, const QueryBlock& block, Range keys, float* scratch) const {
  if (shape.dropout == 0) return nullptr;
  float* const by_key = scratch + draws_at_;
  float* const by_query = by_key + tile_size;
  for (std::int64_t query = 0; query < block.queries.count(); ++query) {
    shape.draw_row(operands, block.item, block.head, block.queries.first + query, keys.first, keys.count(),
                   by_query + query * attention_tile);
  }
  std::fill(by_query + block.queries.count() * attention_tile, by_query + block.padded() * attention_tile, 0.0F);
  code.transpose(by_query, attention_tile, keys.count(), block.padded(), by_key, attention_tile);
  return by_key;
}

std::optional<ScoreTile> ScoreTiles::scores(const Operands& operands, const HeadRows& rows, const QueryBlock& block,
                                            Range keys, float* scratch) const {
  const Visible visible = visible_in_mask(operands, block, keys);
  if (visible == Visible::none) return std::nullopt;
  float* const tile = scratch + scores_at_;
  project(rows, keys, queries_, block, scratch, tile);
  if (visible == Visible::some) apply_mask(operands, block, keys, tile);
  if (shape.causal && keys.first == block.queries.first) {
    for (std::int64_t key = 1; key < keys.count(); ++key) std::fill_n(tile + key * attention_tile, key, hidden);
  }
  return ScoreTile{tile,
                   keys.count(),
                   block.padded(),
                   draw(operands, block, keys, scratch),
                   static_cast<float>(shape.dropout),
                   static_cast<float>(1 / (1 - shape.dropout))};
}

}  // namespace kernels
}  // namespace lockstep::detail
