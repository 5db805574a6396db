#include <array>

#include "lockstep/parity/report.hpp"

namespace lockstep::parity {

std::string_view to_string(Verdict verdict) {
  constexpr std::array<std::string_view, 3> names{"identical", "rounding", "diverged"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string_view to_string(CauseKind kind) {
  constexpr std::array<std::string_view, 11> names{"phase",         "attribute", "constant",    "structure",
                                                   "state-write",   "random",    "stale-trace", "kernel",
                                                   "initial-state", "data",      "gradient"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(HealthKind kind) {
  constexpr std::array<std::string_view, 4> names{"collapse", "non-finite", "vanishing-gradient", "stale-statistics"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string_view to_string(Evidence evidence) { return evidence == Evidence::replay ? "replay" : "recomputation"; }

}  // namespace lockstep::parity
