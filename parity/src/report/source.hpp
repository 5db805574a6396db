#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/parity/report.hpp"

namespace lockstep::parity {

struct SourceLine {
  std::int64_t number = 0;
  std::string text;
  /// False for the lines around the one that was asked for.
  bool named = false;
};

/// The line at "file:line" with `around` lines on either side, less their common indentation and any secret. A relative
/// path is tried among the side's own files, from the working folder, then from the folders above the program. Empty if
/// the line cannot be read.
std::vector<SourceLine> read_source(std::string_view place, int around, const SideSummary& side = {});

/// The side whose file a cause's `source` is in.
const SideSummary& side_of_source(const Report& report, const Cause& cause);
const SideSummary& side_of_source(const Report& report, const HealthFinding& finding);

}  // namespace lockstep::parity
