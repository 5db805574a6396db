#pragma once

#include <cstdint>

namespace lockstep::io {

/// SplitMix64, for choices on the host. The standard library's distributions and shuffle differ between its makers.
class SeededStream {
 public:
  SeededStream(std::uint64_t seed, std::uint64_t stream) : state_(seed) {
    state_ = next() ^ stream;
    state_ = next();
  }

  /// On [0, bound), with a bias of at most bound / 2^64.
  std::uint64_t below(std::uint64_t bound) { return next() % bound; }
  double between(double low, double high) { return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53; }

 private:
  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

  std::uint64_t state_;
};

}  // namespace lockstep::io
