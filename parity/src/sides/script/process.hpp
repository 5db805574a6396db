#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "sides/script/channel.hpp"
#include "sides/script/exceptions.hpp"
#include "sides/script/room.hpp"
#include "sides/script/unwatched.hpp"
#include "sides/script/view.hpp"

namespace lockstep::parity::script {

/// Thrown where `Launch::carry_on` has said no.
struct Interrupted {};

struct Launch {
  /// What the user called it, and the line for the shell.
  std::string name;
  std::string command;
  /// Empty and its own, inside a `Workspace`.
  std::filesystem::path folder;
  std::uint64_t seed = 0;
  bool seeds_hashes = true;
  std::int64_t skip = 0;
  bool compile = true;
  bool differences = false;
  /// Then it keeps its own ports, and some of its ranks may run on other machines.
  bool is_captured = false;
  /// Further settings of the adapter's.
  Json adapter = Json::object();
  double timeout_seconds = 0;
  /// Asked now and then while the script is waited for.
  std::function<bool()> carry_on;
  /// Is told the size of its models before their tensors are saved.
  std::function<void(const ModelSize&)> on_size;
  /// Where it starts; if empty, where the check runs.
  std::filesystem::path working_folder;
  /// The files that it sees, for this run alone.
  std::shared_ptr<View> view;
  /// Inherits its files as they are at its first judged turn.
  std::shared_ptr<View> heir;
};

/// A command with the adapter loaded into each of its Python processes. It runs only during `next_turn`.
class Process final : public Channel {
 public:
  explicit Process(Launch launch);
  ~Process() override;

  /// Starts or resumes the command. Returns each rank's message, or none once it has ended. A crash, an uncaught
  /// exception, a hang, an end before any step or a script that cannot be watched is an `Error`.
  std::vector<Json> next_turn(const Order& order) override;
  Json replay(const Json& request) override;

 private:
  struct Connection {
    int socket;
    std::string received;
    std::optional<Json> message;
  };
  using Clock = std::chrono::steady_clock;

  void start();
  void spawn(const Variables& variables, const std::filesystem::path& working_folder);
  /// Waits briefly for connections and data. Returns whether a connection has closed.
  bool poll();
  /// The listener, and then the connections.
  std::vector<pollfd> sockets() const;
  bool has_unread() const;
  bool has_exited();
  [[noreturn]] void fail(const std::string& what) const;
  bool has_imported(const char* framework) const;
  bool has_all_ranks(std::size_t count, std::size_t ranks) const;
  void stop_if_unwatched();
  void explain_no_step() const;

  Launch launch_;
  Exceptions exceptions_;
  UnwatchedImports unwatched_;
  pid_t process_ = 0;
  std::optional<int> status_;
  int listener_ = -1;
  std::list<Connection> connections_;
  /// Those that wait to be told to go on, by rank.
  std::vector<int> paused_;
  bool stepped_ = false;
};

}  // namespace lockstep::parity::script
