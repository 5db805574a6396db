#pragma once

#include <cstdint>

#include "layout.hpp"
#include "path.hpp"

namespace lockstep::private_files {

/// The view of this process. All is empty outside one.
struct Settings {
  std::string_view folder;
  /// What precedes a path among the side's own files, and among the marks that hide originals.
  std::string_view files;
  std::string_view hidden;
  std::string_view entries;
  std::uint64_t* changes = nullptr;
};

const Settings& settings();
inline bool in_view() { return !settings().folder.empty(); }

/// Ends the process if the settings cannot be read, since it would otherwise write to the originals.
void enter_view(const char* folder);

/// Calls `visit(kind, text)`; a null byte follows the text.
template <class Visit>
void for_each_setting(const Visit& visit) {
  for (std::string_view rest = settings().entries; !rest.empty();) {
    const std::string_view entry = take_until(rest, '\0');
    visit(static_cast<layout::Setting>(entry[0]), rest_of(entry, 1));
  }
}

bool has_setting(layout::Setting kind, std::string_view text = {});
bool is_real(std::string_view path);
/// Whether real and private files meet below it.
bool holds_boundary(std::string_view path);

/// Null if `environment` lacks the variable.
const char* value_in(char* const* environment, std::string_view name);

/// Appends to one of the view's logs.
void log_to(const char* name, std::string_view entry);

}  // namespace lockstep::private_files
