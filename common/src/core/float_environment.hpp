#pragma once

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace lockstep::detail {

/// While it lives, this thread rounds to nearest and keeps denormals. A program linked with -ffast-math flushes them to
/// zero, and since that is a setting of each thread, an element's bits would depend on which thread got it.
class StandardFloats {
 public:
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;

#ifdef __SSE__
  StandardFloats() : previous_(_mm_getcsr()) {
    if ((previous_ & departures) != 0) _mm_setcsr(previous_ & ~departures);
  }
  ~StandardFloats() {
    if ((previous_ & departures) != 0) _mm_setcsr(previous_);
  }

 private:
  /// Flush to zero, the rounding mode, and denormals as zero.
  static constexpr unsigned departures = 0x8000 | 0x6000 | 0x0040;
  unsigned previous_;
#else
  StandardFloats() {}
#endif
};

/// While it lives, this thread takes denormal operands and results for zeros, as the bf16 instructions do.
class FlushedFloats {
 public:
  FlushedFloats(const FlushedFloats&) = delete;
  FlushedFloats& operator=(const FlushedFloats&) = delete;

#ifdef __SSE__
  static constexpr bool works = true;
  FlushedFloats() : previous_(_mm_getcsr()) { _mm_setcsr(previous_ | 0x8000 | 0x0040); }
  ~FlushedFloats() { _mm_setcsr(previous_); }

 private:
  unsigned previous_;
#else
  static constexpr bool works = false;
  FlushedFloats() {}
#endif
};

}  // namespace lockstep::detail
