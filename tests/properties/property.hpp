#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <string>

#include "lockstep/detail/text.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep {

/// The seeded choices of one case. It notes them all, for the message of a failure.
class Choices {
 public:
  explicit Choices(std::uint64_t seed) : random_(seed), sampler_(seed) {}

  std::int64_t between(std::int64_t least, std::int64_t most);
  /// From 1 to `most`, each power of two about as often as the next.
  std::int64_t size(std::int64_t most);
  Size2 pair(std::int64_t least, std::int64_t most) { return {between(least, most), between(least, most)}; }
  bool one_in(std::int64_t times) { return between(1, times) == 1; }
  double real(double least, double most);
  /// With about `most` elements at most.
  Shape shape(std::int64_t rank, std::int64_t most);

  Tensor normal(const Shape& shape, double deviation = 1);
  Tensor uniform(const Shape& shape, double least, double most);
  Tensor indices(const Shape& shape, std::int64_t count);

  const std::string& notes() const { return notes_; }

 private:
  std::mt19937_64 random_;
  Sampler sampler_;
  std::string notes_;
};

struct Case {
  Tensors inputs;
  std::function<Tensors(const Tensors&)> function;
  /// Gradients are held to f64 up to this order.
  int order = 2;
  /// As a share of the largest value of each result, or of 1 if that is more.
  double tolerance = 5e-5;
};

using Family = std::function<Case(Choices&)>;

/// The same cases with bf16 products, and a tolerance to match.
Family with_bf16(Family family);

/// Makes `count` cases, times LOCKSTEP_TEST_SCALE, from LOCKSTEP_TEST_SEED. The f32 results and gradients of each must
/// be those of f64 within rounding, and have one set of bits on all `machines`. oneDNN's must be so in both modes.
void expect_right(int count, const Family& family, Kernels kernels = Kernels::lockstep);

}  // namespace lockstep
