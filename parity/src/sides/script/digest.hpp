#pragma once

#include <map>

#include "sides/script/channel.hpp"

namespace lockstep::parity::script {

/// What a turn has done, in a few numbers. It is all that is known of a turn that is only watched.
struct Digest {
  /// For each op on a line, and each setting: a hash of its name and of what it was given. The numbers of those places
  /// are the script's own, and the hashes are comparable.
  std::map<std::int64_t, std::int64_t> tokens;
  /// The real ones, averaged over the ranks.
  std::vector<double> losses;
  /// Of each optimizer that has updated, as the script's language writes them.
  std::vector<std::map<std::string, std::string>> settings;
  /// Of the real weights, statistics and predictions.
  std::uint64_t bits = 0;
  bool is_tail = false;
};

/// `turns` has each rank's message.
Digest read_digest(const std::vector<Json>& turns);

}  // namespace lockstep::parity::script
