#pragma once

#include <map>
#include <string>

#include "sides/script/channel.hpp"

namespace lockstep::parity::script {

/// How often a script has updated each of its parameters.
class UpdateCounts {
 public:
  /// `turns` has each rank's message.
  void add(const std::vector<Json>& turns);
  /// The fewest updates that a parameter has had, if it has had any; 0 while an optimizer waits for its first.
  std::int64_t fewest() const;
  /// Whether a script that has taken so many turns has been judged for long enough.
  bool has_enough(std::int64_t steps, std::int64_t turns) const;

 private:
  std::map<std::pair<int, std::string>, std::int64_t> counts_;
  bool is_waiting_ = false;
};

}  // namespace lockstep::parity::script
