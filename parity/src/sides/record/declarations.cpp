#include "sides/record/declarations.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "lockstep/detail/text.hpp"

namespace lockstep::parity::declared {
namespace {

using nlohmann::json;

/// Keras keeps some settings in f32.
constexpr double same_number = 2e-7;
/// The recorder nests five levels, and printing a value takes stack for each.
constexpr int deepest = 8;

std::string text_at(const json& entry, const char* key) {
  return entry.contains(key) && !entry[key].is_null() ? entry[key].get<std::string>() : "";
}

/// Reports quote the line, so a record from elsewhere must not be able to name just any file.
Source python_line(const json& entry, const char* key) {
  const std::string place = text_at(entry, key);
  return place.substr(0, place.rfind(':')).ends_with(".py") ? source_of(place) : Source();
}

Settings settings_of(const json& entry) {
  Settings settings;
  for (const auto& [key, value] : entry.at("settings").items()) {
    if (value.is_number()) {
      settings[key] = {detail::text(value.get<double>()), value.get<double>()};
    } else {
      settings[key] = {value.is_string() ? value.get<std::string>() : value.dump(), value == true ? 1.0 : 0.0};
    }
  }
  return settings;
}

json entries(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return json::array();
  return json::parse(found->second, [](int depth, json::parse_event_t, json&) { return depth <= deepest; });
}

}  // namespace

Declarations read_declarations(const Metadata& metadata) {
  Declarations result;
  try {
    for (const json& entry : entries(metadata, "layers")) {
      result.layers.push_back(
          {.path = text_at(entry, "path"),
           .kind = text_at(entry, "kind"),
           .settings = settings_of(entry),
           .phase = text_at(entry, "phase"),
           .source = python_line(entry, "source"),
           .phase_source = python_line(entry, "phase_source"),
           .output = text_at(entry, "output").empty() ? std::nullopt : std::optional(key_of(text_at(entry, "output"))),
           .flattened = entry.value("flattened", std::int64_t{0})});
    }
    for (const json& entry : entries(metadata, "optimizers")) {
      result.updates.push_back({.kind = text_at(entry, "kind"),
                                .settings = settings_of(entry),
                                .source = python_line(entry, "source"),
                                .parameters = entry.at("parameters").get<std::vector<std::string>>()});
    }
  } catch (const json::exception&) {
    return {.unreadable = true};
  }
  return result;
}

std::map<Key, Replacement> read_replacements(const Metadata& metadata) {
  std::map<Key, Replacement> replaced;
  try {
    for (const json& entry : entries(metadata, "replaced")) {
      const json relative = entry.value("relative", json());
      replaced.emplace(
          key_of(text_at(entry, "name")),
          Replacement{relative.is_number() ? relative.get<double>() : HUGE_VAL, entry.value("altered", false)});
    }
  } catch (const json::exception&) {
    throw Error("a record's list of what was replaced is in a form that is not known");
  }
  return replaced;
}

DeclaredValue setting(const Settings& settings, const std::string& key) {
  const auto found = settings.find(key);
  return found == settings.end() ? DeclaredValue{} : found->second;
}

std::vector<std::string> differing(const Settings& left, const Settings& right) {
  std::vector<std::string> keys;
  for (const auto& [key, mine] : left) {
    const auto other = right.find(key);
    if (other == right.end() || other->second.text == mine.text) continue;
    if (std::abs(mine.number - other->second.number) >= same_number * std::abs(mine.number)) keys.push_back(key);
  }
  return keys;
}

}  // namespace lockstep::parity::declared
