// Starting programs: the view's files are found, and the child stays in the view.
#include "programs.hpp"

#include <alloca.h>
#include <elf.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>

#include "calls.hpp"
#include "environment.hpp"
#include "hook.hpp"
#include "permissions.hpp"

namespace lockstep::private_files {
namespace {

using Strings = char* const*;

/// As in the kernel.
constexpr int most_interpreters = 4;
constexpr std::size_t longest_first_line = 256;

std::size_t length_of(Strings strings) {
  std::size_t length = 0;
  while (strings != nullptr && strings[length] != nullptr) ++length;
  return length;
}

/// Whether the library is loaded into a program, or the supervisor gets its calls.
bool stays_in_view(const Descriptor& file) {
  Elf64_Ehdr header{};
  kernel(SYS_pread64, *file, &header, sizeof header, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return false;
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    kernel(SYS_pread64, *file, &segment, sizeof segment, header.e_phoff + index * header.e_phentsize);
    if (segment.p_type == PT_INTERP) return true;
  }
  struct stat status{};
  return status_of(Path(settings().folder, "/", layout::supervised).c_str(), status) == 0;
}

/// The loader has no loader of its own, and Python and Triton ask the static ldconfig for its list of libraries.
bool is_harmless(std::string_view name, Strings arguments) {
  return name.starts_with("ld-linux") ||
         (name.starts_with("ldconfig") && length_of(arguments) == 2 && std::string_view(arguments[1]) == "-p");
}

Result refuse(const Place& program) {
  const Path message(
      program.path,
      " was not started: it is linked statically, and this kernel can neither make its writes private nor stop them\n");
  log_to(layout::refusals, message.text());
  kernel(SYS_write, STDERR_FILENO, message.c_str(), message.size());
  return -EPERM;
}

char* skip_blanks(char* text) { return text + std::strspn(text, " \t"); }

/// Calls `run(path, arguments)` with what the kernel must be given. It reads a script's first line as the kernel would,
/// because the interpreter may be private too, and must be told the script's path in the view.
template <class Run>
Result with_program(int folder, const char* path, Strings arguments, const Run& run, int depth = 0) {
  const Place program(folder, path, Last::follow);
  if (const Result result = check_access(program, X_OK); result < 0) return result;
  const Path stored = program.stored();
  const bool as_given = !program.diverted && (folder == AT_FDCWD || path[0] == '/');
  std::array<char, longest_first_line + 1> line{};
  if (program.type == S_IFREG || program.type == S_IFLNK) {
    const Descriptor file(stored.c_str(), O_RDONLY);
    kernel(SYS_read, *file, line.data(), longest_first_line);
    const bool escapes = !file || (std::string_view(line.data()).starts_with(ELFMAG) && !stays_in_view(file));
    if (escapes && !has_setting(layout::Setting::backstop) && !is_harmless(name_of(program.path.text()), arguments))
      return refuse(program);
  }
  if (line[0] != '#' || line[1] != '!') return run(as_given ? path : stored.c_str(), arguments);
  if (depth == most_interpreters) return -ELOOP;

  char* end = &line[std::strcspn(line.data(), "\n")];
  while (end[-1] == ' ' || end[-1] == '\t') --end;
  *end = '\0';
  char* const interpreter = skip_blanks(&line[2]);
  if (*interpreter == '\0') return -ENOEXEC;
  end = interpreter + std::strcspn(interpreter, " \t");
  char* const option = skip_blanks(end);
  const bool has_option = *option != '\0';
  *end = '\0';
  const std::size_t length = length_of(arguments);
  auto** const longer = static_cast<char**>(alloca((length + 4) * sizeof(char*)));
  char** next = longer;
  *next++ = interpreter;
  if (has_option) *next++ = option;
  *next++ = const_cast<char*>(folder == AT_FDCWD ? path : program.path.c_str());
  *(length > 1 ? std::copy_n(arguments + 1, length - 1, next) : next) = nullptr;
  return with_program(AT_FDCWD, interpreter, longer, run, depth + 1);
}

/// Calls `run(path, arguments, environment)`.
template <class Run>
Result start(int folder, const char* path, Strings arguments, Strings environment, const Run& run) {
  if (!in_view()) return run(path, arguments, environment);
  char** restored =
      restore_environment(environment, static_cast<char**>(alloca(room_to_restore(environment) * sizeof(char*))));
  return with_program(folder, path, arguments,
                      [&](const char* stored, Strings all) { return run(stored, all, restored); });
}

/// Calls `attempt` with each place on the PATH, until the program is there.
template <class Attempt>
Result search(const char* name, const Attempt& attempt) {
  if (name[0] == '\0' || std::strchr(name, '/') != nullptr) return attempt(name);
  const char* variable = value_in(environ, "PATH");
  std::string_view folders = variable == nullptr ? "/bin:/usr/bin" : variable;
  Result failure = -ENOENT;
  for (auto count = std::ranges::count(folders, ':'); count >= 0; --count) {
    const std::string_view folder = take_until(folders, ':');
    const Result result = attempt(Path(folder.empty() ? "." : folder, "/", name).c_str());
    if (result == -EACCES) failure = result;
    if (result != -EACCES && result != -ENOENT && result != -ENOTDIR) return result;
  }
  return failure;
}

Result execute_or_use_shell(const char* path, Strings arguments, Strings environment) {
  const Result result = execute_at(AT_FDCWD, path, arguments, environment, 0);
  if (result != -ENOEXEC) return result;
  const std::size_t length = length_of(arguments);
  auto** const longer = static_cast<const char**>(alloca((length + 3) * sizeof(char*)));
  longer[0] = "/bin/sh";
  longer[1] = path;
  *(length > 1 ? std::copy_n(arguments + 1, length - 1, longer + 2) : longer + 2) = nullptr;
  return execute_at(AT_FDCWD, longer[0], const_cast<Strings>(longer), environment, 0);
}

/// Calls `use` with the arguments of `execl` as an array, and leaves `rest` behind their null pointer.
template <class Use>
int with_array(char* first, va_list* rest, const Use& use) {
  va_list counted;
  va_copy(counted, *rest);
  std::size_t length = 0;
  for (const char* each = first; each != nullptr; each = va_arg(counted, char*)) ++length;
  va_end(counted);
  auto** const arguments = static_cast<char**>(alloca((length + 1) * sizeof(char*)));
  arguments[0] = first;
  for (std::size_t index = 1; index <= length; ++index) arguments[index] = va_arg(*rest, char*);
  return use(arguments);
}

using Actions = posix_spawn_file_actions_t;

/// libc carries out a spawn's actions by inner calls, so their paths are settled as they are added. This is the folder
/// that the thread's latest actions change to.
constinit thread_local const Actions* moved_actions = nullptr;
constinit thread_local std::array<char, PATH_MAX + 1> moved_to{};

void note_move(const Actions* actions, const Path& folder) {
  moved_actions = actions;
  std::copy_n(folder.c_str(), std::strlen(folder.c_str()) + 1, moved_to.data());
}

Path as_child_sees(const Actions* actions, const char* path) {
  const bool moved = in_view() && actions != nullptr && actions == moved_actions && path[0] != '/';
  return moved ? Path(moved_to.data(), "/", path) : Path(path);
}

}  // namespace

Result execute_at(int folder, const char* path, Strings arguments, Strings environment, int flags) {
  if (!in_view()) return kernel(SYS_execveat, folder, path, arguments, environment, flags);
  if (path == nullptr) return -EFAULT;
  if (path[0] == '\0' && (flags & AT_EMPTY_PATH) != 0)
    return execute_at(AT_FDCWD, Path("/proc/self/fd/", folder).c_str(), arguments, environment, 0);
  return start(folder, path, arguments, environment, [](const char* stored, Strings all, Strings variables) {
    return kernel(SYS_execve, stored, all, variables);
  });
}

LOCKSTEP_HOOK(int, execveat, int folder, const char* path, Strings arguments, Strings environment, int flags) {
  return to_libc(execute_at(folder, path, arguments, environment, flags));
}
LOCKSTEP_HOOK(int, execve, const char* path, Strings arguments, Strings environment) {
  return hook_execveat(AT_FDCWD, path, arguments, environment, 0);
}
LOCKSTEP_HOOK(int, fexecve, int descriptor, Strings arguments, Strings environment) {
  return hook_execveat(descriptor, "", arguments, environment, AT_EMPTY_PATH);
}
LOCKSTEP_HOOK(int, execv, const char* path, Strings arguments) { return hook_execve(path, arguments, environ); }
LOCKSTEP_HOOK(int, execvpe, const char* name, Strings arguments, Strings environment) {
  return to_libc(search(name, [&](const char* path) { return execute_or_use_shell(path, arguments, environment); }));
}
LOCKSTEP_HOOK(int, execvp, const char* name, Strings arguments) { return hook_execvpe(name, arguments, environ); }

LOCKSTEP_HOOK(int, execl, const char* path, char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, &rest, [&](Strings arguments) { return hook_execv(path, arguments); });
  va_end(rest);
  return result;
}

