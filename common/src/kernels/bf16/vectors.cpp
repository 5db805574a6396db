#include <algorithm>
#include <array>
#include <utility>

#include "core/float_environment.hpp"
#include "kernels/bf16/instructions.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/matmul/blocking.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bf16/vectors.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/finish-inl.hpp"
#include "kernels/matmul/registers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::detail::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToUnsigned<FloatTag> bits_tag;

HWY_INLINE auto bits_of(Floats value) { return hn::BitCast(bits_tag, value); }
HWY_INLINE Floats high_half(Floats pairs) {
  return hn::BitCast(float_tag, hn::And(bits_of(pairs), hn::Set(bits_tag, 0xffff0000U)));
}
HWY_INLINE Floats low_half(Floats pairs) { return hn::BitCast(float_tag, hn::ShiftLeft<16>(bits_of(pairs))); }

/// Where `FlushedFloats` has no effect.
HWY_INLINE Floats flushed(Floats value) { return FlushedFloats::works ? value : without_denormals(value); }

/// The high half is the nearest bf16, or of two the even one. The low half is left over.
HWY_INLINE Floats rounded(Floats value) {
  const auto bits = bits_of(canonical(flushed(value)));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(bits_tag, 1));
  return hn::BitCast(float_tag, hn::Add(hn::Add(bits, hn::Set(bits_tag, 0x7fff)), odd));
}

HWY_INLINE Floats paired(Floats high, Floats low) {
  return hn::Or(high_half(rounded(high)), hn::BitCast(float_tag, hn::ShiftRight<16>(bits_of(rounded(low)))));
}

HWY_INLINE void round_chunk(Pairing pairing, const float* from, float* to) {
  if (pairing == Pairing::none) {
    for (std::int64_t at = 0; at < chunk_terms; at += lanes)
      Whole{}.store(high_half(rounded(Whole{}.load(from + at))), to + at);
    return;
  }
  for (std::int64_t at = 0; at < chain_terms; at += lanes) {
    Floats high;
    Floats low;
    if (pairing == Pairing::along_chain) {
      hn::LoadInterleaved2(float_tag, from + 2 * at, high, low);
    } else {
      high = Whole{}.load(from + chain_terms + at);
      low = Whole{}.load(from + at);
    }
    Whole{}.store(paired(high, low), to + at);
  }
}

void round_rows(Pairing pairing, const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t depth,
                float* to, std::int64_t to_stride) {
  const std::int64_t step = pairing == Pairing::none ? chunk_terms : chain_terms;
  const std::int64_t whole = depth / chunk_terms;
  for (std::int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    // The hardware does not foresee short runs that lie pages apart.
    const float* later = from + std::min<std::int64_t>(2, rows - 1 - row) * from_stride;
    for (std::int64_t chunk = 0; chunk < whole; ++chunk) {
      __builtin_prefetch(later + chunk * chunk_terms);
      __builtin_prefetch(later + chunk * chunk_terms + line);
      round_chunk(pairing, from + chunk * chunk_terms, to + chunk * step);
    }
    if (depth % chunk_terms == 0) continue;
    float last[chunk_terms] = {};
    std::copy(from + whole * chunk_terms, from + depth, last);
    round_chunk(pairing, last, to + whole * step);
  }
}

void round_tiles(Pairing pairing, const float* from, std::int64_t from_stride, std::int64_t depth, std::int64_t columns,
                 float* to, std::int64_t tile_stride) {
  static constexpr float zeros[panel_columns] = {};
  const auto row = [&](std::int64_t term) { return term < depth ? from + term * from_stride : zeros; };
  for (std::int64_t pair = 0; pair < round_up(depth, chunk_terms) / 2; ++pair, to += pair_columns) {
    const bool along = pairing == Pairing::along_chain;
    const std::int64_t high = along ? 2 * pair : pair / chain_terms * chain_terms + pair + chain_terms;
    const std::int64_t low = along ? high + 1 : high - chain_terms;
    for (std::int64_t column = 0; column < columns; column += line) {
      __builtin_prefetch(row(high + 8) + column);
      __builtin_prefetch(row(low + 8) + column);
    }
    const auto place = [&](std::int64_t column) {
      return to + static_cast<std::size_t>(column) / pair_columns * tile_stride +
             static_cast<std::size_t>(column) % pair_columns;
    };
    const float* const highs = row(high);
    const float* const lows = row(low);
    for_each_vector(columns, [&](std::int64_t column, auto access) LOCKSTEP_LAMBDA {
      Whole{}.store(paired(access.load(highs + column), access.load(lows + column)), place(column));
    });
    for (std::int64_t column = round_up(columns, lanes); column % pair_columns != 0; column += lanes)
      Whole{}.store(hn::Zero(float_tag), place(column));
  }
}

void finish_panel(const float* sums, std::int64_t rows, std::int64_t columns, const float* carried,
                  const Finish& finish, float* result, std::int64_t stride) {
  const auto finish_with = [&](const Finish own, bool carries) LOCKSTEP_LAMBDA {
    for (std::int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns, [&](std::int64_t column, auto access) LOCKSTEP_LAMBDA {
        // Adding zero gives a zero one sign, whether or not the instructions have summed the padding.
        Floats value = hn::Add(Whole{}.load(sums + row * panel_columns + column), hn::Zero(float_tag));
        if (carries) value = hn::Add(value, access.load(carried + row * stride + column));
        access.store(finished(value, own, column, access), result + row * stride + column);
      });
    }
  };
  // The common cases get loops without tests.
  if (finish.bias != nullptr || finish.relu) return finish_with(finish, carried != nullptr);
  carried != nullptr ? finish_with({}, true) : finish_with({}, false);
}

