#include "trace/key.hpp"

#include <algorithm>
#include <charconv>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity {
namespace {

constexpr std::array<std::string_view, 10> group_names{"input", "output", "loss",   "state",   "grad",
                                                       "param", "opt",    "random", "control", "result"};

std::string without_last_part(const std::string& path) { return path.substr(0, path.rfind('/')); }

bool is_match(std::string_view pattern, std::string_view name) {
  std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  for (star = pattern.find('*'); star != std::string_view::npos; star = pattern.find('*')) {
    const std::size_t place = name.find(pattern.substr(0, star));
    if (place == std::string_view::npos) return false;
    name.remove_prefix(place + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

}  // namespace

std::string_view to_string(Group group) { return group_names.at(static_cast<std::size_t>(group)); }

std::optional<Group> group_named(std::string_view name) {
  const auto* found = std::ranges::find(group_names, name);
  return found == group_names.end() ? std::nullopt : std::optional(static_cast<Group>(found - group_names.begin()));
}

Key key_of(std::string_view name) {
  std::string_view path = name;
  const std::optional<Group> group = group_named(detail::take_until(path, '/'));
  if (!group || path.empty()) return {Group::other, std::string(name)};
  int occurrence = 0;
  const std::size_t mark = path.rfind('#');
  if (mark != std::string_view::npos) std::from_chars(path.data() + mark + 1, path.data() + path.size(), occurrence);
  if (occurrence < 2 || path.substr(mark + 1) != std::to_string(occurrence)) return {*group, std::string(path)};
  return {*group, std::string(path.substr(0, mark)), occurrence};
}

std::string path_of(const Key& key) {
  return key.occurrence == 1 ? key.path : detail::text(key.path, '#', key.occurrence);
}

std::string to_string(const Key& key) {
  return key.group == Group::other ? path_of(key) : detail::text(key.group, '/', path_of(key));
}

std::string layer_of(const Key& key) {
  if (key.group == Group::loss || key.group == Group::input || key.group == Group::result) return to_string(key);
  if (key.group == Group::output) return key.path;
  return without_last_part(key.group == Group::opt ? without_last_part(key.path) : key.path);
}

Key gradient_key(const Key& parameter, int occurrence) {
  if (occurrence == 1) return {Group::grad, parameter.path, parameter.occurrence};
  return {Group::grad, path_of(parameter), occurrence};
}

Key parameter_of(const Key& key) {
  return key.group == Group::opt ? Key{Group::param, without_last_part(key.path)} : key;
}

bool is_shared_state(const Key& key) {
  return key.group == Group::param || key.group == Group::state || key.group == Group::opt;
}

bool is_standard(const Key& key) { return std::ranges::count(standard_groups, key.group) > 0; }

bool matches(const std::vector<std::string>& patterns, const Key& key) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return is_match(pattern, to_string(key)); });
}

bool is_renamed(const std::string& path, const Renames& renames) {
  return std::ranges::any_of(renames,
                             [&](const auto& rename) { return (path + '/').starts_with(rename.second + '/'); });
}

std::string renamed(std::string_view path, const Renames& renames) {
  for (std::size_t end = path.size(); end > 0 && end != std::string_view::npos; end = path.rfind('/', end - 1)) {
    const auto found = renames.find(path.substr(0, end));
    if (found != renames.end()) return detail::text(found->second, path.substr(end));
  }
  return std::string(path);
}

}  // namespace lockstep::parity