LOCKSTEP_HOOK(int, execlp, const char* name, char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = with_array(first, &rest, [&](Strings arguments) { return hook_execvp(name, arguments); });
  va_end(rest);
  return result;
}

LOCKSTEP_HOOK(int, execle, const char* path, char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result =
      with_array(first, &rest, [&](Strings arguments) { return hook_execve(path, arguments, va_arg(rest, Strings)); });
  va_end(rest);
  return result;
}

LOCKSTEP_HOOK(int, posix_spawn, pid_t* child, const char* path, const Actions* actions,
              const posix_spawnattr_t* attributes, Strings arguments, Strings environment) {
  const auto spawn = [&](const char* stored, Strings all, Strings variables) -> Result {
    return -LOCKSTEP_NEXT(posix_spawn)(child, stored, actions, attributes, all, variables);
  };
  return static_cast<int>(-start(AT_FDCWD, as_child_sees(actions, path).c_str(), arguments, environment, spawn));
}

LOCKSTEP_HOOK(int, posix_spawnp, pid_t* child, const char* name, const Actions* actions,
              const posix_spawnattr_t* attributes, Strings arguments, Strings environment) {
  return static_cast<int>(-search(name, [&](const char* path) -> Result {
    return -hook_posix_spawn(child, path, actions, attributes, arguments, environment);
  }));
}

