#pragma once

#include <nlohmann/json.hpp>
#include <vector>

namespace lockstep::parity::script {

using Json = nlohmann::json;

/// The way to an adapter. docs/adapters.md has the messages.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Each rank's next turn, or none once the script has ended. With `tail`, it stops short of its next update.
  virtual std::vector<Json> next_turn(bool tail) = 0;
  /// Has the first rank replay a graph.
  virtual Json replay(const Json& request) = 0;
};

}  // namespace lockstep::parity::script
