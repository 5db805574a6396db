#pragma once

// Comes before any header of Highway. Every target compiles each kernel once more, so on x86 only AVX-512, AVX2 and
// the portable baseline are kept. That baseline has one lane (HWY_SCALAR) or four (HWY_EMU128).
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

#include <hwy/targets.h>
