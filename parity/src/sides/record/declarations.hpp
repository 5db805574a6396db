#pragma once

#include "lockstep/io/safetensors.hpp"
#include "trace/observations.hpp"

// What the Python recorder says of a step, in Lockstep's conventions.
namespace lockstep::parity::declared {

using Settings = std::map<std::string, DeclaredValue>;

/// One call of a layer; or, where calls were not recorded, the layer.
struct LayerCall {
  std::string path;
  std::string kind;
  Settings settings;
  /// Empty where the layer has none, or it is not known.
  std::string phase;
  Source source;
  /// The line that chose the phase, where that is another one.
  Source phase_source;
  /// The output's key in the record, if it is there.
  std::optional<Key> output;
  /// The channels of the flattened image that the recorder took a PyTorch Linear's input for; 0 for other layers.
  std::int64_t flattened = 0;
};

struct Update {
  std::string kind;
  Settings settings;
  Source source;
  std::vector<std::string> parameters;
};

struct Declarations {
  std::vector<LayerCall> layers;
  std::vector<Update> updates;
  /// Whether there was metadata in another form than the recorder's, which is then left out.
  bool unreadable = false;
};

Declarations read_declarations(const Metadata& metadata);

struct Replacement {
  /// The largest difference over the largest value.
  double relative = 0;
  /// Whether the run's own were the same examples or draws, but scaled or shifted.
  bool is_altered = false;
};
/// The tensors of its own that a following run was given the other record's for.
std::map<Key, Replacement> read_replacements(const Metadata& metadata);

/// Empty for a setting that is not declared.
DeclaredValue setting(const Settings& settings, const std::string& key);
/// The keys that both declare, with different values.
std::vector<std::string> differing(const Settings& left, const Settings& right);

}  // namespace lockstep::parity::declared
