#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/parity/report.hpp"

namespace lockstep::faults {

enum class Timing {
  fixed,     ///< a layer's or optimizer's option, which holds from the first step
  any_step,  ///< the program changes its ways at some step, and traces again
  captured,  ///< both sides have it, and the host changes it at some step without a new trace
};

/// A way in which a line of a model can be written otherwise.
struct Change {
  std::string_view name;
  /// Absent for a change of form, which computes the same in exact arithmetic.
  std::optional<parity::CauseKind> kind;
  Timing timing = Timing::any_step;
};

struct Place {
  /// The path of the user's layer that holds the line; empty in a step's own body.
  std::string scope;
  int line = 0;
  /// The layer, random source or optimizer that the line makes or calls, if any.
  std::string layer;

  friend bool operator==(const Place&, const Place&) = default;
};

struct Edit {
  Change change;
  Place place;
  std::int64_t from_step = 1;
  /// For a change by degrees: a relative error between 0.001 and 0.5, of either sign.
  double size = 0;
  /// Picks among a change's alternatives.
  unsigned variant = 0;

  double scaled(double value) const { return value * (1 + size); }
  template <class Value>
  Value one_of(std::initializer_list<Value> values) const {
    return values.begin()[variant % values.size()];
  }
};

using Edits = std::vector<Edit>;

/// What an edit adds to a layer's name.
inline constexpr std::string_view name_suffix = "_new";

/// Two programs that were written apart share no source line, so one side's lines can be moved down by this much.
inline constexpr int line_shift = 10000;

/// All that sets one side's program apart.
struct Version {
  Edits edits;
  bool shifted_lines = false;
  /// If given, it collects an edit for every change that the program offers.
  Edits* survey = nullptr;
};

}  // namespace lockstep::faults
