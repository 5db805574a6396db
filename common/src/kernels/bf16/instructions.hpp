#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/bf16/fetcher.hpp"
#include "kernels/matmul/microkernels.hpp"

// Every CPU sums a bf16 product in the order of AMX, whose own cannot be changed. The depth is cut into chunks of two
// chains. Each chain adds its terms to zero, one by one; then the two are added, and that is added to the total. A
// denormal counts as zero wherever it turns up. Two bf16 numbers that share 32 bits are a pair, which is stored in a
// float's place.
namespace lockstep::detail::kernels {

inline constexpr std::int64_t chain_terms = 16;
inline constexpr std::int64_t chunk_terms = 2 * chain_terms;
/// A tile of the right operand has a row of this many pairs for every two terms of the depth.
inline constexpr std::int64_t pair_columns = 16;
inline constexpr std::int64_t panel_columns = 4 * pair_columns;
/// An instruction may read and write rows up to a multiple of this.
inline constexpr std::int64_t row_unit = 16;

/// Which terms of a chunk make its pair j.
enum class Pairing {
  none,           ///< each term is a float
  along_chain,    ///< 2j in the high half, and 2j + 1 in the low
  across_chains,  ///< j + 16 in the high half, and j in the low
};

/// sums (+)= left * right, on rounded operands whose depth is filled with zeros up to whole chunks.
struct Bf16Panel {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t tiles;
  const float* left;
  std::int64_t left_stride;
  const float* right;
  std::int64_t tile_stride;
  /// Its rows are `panel_columns` apart.
  float* sums;
  bool carries;

  std::int64_t chunks() const { return divide_up(depth, chunk_terms); }
};

/// One way to multiply, and how it wants its operands.
struct Bf16Instructions {
  std::string_view name;
  Pairing left;
  Pairing right;
  void (*multiply)(const Bf16Panel& panel, Upcoming& upcoming);
};

/// The vector code of one instruction set.
struct Bf16Vectors {
  Bf16Instructions fma;
  /// Rounds rows that run along the depth. `to` may be `from`, with no longer a stride.
  void (*round_rows)(Pairing pairing, const float* from, std::int64_t from_stride, std::int64_t rows,
                     std::int64_t depth, float* to, std::int64_t to_stride);
  /// Rounds a matrix with a row for each term into tiles.
  void (*round_tiles)(Pairing pairing, const float* from, std::int64_t from_stride, std::int64_t depth,
                      std::int64_t columns, float* to, std::int64_t tile_stride);
  /// result = finish(sums + carried) for a panel. `carried` is optional, and may be the result.
  void (*finish)(const float* sums, std::int64_t rows, std::int64_t columns, const float* carried, const Finish& finish,
                 float* result, std::int64_t stride);
};

const Bf16Vectors& bf16_vectors();

/// Those made for bf16 that this process may use, the fastest first.
std::vector<Bf16Instructions> dot_instructions();

/// Whether they give the bits of FMA on a product that is made to show any other order or rounding.
bool passes_probe(const Bf16Instructions& instructions);

/// The fastest that pass. Ask when preparing a kernel.
const Bf16Instructions& bf16_instructions();

}  // namespace lockstep::detail::kernels
