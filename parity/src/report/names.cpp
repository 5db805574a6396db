#include <array>

#include "lockstep/parity/report.hpp"

namespace lockstep::parity {

std::string_view to_string(Verdict verdict) {
  constexpr std::array<std::string_view, 3> names{"identical", "rounding", "diverged"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string_view to_string(CauseKind kind) {
  constexpr std::array<std::string_view, 12> names{"phase",         "attribute", "constant",    "structure",
                                                   "state-write",   "random",    "stale-trace", "kernel",
                                                   "initial-state", "data",      "gradient",    "precision"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(HealthKind kind) {
  constexpr std::array<std::string_view, 5> names{"collapse", "non-finite", "vanishing-gradient", "stale-statistics",
                                                  "precision"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(Evidence evidence) {
  constexpr std::array<std::string_view, 4> names{"replay", "rerun", "measurement", "none"};
  return names.at(static_cast<std::size_t>(evidence));
}

std::string_view to_string(EditKind kind) {
  constexpr std::array<std::string_view, 3> names{"lines", "argument", "variable"};
  return names.at(static_cast<std::size_t>(kind));
}

}  // namespace lockstep::parity
