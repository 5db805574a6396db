#pragma once

#include "compare/fidelity.hpp"
#include "diagnosis/findings.hpp"

namespace lockstep::parity::script {

/// Finds the places where one script's rounding does damage. Each is shown by a replay in f64 in which that place alone
/// runs in its real format, or by holding a real update against the exact one.
class PrecisionSearch {
 public:
  /// Of the script's latest turn. The findings hold a `Rounding`.
  std::vector<Finding> find(const Script& script, const Fidelity& fidelity);

  /// A line of the user's and of a library's, whether in the backward pass, and an op.
  using Place = std::tuple<Source, Source, bool, std::string_view>;

 private:
  /// The places whose error has been looked into, and how large it was then.
  std::map<Place, double> examined_;
};

/// How much of the harm that a `Rounding` of this kind does the side has too, from whatever cause.
double harm_like(const Rounding& rounding, const Script& script, const Fidelity& fidelity);

}  // namespace lockstep::parity::script
