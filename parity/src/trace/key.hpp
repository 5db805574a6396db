#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::parity {

/// Up to `opt`, in the order in which one update reaches them. `other` holds whatever has no group.
enum class Group { input, output, loss, state, grad, param, opt, random, control, result, other };

/// What any two sides compare, in the order of a report.
inline constexpr std::array standard_groups{Group::loss, Group::grad, Group::state, Group::param, Group::opt};

std::string_view to_string(Group group);
std::optional<Group> group_named(std::string_view name);

/// Names a tensor of a step. In records and reports it reads "grad/critic/conv/kernel", or "loss/d#2".
struct Key {
  Group group = Group::other;
  std::string path;
  /// Which of several within one step.
  int occurrence = 1;

  friend auto operator<=>(const Key&, const Key&) = default;
};

Key key_of(std::string_view name);
std::string to_string(const Key& key);
/// All after the group, with the occurrence.
std::string path_of(const Key& key);
/// "critic/conv" of "grad/critic/conv/kernel". A loss, or a variable of the model itself, stands for itself.
std::string layer_of(const Key& key);
/// That of a parameter's first or later update in a step.
Key gradient_key(const Key& parameter, int occurrence = 1);
/// The parameter that a weight or an optimizer's slot belongs to.
Key parameter_of(const Key& key);

/// Says which tensors are meant.
using Selection = std::function<bool(const Key& key)>;
/// Weights, moving statistics and optimizer state: what two sides are given in common before a step.
bool is_shared_state(const Key& key);
bool is_standard(const Key& key);
/// Whether one of the patterns, in which `*` stands for any text, is the key's whole name.
bool matches(const std::vector<std::string>& patterns, const Key& key);

/// From the path of a layer, a variable or a loss to the one that it is compared under.
using Renames = std::map<std::string, std::string, std::less<>>;
/// Whether the path is, or lies below, one that something is renamed to.
bool is_renamed(const std::string& path, const Renames& renames);
/// With the longest leading part that `renames` has replaced.
std::string renamed(std::string_view path, const Renames& renames);
inline Key renamed(const Key& key, const Renames& renames) {
  return {key.group, renamed(key.path, renames), key.occurrence};
}

}  // namespace lockstep::parity