/// The rows [first, end), a multiple of `Rows`, of `Vectors` vectors of columns from `column` on.
template <int Rows, int Vectors>
void multiply_pairs(const Bf16Panel& panel, std::int64_t column, std::int64_t first, std::int64_t end,
                    Upcoming& upcoming) {
  const std::int64_t pairs = divide_up(panel.depth, 2);
  const std::int64_t tile_stride = panel.tile_stride;
  alignas(buffer_alignment) float waiting[Rows * Vectors * lanes];
  alignas(buffer_alignment) float high_bits[lanes];
  Whole{}.store(hn::BitCast(float_tag, hn::Set(bits_tag, 0xffff0000U)), high_bits);
  const float* mask = high_bits;
  float* earlier = waiting;
  // Or the compiler gives a chunk's first chain registers that the second needs.
  asm("" : "+r"(earlier), "+r"(mask) : : "memory");
  for (; first < end; first += Rows) {
    const float* left[Rows];
    for_each_sum<Rows, 1>([&](int i, int) LOCKSTEP_LAMBDA { left[i] = panel.left + (first + i) * panel.left_stride; });
    const float* right = panel.right + column / pair_columns * tile_stride + column % pair_columns;
    float* const totals = panel.sums + first * panel_columns + column;
    Floats sums[Rows][Vectors];
    std::int64_t pair = 0;

    const auto add_term = [&](std::int64_t term, const auto& half) LOCKSTEP_LAMBDA {
      Floats factors[Vectors];
      for_each_sum<1, Vectors>([&](int, int j) LOCKSTEP_LAMBDA {
        factors[j] = half(Whole{}.load(right + j * lanes / pair_columns * tile_stride + j * lanes % pair_columns));
      });
      for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA {
        sums[i][j] = flushed(mul_add(splat(left[i][term]), factors[j], sums[i][j]));
      });
    };
    const auto add_from = [&](const float* from, std::int64_t stride) LOCKSTEP_LAMBDA {
      for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA {
        sums[i][j] = flushed(hn::Add(sums[i][j], Whole{}.load(from + i * stride + j * lanes)));
      });
    };
    const auto store_to = [&](float* to, std::int64_t stride) LOCKSTEP_LAMBDA {
      for_each_sum<Rows, Vectors>([&](int i, int j)
                                      LOCKSTEP_LAMBDA { Whole{}.store(sums[i][j], to + i * stride + j * lanes); });
    };
    for (std::int64_t chain = 0; pair < pairs; ++chain) {
      for_each_sum<Rows, Vectors>([&](int i, int j) LOCKSTEP_LAMBDA { sums[i][j] = hn::Zero(float_tag); });
      const std::int64_t last = std::min(pair + chain_terms / 2, pairs);
      do {
        // Loading the mask and the pairs again is free, while keeping them takes more registers than AVX2 has.
        asm("" : "+r"(mask));
        add_term(2 * pair, [&](Floats both) LOCKSTEP_LAMBDA { return hn::And(both, Whole{}.load(mask)); });
        asm("" : "+r"(right));
        add_term(2 * pair + 1, [](Floats both) LOCKSTEP_LAMBDA { return low_half(both); });
        // One row gets no `Fetcher`, and reads its tiles straight through.
        if constexpr (Rows == 1) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): any address
          __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(right) + 4096), 0, 2);
        }
        right += pair_columns;
      } while (++pair < last);
      if (chain % 2 == 0) upcoming.step();
      if (chain % 2 == 0 && pair < pairs) {
        store_to(earlier, Vectors * lanes);
        continue;
      }
      if (chain % 2 != 0) add_from(earlier, Vectors * lanes);
      if (chain > 1 || panel.carries) add_from(totals, panel_columns);
      store_to(totals, panel_columns);
    }
  }
}

template <int Vectors, int... Index>
constexpr auto pair_functions(std::integer_sequence<int, Index...> /*rows*/) {
  return std::array{&multiply_pairs<Index + 1, Vectors>...};
}

template <int Vectors = most_vectors>
void multiply_pair_columns(const Bf16Panel& panel, std::int64_t column, Upcoming& upcoming) {
  if constexpr (Vectors > 1 && lanes == pair_columns) {
    if (panel.tiles < Vectors) return multiply_pair_columns<Vectors - 1>(panel, column, upcoming);
  }
  static constexpr auto with_rows = pair_functions<Vectors>(std::make_integer_sequence<int, tile_rows>());
  for_each_height(panel.rows, tile_rows, [&](std::int64_t height, std::int64_t first, std::int64_t end) {
    with_rows[height - 1](panel, column, first, end, upcoming);
  });
}

void multiply_by_fma(const Bf16Panel& panel, Upcoming& upcoming) {
  const FlushedFloats floats;
  upcoming.spread_over(divide_up(panel.tiles * pair_columns, most_vectors * lanes) * divide_up(panel.rows, tile_rows) *
                       panel.chunks());
  for (std::int64_t column = 0; column < panel.tiles * pair_columns; column += most_vectors * lanes)
    multiply_pair_columns(panel, column, upcoming);
}

const Bf16Vectors* target_bf16_vectors() {
  static constexpr Bf16Vectors table{
      {"fma", Pairing::none, Pairing::along_chain, multiply_by_fma}, round_rows, round_tiles, finish_panel};
  return &table;
}

}  // namespace
}  // namespace lockstep::detail::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::detail::kernels {

HWY_EXPORT(target_bf16_vectors);

const Bf16Vectors& bf16_vectors() { return *LOCKSTEP_BEST(target_bf16_vectors)(); }

}  // namespace lockstep::detail::kernels
#endif
