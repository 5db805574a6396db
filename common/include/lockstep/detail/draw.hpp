#pragma once

#include <cstdint>

#include "lockstep/random.hpp"

namespace lockstep::detail {

/// One draw of a stream, for an op that makes the values itself.
struct DrawSource {
  std::uint64_t key = 0;
  /// The draw's number and, in a data-parallel job, the shard's place.
  Tensors operands;

  static DrawSource next_of(Random& stream);
  /// What `Random::uniform` would have given.
  Tensor uniform(const Shape& shape, DType dtype) const;
};

}  // namespace lockstep::detail
