#include "sides/record/notes.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "lockstep/error.hpp"

namespace lockstep::parity {
namespace {

using nlohmann::json;

/// The recorder nests five levels, and printing a value takes stack for each.
constexpr int deepest = 8;

std::string text_at(const json& entry, const char* key) {
  return entry.contains(key) && !entry[key].is_null() ? entry[key].get<std::string>() : "";
}

json entries(const Metadata& metadata, const char* key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return json::array();
  return json::parse(found->second, [](int depth, json::parse_event_t, json&) { return depth <= deepest; });
}

}  // namespace

std::vector<Key> read_output_order(const Metadata& metadata) {
  std::vector<Key> keys;
  try {
    for (const json& entry : entries(metadata, "layers")) keys.push_back(key_of(text_at(entry, "output")));
  } catch (const json::exception&) {
    return {};
  }
  return keys;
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

}  // namespace lockstep::parity
