#include "environment.hpp"

#include <alloca.h>
#include <unistd.h>

#include <cstdlib>

#include "settings.hpp"

namespace lockstep::private_files {
namespace {

using layout::Setting;

std::size_t count_of(char* const* environment) {
  std::size_t count = 0;
  while (environment != nullptr && environment[count] != nullptr) ++count;
  return count;
}

bool holds_item(std::string_view list, std::string_view item) {
  while (!list.empty()) {
    if (take_until(list, ':') == item) return true;
  }
  return false;
}

/// Calls `mend(name, head, tail)` for each variable that must become those two parts, with a colon between them.
template <class Mend>
void for_each_repair(char* const* environment, const Mend& mend) {
  for_each_setting([&](Setting kind, std::string_view wanted) {
    if (kind != Setting::fallback && kind != Setting::first_item && kind != Setting::last_item) return;
    const std::string_view name = take_until(wanted, '=');
    const char* found = value_in(environment, name);
    const std::string_view value = found == nullptr ? "" : found;
    if (value.empty()) {
      mend(name, wanted, "");
    } else if (kind == Setting::first_item && first_of(value, value.find(':')) != wanted) {
      mend(name, wanted, value);
    } else if (kind == Setting::last_item && !holds_item(value, wanted)) {
      mend(name, value, wanted);
    }
  });
}

std::size_t count_repairs(char* const* environment) {
  std::size_t count = 0;
  for_each_repair(environment, [&](auto...) { ++count; });
  return count;
}

}  // namespace

std::size_t room_to_restore(char* const* environment) {
  std::size_t letters = 0;
  for_each_repair(environment, [&](std::string_view name, std::string_view head, std::string_view tail) {
    letters += name.size() + head.size() + tail.size() + sizeof "=:";
  });
  return count_of(environment) + count_repairs(environment) + 1 + letters / sizeof(char*) + 1;
}

char** restore_environment(char* const* environment, char** room) {
  char** end = std::copy_n(environment, count_of(environment), room);
  char* letters = reinterpret_cast<char*>(end + count_repairs(environment) + 1);
  for_each_repair(environment, [&](std::string_view name, std::string_view head, std::string_view tail) {
    end = std::remove_if(room, end, [&](std::string_view entry) { return take_until(entry, '=') == name; });
    *end++ = letters;
    for (const std::string_view part : {name, {"="}, head, {tail.empty() ? "" : ":"}, tail})
      letters = std::copy(part.begin(), part.end(), letters);
    *letters++ = '\0';
  });
  *end = nullptr;
  return room;
}

void restore_own_environment() {
  const std::size_t repairs = count_repairs(environ);
  if (repairs == 0) return;
  char** restored = restore_environment(environ, static_cast<char**>(alloca(room_to_restore(environ) * sizeof(char*))));
  // The repaired entries come last.
  std::for_each_n(restored + count_of(restored) - repairs, repairs, [](const char* entry) {
    if (char* copy = strdup(entry)) putenv(copy);
  });
}

}  // namespace lockstep::private_files