LOCKSTEP_HOOK(int, posix_spawn_file_actions_init, Actions* actions) {
  if (actions == moved_actions) moved_actions = nullptr;
  return LOCKSTEP_NEXT(posix_spawn_file_actions_init)(actions);
}

LOCKSTEP_HOOK(int, posix_spawn_file_actions_addopen, Actions* actions, int descriptor, const char* path, int flags,
              mode_t mode) {
  const auto add = LOCKSTEP_NEXT(posix_spawn_file_actions_addopen);
  const Path seen = as_child_sees(actions, path);
  const Place place(AT_FDCWD, seen.c_str(), last_for_opening(flags));
  if (place.real && !place.diverted) return add(actions, descriptor, path, flags, mode);
  Path stored;
  const Result result = prepare_opening(place, flags, stored);
  return result < 0 ? static_cast<int>(-result) : add(actions, descriptor, stored.c_str(), flags, mode);
}

LOCKSTEP_HOOK(int, posix_spawn_file_actions_addchdir_np, Actions* actions, const char* path) {
  const auto add = LOCKSTEP_NEXT(posix_spawn_file_actions_addchdir_np);
  if (!in_view()) return add(actions, path);
  const Path seen = as_child_sees(actions, path);
  const Place place(AT_FDCWD, seen.c_str(), Last::follow);
  if (place.error < 0) return static_cast<int>(-place.error);
  note_move(actions, place.path);
  return add(actions, place.stored().c_str());
}

LOCKSTEP_HOOK(int, posix_spawn_file_actions_addfchdir_np, Actions* actions, int descriptor) {
  if (Path folder; kernel_path_of(descriptor, folder) >= 0) note_move(actions, folder);
  return LOCKSTEP_NEXT(posix_spawn_file_actions_addfchdir_np)(actions, descriptor);
}

LOCKSTEP_HOOK(int, system, const char* command) {
  restore_own_environment();
  return LOCKSTEP_NEXT(system)(command);
}

LOCKSTEP_HOOK(FILE*, popen, const char* command, const char* mode) {
  restore_own_environment();
  return LOCKSTEP_NEXT(popen)(command, mode);
}

}  // namespace lockstep::private_files
