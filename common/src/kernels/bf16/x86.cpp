#include "kernels/bf16/instructions.hpp"

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <hwy/base.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "core/float_environment.hpp"
#include "kernels/bf16/amx.hpp"

HWY_PUSH_ATTRIBUTES("avx512f,avx512bw,avx512bf16")
#include "kernels/bf16/avx512.hpp"

namespace lockstep::detail::kernels {
namespace {

struct PairDot {
  __attribute__((always_inline)) static void add(avx512::Lanes& sums, const float* left, const float* right) {
    sums = _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(_mm512_set1_ps(*left)),
                            reinterpret_cast<__m512bh>(_mm512_loadu_ps(right)));
  }
};

}  // namespace
}  // namespace lockstep::detail::kernels
HWY_POP_ATTRIBUTES

namespace lockstep::detail::kernels {
namespace {

/// GCC's own functions for these do not tell the optimizer what memory they touch.
class TileUnit {
 public:
  TileUnit() {
    struct alignas(64) Configuration {
      std::array<std::uint8_t, 16> palette{1};
      std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
      std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration configuration;
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }
  TileUnit(const TileUnit&) = delete;
  TileUnit& operator=(const TileUnit&) = delete;
  ~TileUnit() { asm volatile("tilerelease"); }

  template <int Tile>
  void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <int Tile>
  void load(const float* from, std::int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Tile>
  void store(float* to, std::int64_t stride) {  // NOLINT(readability-non-const-parameter): the assembly writes to it
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(Tile) : "memory");
  }
  template <int Sums, int Left, int Right>
  void multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
  }
};

/// EAX, EBX, ECX and EDX of a part of the CPU's extended features.
std::array<unsigned, 4> features(unsigned part) {
  std::array<unsigned, 4> found{};
  __get_cpuid_count(7, part, found.data(), &found[1], &found[2], &found[3]);
  return found;
}

bool may_use_amx() {
  constexpr unsigned bf16_and_tiles = 1U << 22 | 1U << 24;
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  return (features(0)[3] & bf16_and_tiles) == bf16_and_tiles &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

}  // namespace

std::vector<Bf16Instructions> dot_instructions() {
  constexpr unsigned avx512_bf16 = 1U << 5;
  std::vector<Bf16Instructions> found;
  if (may_use_amx()) found.push_back(amx::instructions<TileUnit>);
  if ((features(1)[0] & avx512_bf16) != 0) found.push_back(avx512::instructions<PairDot>);
  return found;
}

}  // namespace lockstep::detail::kernels
#else
std::vector<lockstep::detail::kernels::Bf16Instructions> lockstep::detail::kernels::dot_instructions() { return {}; }
#endif
