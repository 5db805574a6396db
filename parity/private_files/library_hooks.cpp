// Functions of libc that reach files by inner calls, which no hook sees.
#include <sys/random.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "calls.hpp"
#include "hook.hpp"

namespace lockstep::private_files {
namespace {

/// libc's inner calls wait for the supervisor, and a signal must not make them fail with EINTR.
class SignalsHeld {
 public:
  explicit SignalsHeld(bool wanted = true) {
    const std::uint64_t held = wanted ? ~std::uint64_t{0} : 0;
    kernel(SYS_rt_sigprocmask, SIG_BLOCK, &held, &before_, sizeof before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { kernel(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof before_); }

 private:
  std::uint64_t before_ = 0;
};

int flags_of(std::string_view mode) {
  mode = take_until(mode, ',');
  const auto has = [&](char letter) { return mode.find(letter) != std::string_view::npos; };
  const int creation = O_CREAT | (has('x') ? O_EXCL : 0);
  if (mode.starts_with('w')) return (has('+') ? O_RDWR : O_WRONLY) | creation | O_TRUNC;
  if (mode.starts_with('a')) return (has('+') ? O_RDWR : O_WRONLY) | creation;
  return has('+') ? O_RDWR : O_RDONLY;
}

/// Calls `open` with the kernel's path, or after a failure with an empty one.
template <class Open>
FILE* open_stream_by(const char* path, const char* mode, const Open& open) {
  const int flags = flags_of(mode);
  const Place place(AT_FDCWD, path, last_for_opening(flags));
  Path stored;
  const Result result = prepare_opening(place, flags, stored);
  const SignalsHeld held(flags != O_RDONLY && place.type != S_IFIFO);
  FILE* const stream = open(result < 0 ? "" : stored.c_str());
  return result < 0 ? null_with(result) : stream;
}

/// Fills in the six X before the suffix until `make` finds the name free.
template <class Make>
Result make_unique(char* pattern, int suffix, const Make& make) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  constexpr std::string_view blank = "XXXXXX";
  const std::string_view whole = pattern;
  if (suffix < 0 || !first_of(whole, whole.size() - std::min<std::size_t>(suffix, whole.size())).ends_with(blank))
    return -EINVAL;
  Result result = -EEXIST;
  for (unsigned long attempt = 0; attempt < TMP_MAX && result == -EEXIST; ++attempt) {
    unsigned long random = attempt;
    kernel(SYS_getrandom, &random, sizeof random, GRND_NONBLOCK);
    for (std::size_t place = 1; place <= blank.size(); ++place, random /= letters.size())
      pattern[whole.size() - suffix - place] = letters[random % letters.size()];
    result = make();
  }
  return result;
}

/// The loader keeps its own copy of the name.
[[gnu::noinline]] const char* library_path(const char* path) {
  if (path == nullptr || std::strchr(path, '/') == nullptr || path[0] == '$') return path;
  const Place place(AT_FDCWD, path, Last::follow);
  if (place.error < 0 || (!place.diverted && (place.real || place.exists()))) return path;
  static constinit thread_local std::array<char, PATH_MAX + 1> kept{};
  const Path stored = place.stored();
  std::copy_n(stored.c_str(), stored.size() + 1, kept.data());
  return kept.data();
}

}  // namespace

LOCKSTEP_HOOK(FILE*, fopen, const char* path, const char* mode) {
  if (!in_view()) return LOCKSTEP_NEXT(fopen)(path, mode);
  return open_stream_by(path, mode, [&](const char* stored) { return LOCKSTEP_NEXT(fopen)(stored, mode); });
}
LOCKSTEP_ALIAS(fopen64, fopen);

LOCKSTEP_HOOK(FILE*, freopen, const char* path, const char* mode, FILE* stream) {
  if (!in_view()) return LOCKSTEP_NEXT(freopen)(path, mode, stream);
  return open_stream_by(path == nullptr ? Path("/proc/self/fd/", fileno(stream)).c_str() : path, mode,
                        [&](const char* stored) { return LOCKSTEP_NEXT(freopen)(stored, mode, stream); });
}
LOCKSTEP_ALIAS(freopen64, freopen);

LOCKSTEP_HOOK(int, remove, const char* path) {
  const Result result = unlink_at(AT_FDCWD, path, 0);
  return to_libc(result == -EISDIR ? unlink_at(AT_FDCWD, path, AT_REMOVEDIR) : result);
}

LOCKSTEP_HOOK(int, mkostemps, char* pattern, int suffix, int flags) {
  flags = (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL;
  return to_libc(make_unique(pattern, suffix, [&] { return open_at(AT_FDCWD, pattern, flags, S_IRUSR | S_IWUSR); }));
}
LOCKSTEP_HOOK(int, mkostemp, char* pattern, int flags) { return hook_mkostemps(pattern, 0, flags); }
LOCKSTEP_HOOK(int, mkstemps, char* pattern, int suffix) { return hook_mkostemps(pattern, suffix, 0); }
LOCKSTEP_HOOK(int, mkstemp, char* pattern) { return hook_mkostemps(pattern, 0, 0); }
LOCKSTEP_ALIAS(mkostemps64, mkostemps);
LOCKSTEP_ALIAS(mkostemp64, mkostemp);
LOCKSTEP_ALIAS(mkstemps64, mkstemps);
LOCKSTEP_ALIAS(mkstemp64, mkstemp);

LOCKSTEP_HOOK(char*, mkdtemp, char* pattern) {
  const Result result = make_unique(pattern, 0, [&] { return make_folder_at(AT_FDCWD, pattern, S_IRWXU); });
  return result < 0 ? null_with(result) : pattern;
}

LOCKSTEP_HOOK(FILE*, tmpfile, void) {
  auto name = std::to_array(P_tmpdir "/tmpfXXXXXX");
  const int descriptor = hook_mkstemp(name.data());
  if (descriptor < 0) return nullptr;
  unlink_at(AT_FDCWD, name.data(), 0);
  return fdopen(descriptor, "w+");
}
LOCKSTEP_ALIAS(tmpfile64, tmpfile);

LOCKSTEP_HOOK(char*, realpath, const char* path, char* buffer) {
  if (!in_view()) return LOCKSTEP_NEXT(realpath)(path, buffer);
  const Place place(AT_FDCWD, path, Last::follow);
  if (place.error < 0 || !place.exists()) return null_with(place.error < 0 ? place.error : -ENOENT);
  if (buffer == nullptr) return strdup(place.path.c_str());
  return static_cast<char*>(std::memcpy(buffer, place.path.c_str(), std::strlen(place.path.c_str()) + 1));
}
LOCKSTEP_HOOK(char*, canonicalize_file_name, const char* path) { return hook_realpath(path, nullptr); }
LOCKSTEP_ALIAS(__realpath_chk, realpath);

LOCKSTEP_HOOK(char*, getcwd, char* buffer, std::size_t size) {
  if (buffer != nullptr && size == 0) return null_with(-EINVAL);
  if (size == 0) size = PATH_MAX;
  char* const target = buffer == nullptr ? static_cast<char*>(std::malloc(size)) : buffer;
  const Result result = target == nullptr ? -ENOMEM : working_folder(target, size);
  if (result < 0 && buffer == nullptr) std::free(target);
  return result < 0 ? null_with(result) : target;
}
LOCKSTEP_HOOK(char*, get_current_dir_name, void) { return hook_getcwd(nullptr, 0); }
LOCKSTEP_ALIAS(__getcwd_chk, getcwd);

LOCKSTEP_HOOK(int, statvfs, const char* path, void* status) {
  return to_libc(Place(AT_FDCWD, path, Last::follow).reach([&](int, const char* name) -> Result {
    return LOCKSTEP_NEXT(statvfs)(name, status) == 0 ? 0 : -errno;
  }));
}
LOCKSTEP_ALIAS(statvfs64, statvfs);

LOCKSTEP_HOOK(long, pathconf, const char* path, int name) {
  const Place place(AT_FDCWD, path, Last::follow);
  return LOCKSTEP_NEXT(pathconf)(place.error == 0 && place.diverted ? place.stored().c_str() : path, name);
}

LOCKSTEP_HOOK(int, shm_open, const char* name, int flags, mode_t mode) {
  const SignalsHeld held;
  return LOCKSTEP_NEXT(shm_open)(name, flags, mode);
}

LOCKSTEP_HOOK(int, shm_unlink, const char* name) {
  const SignalsHeld held;
  return LOCKSTEP_NEXT(shm_unlink)(name);
}

LOCKSTEP_HOOK(void*, sem_open, const char* name, int flags, mode_t mode, unsigned value) {
  const SignalsHeld held;
  return LOCKSTEP_NEXT(sem_open)(name, flags, mode, value);
}

LOCKSTEP_HOOK(int, sem_unlink, const char* name) {
  const SignalsHeld held;
  return LOCKSTEP_NEXT(sem_unlink)(name);
}

/// The loader searches by its caller's run path, so this must compile to a jump.
LOCKSTEP_HOOK(void*, dlopen, const char* path, int flags) { return LOCKSTEP_NEXT(dlopen)(library_path(path), flags); }

}  // namespace lockstep::private_files
