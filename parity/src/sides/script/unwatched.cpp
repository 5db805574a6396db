#include "sides/script/unwatched.hpp"

#include <fstream>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity::script {
namespace {

using detail::text;

/// As source or as bytecode.
bool starts_framework(const std::filesystem::path& file) {
  std::filesystem::path package = file.parent_path();
  if (package.filename() == "__pycache__") package = package.parent_path();
  const std::string name = package.filename();
  return file.filename().native().starts_with("__init__.") &&
         (name == "torch" || name == "tensorflow" || name == "keras");
}

/// The option that keeps the adapter out of a Python which runs a script or a module.
std::optional<char> isolating_option(pid_t process) {
  std::ifstream arguments(text("/proc/", process, "/cmdline"));
  std::string argument;
  std::getline(arguments, argument, '\0');
  if (!std::filesystem::path(argument).filename().native().starts_with("python")) return std::nullopt;
  std::optional<char> found;
  while (std::getline(arguments, argument, '\0') && argument.starts_with('-')) {
    if (argument.starts_with("--")) continue;
    // The rest of the word, or else the next word, is the value of one of these.
    const std::size_t valued = argument.find_first_of("cmWX");
    if (const std::size_t place = argument.find_first_of("IES"); place < valued) found = argument[place];
    if (valued == std::string::npos) continue;
    if (argument[valued] == 'c') return std::nullopt;
    if (argument[valued] == 'm') break;
    if (valued + 1 == argument.size()) std::getline(arguments, argument, '\0');
  }
  return found;
}

/// Whether the command does nothing but run this process's script.
bool is_whole_command(pid_t process, const std::string& command) {
  if (command.find_first_of(";&|`\n") != std::string::npos) return false;
  std::ifstream arguments(text("/proc/", process, "/cmdline"));
  for (std::string argument; std::getline(arguments, argument, '\0');) {
    if (argument.ends_with(".py")) return command.find(argument) != std::string::npos;
  }
  return false;
}

}  // namespace

std::optional<std::string> UnwatchedImports::find(const std::string& command) {
  for (const auto& [process, version] : old_pythons()) {
    if (is_whole_command(process, command)) return too_old(process);
  }
  for (const View::Reading& reading : view_.readings_from(position_)) {
    if (!starts_framework(reading.file)) continue;
    if (std::optional<std::string> reason = too_old(reading.process)) return reason;
    if (const std::optional<char> option = isolating_option(reading.process))
      return text("it runs Python with -", *option, ", which keeps the check out");
  }
  return std::nullopt;
}

std::map<pid_t, std::string> UnwatchedImports::old_pythons() const {
  std::map<pid_t, std::string> versions;
  std::ifstream notes(folder_ / "too-old");
  for (pid_t process = 0; notes >> process;) notes >> versions[process];
  return versions;
}

std::optional<std::string> UnwatchedImports::too_old(std::optional<pid_t> process) const {
  for (const auto& [noted, version] : old_pythons()) {
    if (noted == process.value_or(noted))
      return text("it runs Python ", version, ", and the check needs 3.10 or later");
  }
  return std::nullopt;
}

}  // namespace lockstep::parity::script
