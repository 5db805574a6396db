#include "supervisor.hpp"

#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <utility>

#include "calls.hpp"
#include "dispatch.hpp"
#include "filter.hpp"
#include "store.hpp"

namespace lockstep::private_files {
namespace {

/// A call of another process, with its arguments brought into this one.
class ForeignCall {
 public:
  ForeignCall(const seccomp_notif& notice, Result listener)
      : notice_(notice),
        trap_(*find_trap(notice.data.nr)),
        listener_(listener),
        process_("/proc/", notice.pid),
        memory_(Path(process_, "/mem").c_str(), O_RDWR) {
    std::copy_n(notice.data.args, words_.size(), words_.begin());
  }

  /// Nothing if the kernel is to make the call as it is.
  std::optional<Result> make() {
    if (!memory_) return has_setting(layout::Setting::backstop) ? std::nullopt : std::optional<Result>(-EACCES);
    served_thread = notice_.pid;
    if (const Result result = kernel(SYS_chdir, Path(process_, "/cwd").c_str()); result < 0) return result;
    for (std::size_t index = 0; index < trap_.arguments.size(); ++index) {
      if (const Result result = bring_argument(index); result < 0) return result;
    }
    if (!needs_view_) return std::nullopt;
    // The socket itself cannot be brought here.
    if (trap_.number == SYS_bind) return -EACCES;
    take_over_umask();
    const Result result = dispatch(trap_.number, words_);
    return result < 0 ? result : hand_back(result);
  }

 private:
  Result bring_argument(std::size_t index) {
    const char kind = trap_.arguments[index];
    long& word = words_[index];
    if (kind == 'd') return bring_descriptor(word);
    if (kind == '-' || kind == 'o') return 0;
    if (word == 0) return kind == 'p' ? note_path(nullptr) : 0;
    char* const buffer = buffers_[used_buffers_++].data();
    if (kernel(SYS_pread64, *memory_, buffer, PATH_MAX, std::exchange(word, to_word(buffer))) <= 0) return -EFAULT;
    if (kind == 'p') return note_path(buffer);
    if (const auto* address = reinterpret_cast<const sockaddr_un*>(buffer);
        kind == 'a' && address->sun_family == AF_UNIX)
      return address->sun_path[0] == '\0' ? 0 : note_path(address->sun_path);
    return 0;
  }

  Result bring_descriptor(long& word) {
    std::optional<Descriptor>& own = descriptors_[descriptors_[0] ? 1 : 0];
    if (static_cast<int>(word) != AT_FDCWD)
      word = *own.emplace(Path(process_, "/fd/", static_cast<int>(word)).c_str(), O_PATH);
    folder_ = static_cast<int>(word);
    return trap_.arguments.size() == 1 ? note_path(nullptr) : 0;
  }

  Result note_path(const char* path) {
    if (path == nullptr || path[0] == '\0') {
      Path original;
      needs_view_ = needs_view_ || (trap_.when == Trap::When::always && is_on_original(folder_, original));
    } else if (!is_within(path, settings().files)) {
      for (const Last last : {Last::entry, Last::follow}) {
        const Place place(folder_, path, last);
        // Opening a pipe would wait, and keep every other call waiting.
        if (place.type == S_IFIFO && trap_.when == Trap::When::opening) break;
        needs_view_ = needs_view_ || !place.real || place.diverted;
      }
    }
    return 0;
  }

  void take_over_umask() const {
    constexpr const char* label = "Umask:\t";
    std::array<char, 256> status{};
    kernel(SYS_read, *Descriptor(Path(process_, "/status").c_str(), O_RDONLY), status.data(), status.size() - 1);
    if (const char* line = std::strstr(status.data(), label))
      kernel(SYS_umask, std::strtol(line + std::strlen(label), nullptr, 8));
  }

  Result hand_back(Result result) const {
    if (const std::size_t index = trap_.arguments.find_first_of("SX"); index != std::string_view::npos) {
      const std::size_t size = trap_.arguments[index] == 'S' ? sizeof(struct stat) : sizeof(struct statx);
      return kernel(SYS_pwrite64, *memory_, words_[index], size, notice_.data.args[index]) < 0 ? -EFAULT : result;
    }
    if (!trap_.gives_descriptor) return result;
    const bool has_flags = trap_.when == Trap::When::opening;
    const seccomp_notif_addfd addition{
        .id = notice_.id,
        .srcfd = static_cast<unsigned>(result),
        .newfd_flags = has_flags ? static_cast<unsigned>(words_[trap_.arguments.find('o')] & O_CLOEXEC) : 0};
    const Result theirs = kernel(SYS_ioctl, listener_, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
    kernel(SYS_close, result);
    return theirs;
  }

  const seccomp_notif& notice_;
  const Trap& trap_;
  Result listener_;
  Path process_;
  Descriptor memory_;
  Words words_{};
  /// Each ends in null bytes, whatever was read into it.
  alignas(std::max_align_t) std::array<std::array<char, PATH_MAX + alignof(std::max_align_t)>, 2> buffers_{};
  std::size_t used_buffers_ = 0;
  std::array<std::optional<Descriptor>, 2> descriptors_;
  /// Where the next path starts.
  int folder_ = AT_FDCWD;
  bool needs_view_ = false;
};

void serve_call(Result listener) {
  seccomp_notif notice{};
  if (kernel(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &notice) < 0) return;
  const std::optional<Result> result = ForeignCall(notice, listener).make();
  seccomp_notif_resp response{.id = notice.id,
                              .val = std::max(result.value_or(0), 0L),
                              .error = static_cast<int>(std::min(result.value_or(0), 0L)),
                              .flags = result ? 0U : static_cast<unsigned>(SECCOMP_USER_NOTIF_FLAG_CONTINUE)};
  kernel(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

[[noreturn]] void supervise(pid_t child, Result listener) {
  // A script may signal its whole group, and go on.
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  std::array<pollfd, 2> sources{
      {{static_cast<int>(listener), POLLIN, 0}, {signalfd(-1, &signals, SFD_NONBLOCK), POLLIN, 0}}};
  while (true) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
    poll(sources.data(), sources.size(), -1);
    if ((sources[0].revents & POLLIN) != 0) serve_call(listener);
    signalfd_siginfo signal{};
    if (sources[1].revents != 0) kernel(SYS_read, sources[1].fd, &signal, sizeof signal);
  }
}

/// Yama's higher levels keep even a parent out.
bool may_read_descendants() {
  char level = '0';
  kernel(SYS_read, *Descriptor("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY), &level, 1);
  return level < '2';
}

}  // namespace

void continue_under_supervisor() {
  if (!may_read_descendants()) return;
  const Result listener = install_filter();
  if (listener < 0) return;
  const Descriptor sign(Path(settings().folder, "/", layout::supervised).c_str(), O_WRONLY | O_CREAT,
                        S_IRUSR | S_IWUSR);
  // Orphans stay its descendants.
  kernel(SYS_prctl, PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
  const pid_t child = fork();
  if (child < 0) _exit(126);
  if (child > 0) supervise(child, listener);
  kernel(SYS_close, listener);
}

}  // namespace lockstep::private_files
