#include "sides/script/process.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <map>
#include <span>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"
#include "sides/script/installed.hpp"
#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;
using detail::text;

int free_port() {
  const int probe = checked(socket(AF_INET, SOCK_STREAM, 0), "open a socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  checked(bind(probe, reinterpret_cast<sockaddr*>(&address), size), "find a free port");
  getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size);
  close(probe);
  return ntohs(address.sin_port);
}

int listen_in(const fs::path& folder) {
  // A socket's path may have only about a hundred letters.
  const int directory = checked(open(folder.c_str(), O_PATH | O_CLOEXEC), "open the temporary folder");
  sockaddr_un address{.sun_family = AF_UNIX};
  text("/proc/self/fd/", directory, "/socket").copy(address.sun_path, sizeof address.sun_path - 1);
  const int listener = checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket");
  checked(bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address), "open a socket");
  close(directory);
  checked(listen(listener, SOMAXCONN), "open a socket");
  return listener;
}

Variables environment_for(const Launch& launch) {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view rest = *entry;
    const std::string_view name = detail::take_until(rest, '=');
    variables.emplace(name, rest);
  }
  // A check's few steps are no experiment to upload.
  variables.insert({{"WANDB_MODE", "offline"},
                    {"COMET_START_ONLINE", "0"},
                    {"NEPTUNE_MODE", "offline"},
                    {"CLEARML_OFFLINE_MODE", "1"},
                    {"SWANLAB_MODE", "offline"}});
  // A shadow's large tensors are each used once, and PyTorch gets their pages several times faster so.
  variables.emplace("THP_MEM_ALLOC_ENABLE", "1");
  // The order of a set of strings must not differ between the sides.
  if (launch.seeds_hashes) variables.emplace("PYTHONHASHSEED", text(launch.seed % 4'294'967'296));
  variables["PYTHONUNBUFFERED"] = "1";
  Json settings = launch.adapter;
  settings.update({{"folder", launch.folder.string()},
                   {"seed", launch.seed},
                   {"skip", launch.skip},
                   {"compile", launch.compile},
                   {"differences", launch.differences},
                   {"is_captured", launch.is_captured},
                   {"port", launch.is_captured ? 0 : free_port()}});
  variables[adapter_variable] = settings.dump();
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& each : strings) pointers.push_back(each.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// A peer that has gone shows when its answer is waited for.
void send_line(int socket, const std::string& line) {
  const std::string whole = line + '\n';
  for (std::string_view rest = whole; !rest.empty();) {
    const ssize_t sent = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::string last_line_of(const fs::path& file) {
  constexpr std::streamoff tail = 4096;
  std::ifstream stream(file, std::ios::ate);
  stream.seekg(std::max<std::streamoff>(stream.tellg() - tail, 0));
  std::string last;
  for (std::string line; std::getline(stream, line);) {
    line.erase(line.find_last_not_of(" \r") + 1);
    // A progress bar draws over itself.
    if (!line.empty()) last = line.substr(line.rfind('\r') + 1);
  }
  return last;
}

pid_t peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

}  // namespace

Process::Process(Launch launch)
    : launch_(std::move(launch)),
      exceptions_(launch_.folder / "exceptions"),  // NOLINT(bugprone-throw-keyword-missing): it only lists them.
      unwatched_(*launch_.view, launch_.folder) {}

Process::~Process() {
  if (process_ != 0 && !status_) {
    kill(-process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  for (const Connection& connection : connections_) close(connection.socket);
  if (listener_ >= 0) close(listener_);
}

void Process::start() {
  fs::create_directory(launch_.folder);
  listener_ = listen_in(launch_.folder);
  const Variables variables = environment_for(launch_);
  launch_.view->start(launch_.working_folder, variables, {{adapter_variable, variables.at(adapter_variable)}},
                      {{"PYTHONPATH", adapter_folder()}}, std::bind_front(&Process::spawn, this));
}

void Process::spawn(const Variables& variables, const fs::path& working_folder) {
  std::vector<std::string> arguments{"sh", "-c", launch_.command};
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables) environment.push_back(text(name, '=', value));
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addchdir_np(&files, working_folder.c_str());
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (launch_.folder / "output").c_str(), O_WRONLY | O_CREAT,
                                   0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // Ctrl-C is for the checker, which then ends the script.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  errno = posix_spawn(&process_, "/bin/sh", &files, &attributes, pointers_to(arguments).data(),
                      pointers_to(environment).data());
  const int result = errno == 0 ? 0 : -1;
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  checked(result, "start a shell");
}

bool Process::poll() {
  if (!launch_.carry_on()) throw Interrupted();
  std::vector<pollfd> watched = sockets();
  if (::poll(watched.data(), watched.size(), 50) <= 0) return false;
  auto event = watched.begin();
  const auto closed = std::erase_if(connections_, [&](Connection& connection) {
    if ((++event)->revents == 0) return false;
    std::string piece(std::size_t{1} << 18, '\0');
    const ssize_t size = recv(connection.socket, piece.data(), piece.size(), 0);
    if (size <= 0) return close(connection.socket) == 0;
    connection.received.append(piece, 0, size);
    if (!connection.received.ends_with('\n')) return false;
    connection.message = Json::parse(std::exchange(connection.received, {}));
    if (connection.message->contains("error"))
      throw Error(text(launch_.name, ": ", connection.message->at("error").get<std::string>()));
    return false;
  });
  if (watched[0].revents != 0)
    connections_.push_back({checked(accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC), "accept a connection")});
  return closed > 0;
}

std::vector<pollfd> Process::sockets() const {
  std::vector<pollfd> all{{listener_, POLLIN, 0}};
  for (const Connection& connection : connections_) all.push_back({connection.socket, POLLIN, 0});
  return all;
}

bool Process::has_unread() const {
  std::vector<pollfd> watched = sockets();
  return ::poll(watched.data(), watched.size(), 0) > 0;
}

bool Process::has_exited() {
  int status = 0;
  if (!status_ && waitpid(process_, &status, WNOHANG) == process_)
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return status_.has_value();
}

void Process::fail(const std::string& what) const {
  const std::string exception = exceptions_.most_telling();
  const std::string output = exception.empty() ? last_line_of(launch_.folder / "output") : exception;
  std::string refusal = last_line_of(launch_.view->refusals());
  if (refusal == output) refusal.clear();
  if (refusal.empty() && !stepped_) refusal = unwatched_.too_old().value_or("");
  throw Error(text(launch_.name, ' ', what, output.empty() ? "" : "; its last output: ", output,
                   refusal.empty() ? "" : "; ", refusal));
}

bool Process::has_imported(const char* framework) const {
  return fs::exists(launch_.folder / text("imported-", framework));
}

bool Process::has_all_ranks(std::size_t count, std::size_t ranks) const {
  if (count == ranks) return true;
  const auto is_rank = [](const fs::path& file) { return file.filename().native().starts_with("rank-"); };
  if (std::ranges::count_if(fs::directory_iterator(launch_.folder), is_rank) != static_cast<std::ptrdiff_t>(count))
    return false;
  if (launch_.is_captured) return true;
  throw Error(text(launch_.name, " has only ", count, " of its ", ranks,
                   " ranks on this machine: run `capture` on each machine, and check the folder that they write"));
}

void Process::stop_if_unwatched() {
  // Once a watched script has its framework, other Pythons are its helpers.
  if (stepped_ || has_imported("torch") || has_imported("tensorflow")) return;
  if (const std::optional<std::string> reason = unwatched_.find(launch_.command))
    throw Error(text(launch_.name, " cannot be watched: ", *reason));
}

void Process::explain_no_step() const {
  if (has_imported("jax") && !has_imported("torch") && !has_imported("tensorflow"))
    throw Error(
        text(launch_.name, " uses JAX, which check cannot watch: record it with lockstep_recorder, and use compare"));
  if (launch_.skip > 0) fail(text("took no step after the ", launch_.skip, " to skip"));
  if (has_imported("torch") || has_imported("tensorflow"))
    fail("took no step: it updated no parameter, called no model, and took no value out of its framework");
  fail("took no step: it imported neither PyTorch nor TensorFlow, or ran Python with -I, -E or -S");
}

std::vector<Json> Process::next_turn(const Order& order) {
  launch_.adapter["watch"] = order.watch;
  if (process_ == 0) start();
  for (const int socket : std::exchange(paused_, {}))
    send_line(socket, Json{{"tail", order.tail}, {"watch", order.watch}, {"curves", order.curves}}.dump());
  std::map<int, std::pair<int, Json>> turns;
  bool rank_has_ended = false;
  for (Clock::time_point since = Clock::now();;) {
    // A command may run one script after another.
    rank_has_ended = poll() ? !connections_.empty() : rank_has_ended;
    stop_if_unwatched();
    for (Connection& connection : connections_) {
      std::optional<Json> message = std::exchange(connection.message, std::nullopt);
      if (message) {
        // A script that has raised still sends the turn that it had completed.
        if (exceptions_.ended_training(peer_of(connection.socket))) fail("raised an exception");
        exceptions_.note_turn(peer_of(connection.socket));
      }
      if (message && message->contains("turn")) {
        const int rank = message->at("turn").at("rank");
        if (!turns.emplace(rank, std::pair(connection.socket, std::move(message->at("turn")))).second)
          fail("trains in several processes that are not the ranks of one job");
      } else if (message) {
        if (const Json size = message->value("size", Json()); !size.is_null())
          launch_.on_size({size.at("weights"), size.at("bytes"), size.at("trained")});
        send_line(connection.socket, "{}");
        since = Clock::now();
      }
    }
    if (!turns.empty() && has_all_ranks(turns.size(), turns.begin()->second.second.at("ranks"))) break;
    // Its last message may say why it has exited.
    const bool is_gone = has_exited() && !has_unread();
    if (is_gone && *status_ != 0)
      fail(*status_ > 128 ? text("was killed: ", strsignal(*status_ - 128)) : text("failed with status ", *status_));
    const bool has_ended = is_gone || (rank_has_ended && !turns.empty());
    if (has_ended && exceptions_.ended_script()) fail("raised an exception");
    if (is_gone && !stepped_) explain_no_step();
    if (has_ended) return {};
    if (order.deadline && Clock::now() > *order.deadline) throw OutOfTime();
    if (Clock::now() - since > std::chrono::duration<double>(launch_.timeout_seconds))
      fail(text("took no step within ", launch_.timeout_seconds, " seconds, which --timeout can raise"));
  }
  if (!std::exchange(stepped_, true) && launch_.heir) launch_.heir->inherit(*launch_.view);
  std::vector<Json> messages;
  for (auto& [rank, turn] : turns) {
    paused_.push_back(turn.first);
    messages.push_back(std::move(turn.second));
  }
  return messages;
}

Json Process::replay(const Json& request) {
  const bool is_shared = paused_.size() > 1 && request.value("is_large", false);
  const Json meeting = (launch_.folder / text("meeting-", peer_of(paused_.at(0)))).string();
  const std::string line = text("{\"replay\":", request.dump(), is_shared ? ",\"meeting\":" + meeting.dump() : "", '}');
  const std::span<const int> sockets = std::span(paused_).first(is_shared ? paused_.size() : 1);
  for (const int socket : sockets) send_line(socket, line);
  const auto connection_of = [&](int socket) -> Connection& {
    const auto connection = std::ranges::find(connections_, socket, &Connection::socket);
    if (connection == connections_.end()) fail("died while it replayed a step, perhaps for lack of memory");
    return *connection;
  };
  while (std::ranges::count_if(sockets, [&](int socket) { return !connection_of(socket).message; }) > 0) poll();
  Json reply = *std::exchange(connection_of(sockets[0]).message, std::nullopt);
  for (const int socket : sockets) connection_of(socket).message.reset();
  return reply;
}

}  // namespace lockstep::parity::script
