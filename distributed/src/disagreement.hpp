#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/detail/ranks.hpp"

namespace lockstep::distributed {

/// Which collective a rank has come to.
struct Position {
  /// See `detail::Ranks`.
  std::string_view subject;
  std::string_view layer;
  /// For messages alone, such as the source line: ranks may come to one collective by different ways.
  std::string_view remark;
  detail::RankProgress progress;

  /// Equal for positions that agree.
  std::uint64_t digest() const;
  std::string encode() const;
  /// The result points into `bytes`.
  static Position decode(std::string_view bytes);
};

/// Says how the first rank that is not where most are differs from those. There is one position for each rank.
std::string describe_disagreement(std::span<const Position> positions);

}  // namespace lockstep::distributed
