#include "sides/script/version.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"
#include "sides/script/installed.hpp"
#include "sides/script/workspace.hpp"

namespace lockstep::parity::script {
namespace {

constexpr std::uintmax_t largest_text_file = std::uintmax_t{4} << 20;

std::string bytes_of(const std::filesystem::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

/// Returns its output. It is an `Error` with `purpose` if git fails.
std::string git(const std::filesystem::path& folder, std::vector<std::string> arguments, const std::string& purpose) {
  arguments.insert(arguments.begin(), {"git", "--no-optional-locks", "-C", folder.string()});
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(), [](std::string& each) { return each.data(); });
  const std::array outputs{checked(memfd_create("output", MFD_CLOEXEC), "run git"),
                           checked(memfd_create("errors", MFD_CLOEXEC), "run git")};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, outputs[0], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, outputs[1], STDERR_FILENO);
  pid_t process = 0;
  const int failure = posix_spawnp(&process, "git", &files, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  if (failure == 0) waitpid(process, &status, 0);
  std::string output = bytes_of(detail::text("/proc/self/fd/", outputs[failure == 0 && status == 0 ? 0 : 1]));
  for (const int file : outputs) close(file);
  if (failure != 0) throw Error(detail::text("cannot ", purpose, ": git cannot be run"));
  if (status != 0) throw Error(detail::text("cannot ", purpose, ": ", output.substr(0, output.find('\n'))));
  return output;
}

void add_revision(Version& version) {
  const std::string purpose = "use the revision " + version.revision;
  const auto line_of = [&](const std::filesystem::path& folder, std::vector<std::string> arguments) {
    const std::string output = git(folder, std::move(arguments), purpose);
    return output.substr(0, output.size() - 1);
  };
  const std::filesystem::path inside = (version.folder() / version.command.script_file).parent_path();
  const std::filesystem::path top = canonical(std::filesystem::path(
      line_of(is_directory(inside) ? inside : version.folder(), {"rev-parse", "--show-toplevel"})));
  const std::string tree = line_of(top, {"rev-parse", "--verify", "--end-of-options", version.revision + "^{tree}"});
  // Each is ":old-mode new-mode old-object new-object status", and then its path.
  const std::string changes =
      git(top, {"diff-index", "-z", "--no-renames", "--ignore-submodules=dirty", tree}, purpose);
  for (std::string_view rest = changes; !rest.empty();) {
    const std::vector<std::string> fields = words_of(detail::take_until(rest, '\0'));
    const std::string name(detail::take_until(rest, '\0'));
    const auto content = [&] { return git(top, {"cat-file", "--filters", "--path=" + name, fields.at(2)}, purpose); };
    std::error_code error;
    if (fields.at(0) == ":000000") {
      version.files[top / name] = std::nullopt;
    } else if (fields[0].starts_with(":100")) {
      version.files[top / name] = content();
    } else if (fields[0] != ":120000" || read_symlink(top / name, error) != content()) {
      throw Error(detail::text("cannot ", purpose, ": its ", name, " is a link or a submodule that has changed since; ",
                               "check it out with git worktree add, and name that folder"));
    }
  }
}

}  // namespace

std::filesystem::path Version::folder() const {
  const std::filesystem::path whole = weakly_canonical(std::filesystem::current_path() / command.folder);
  return whole.has_filename() || !whole.has_relative_path() ? whole : whole.parent_path();
}

std::optional<std::string> Version::read(const std::filesystem::path& file) const {
  if (const auto own = files.find(file); own != files.end()) return own->second;
  std::error_code error;
  if (!is_regular_file(file, error) || file_size(file, error) > largest_text_file) return std::nullopt;
  return bytes_of(file);
}

std::string shown_name(const std::filesystem::path& file) {
  const std::filesystem::path name = file.lexically_relative(std::filesystem::current_path());
  return name.native().starts_with("../../..") ? file : name;
}

Version make_version(const std::string& side, const std::string& python, const std::filesystem::path& folder,
                     const std::string& revision) {
  if (std::error_code error; !side.empty() && is_directory(folder / side, error)) {
    if (!revision.empty()) throw Error(side + " is a capture, which has no other revision");
    const auto capture = std::make_shared<const Capture>(folder / side);
    Command command = parse_command(adapter_folder() / "replayer.py", python, {});
    command.arguments.push_back({"", capture->facts().framework});
    return {.name = capture->facts().name + " in " + side, .command = command, .capture = capture};
  }
  Version version{side, revision, parse_command(side, python, folder)};
  if (!is_directory(version.folder())) throw Error("there is no folder " + version.command.folder.string());
  if (!folder.empty()) version.name += " in " + folder.string();
  if (!revision.empty()) {
    version.name += " at " + revision;
    add_revision(version);
  }
  const std::filesystem::path script = weakly_canonical(version.folder() / version.command.script_file);
  const bool is_there = version.files.contains(script) ? version.files.at(script).has_value() : exists(script);
  if (!is_there && side.find(' ') == std::string::npos) throw Error("there is no file " + version.name);
  return version;
}

}  // namespace lockstep::parity::script
