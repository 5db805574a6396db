#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace lockstep::parity::script {

/// A flag with its values, a `name=value`, or any other word after a script.
struct CommandArgument {
  /// Equal for two that say the same thing, with whatever value.
  std::string name;
  /// As the shell takes it.
  std::string text;
};

/// A side's line for the shell, in parts that can be exchanged: `cd FOLDER && VARIABLES LAUNCHER SCRIPT ARGUMENTS
/// REST`. All but `folder` and `script_file` keep their quotes. What does not have this form is all `launcher`.
struct Command {
  std::filesystem::path folder;
  /// Each as `NAME=value`, in order.
  std::vector<CommandArgument> variables;
  std::string launcher;
  /// A file, or `-m` and a module. The file is from `folder`.
  std::string script;
  std::filesystem::path script_file;
  std::vector<CommandArgument> arguments;
  std::string rest;

  /// To run in `folder`.
  std::string text() const;
};

/// `side` is a .py file, with or without arguments, which `python` then runs, or else a whole command. It starts in
/// `folder`.
Command parse_command(const std::string& side, const std::string& python, const std::filesystem::path& folder);

/// The words of a text, without their quotes.
std::vector<std::string> words_of(std::string_view text);

}  // namespace lockstep::parity::script
