#include "sides/script/workspace.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <string>
#include <system_error>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep::parity::script {
namespace {

namespace fs = std::filesystem;

/// Launchers such as torchrun start sessions of their own, so the environment is what tells our processes.
bool kill_processes_of(const fs::path& folder) {
  const std::string prefix = detail::text(adapter_variable, '=');
  bool found = false;
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::ifstream environment(entry->path() / "environ");
    const pid_t process = std::atoi(entry->path().filename().c_str());
    for (std::string variable; process > 0 && std::getline(environment, variable, '\0');) {
      if (variable.starts_with(prefix) && variable.find(folder.filename().string()) != std::string::npos)
        found = kill(process, SIGKILL) == 0 || found;
    }
  }
  return found;
}

[[noreturn]] void clean_up_after(int pipe, const fs::path& folder) {
  setsid();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_IGN);
  // It must not hold its own pipe open, nor that of another workspace.
  dup2(pipe, STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  char byte = 0;
  while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR) continue;
  for (int round = 0; round < 500 && kill_processes_of(folder); ++round) usleep(10'000);
  // A removal gives up where the cleaner of a nested workspace has just taken a file from under it.
  std::error_code ignored;
  for (int round = 0; round < 100 && fs::exists(folder, ignored); ++round) {
    if (round > 0) usleep(10'000);
    grant_access(folder);
    fs::remove_all(folder, ignored);
  }
  _exit(0);
}

}  // namespace

void grant_access(const fs::path& folder) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const fs::file_status status = entry->symlink_status(ignored);
    if (fs::is_directory(status)) fs::permissions(*entry, fs::perms::owner_all, fs::perm_options::add, ignored);
    // A file with several links may be a real one too.
    if (fs::is_regular_file(status) && (status.permissions() & fs::perms::owner_read) == fs::perms::none &&
        entry->hard_link_count(ignored) == 1)
      fs::permissions(*entry, fs::perms::owner_read, fs::perm_options::add, ignored);
  }
}

int checked(int result, const char* what) {
  if (result < 0) throw Error(detail::text("cannot ", what, ": ", std::generic_category().message(errno)));
  return result;
}

Workspace::Workspace(const Workspace* outer)
    : Workspace(outer != nullptr ? outer->folder_ : fs::temp_directory_path()) {
  if (outer != nullptr) outermost_ = outer->outermost_;
}

Workspace::Workspace(const fs::path& parent) {
  std::string name = parent / "lockstep-XXXXXX";
  checked(mkdtemp(name.data()) == nullptr ? -1 : 0, "make a temporary folder");
  outermost_ = folder_ = fs::canonical(name);
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  cleaner_ = checked(fork(), "start a process");
  if (cleaner_ == 0) clean_up_after(ends[0], folder_);
  close(ends[0]);
  pipe_ = ends[1];
}

Workspace::~Workspace() {
  close(pipe_);
  waitpid(cleaner_, nullptr, 0);
}

}  // namespace lockstep::parity::script
