#pragma once

#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

namespace lockstep::parity::script {

using Json = nlohmann::json;

/// What a script is to do next.
struct Order {
  /// Whether to stop short of its next update.
  bool tail = false;
  /// How many turns from now on are only watched.
  std::int64_t watch = 0;
  /// Whether all further turns serve only the curves of losses and settings.
  bool curves = false;
  /// If no turn has come by then, `OutOfTime` is thrown.
  std::optional<std::chrono::steady_clock::time_point> deadline;
};

struct OutOfTime {};

/// The way to an adapter. docs/adapters.md has the messages.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Each rank's next turn, or none once the script has ended.
  virtual std::vector<Json> next_turn(const Order& order) = 0;
  /// Has a graph replayed: by the first rank, or if it `is_large` by all together.
  virtual Json replay(const Json& request) = 0;
};

}  // namespace lockstep::parity::script
