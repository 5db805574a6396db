#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "lockstep/parity/report.hpp"

// A secret is the value of a variable, flag or assignment whose name says token, key, secret or password. One that has
// been seen, or is in the environment, is from then on masked under any name and in any text of this process.
namespace lockstep::parity {

enum class Syntax {
  /// Commands, messages and configuration, where a value needs no quotes.
  words,
  /// Source, where only a literal is a value: `key = project(x)` holds no secret.
  code,
};

void note_secrets(std::string_view text, Syntax syntax);
/// In the source and configuration files among these, outside installed packages.
void note_secrets_in(const std::set<std::filesystem::path>& files);

/// Keeps the line breaks.
std::string without_secrets(std::string_view text, Syntax syntax);
/// For our own sentences, whose `KEY=VALUE` is none.
std::string without_noted_secrets(std::string text);
Report without_secrets(Report report);

}  // namespace lockstep::parity
