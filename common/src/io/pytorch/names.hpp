#pragma once

#include <array>
#include <string>
#include <vector>

#include "lockstep/io/pytorch.hpp"

namespace lockstep::io {

struct Synonym {
  std::string_view theirs;
  std::string_view ours;
};

inline constexpr std::array<Synonym, 6> synonyms{{{"weight", "kernel"},
                                                  {"weight", "gamma"},
                                                  {"weight", "embeddings"},
                                                  {"bias", "beta"},
                                                  {"running_mean", "moving_mean"},
                                                  {"running_var", "moving_variance"}}};

/// A name on the other side of the map. What the line does not cover has only had its separators changed.
struct Renamed {
  std::string name;
  PyTorchName line;
  /// How much of the given name the line covers.
  std::size_t covered = 0;
  /// Whether that is all of it.
  bool whole = false;
};

/// Refuses a line that makes no sense.
void check_name_map(const std::vector<PyTorchName>& names);

/// By the lines that name the tensor or its innermost module: several where they tie weights, and never none.
std::vector<Renamed> paths_for(std::string_view key, const std::vector<PyTorchName>& names);
/// The same from a path below the module to keys.
std::vector<Renamed> keys_for(std::string_view path, const std::vector<PyTorchName>& names);

}  // namespace lockstep::io
