#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::parity {

struct SourceLine {
  std::int64_t number = 0;
  std::string text;
  /// False for the lines around the one that was asked for.
  bool named = false;
};

/// The line at "file:line" with `around` lines on either side, less their common indentation and any secret. A relative
/// path is tried from the working folder, then from the folders above the program. Empty if the line cannot be read.
std::vector<SourceLine> read_source(std::string_view place, int around);

}  // namespace lockstep::parity
