#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep::parity::script {

struct ModelSize {
  std::int64_t weights = 0;
  std::int64_t bytes = 0;
  /// How many of the weights get gradients.
  std::int64_t trained = 0;
};

/// In bytes.
struct Room {
  double disk = 0;
  double memory = 0;
};

/// What the shadow of one side takes beside the script itself, without its activations.
Room room_needed(const ModelSize& size);
/// On the file system of the folder, and in this machine or container.
Room room_left(const std::filesystem::path& folder);

}  // namespace lockstep::parity::script
