#pragma once

#include "sides/script/script.hpp"

// Two scripts need have no name in common, so what is compared with what is settled by the values.
namespace lockstep::parity::script {

struct Result {
  Key key;
  /// Empty on a side that lacks it.
  Both<std::vector<Value>> values;
  /// Whose they are; null for a loss, and for tensors that are regrouped.
  Both<const StateTensor*> tensors{};
};

/// The losses, and each gradient, weight, slot and buffer that either script's turn has written, under the left's
/// names.
std::vector<Result> pair_results(const Both<const Script*>& scripts);

/// The script's trace, with a result node for each of `results`.
Trace with_results(Trace trace, const std::vector<Result>& results, Which side);

/// The same computation in a form that lines up with the other side's: each value is a node's first output, parameters
/// are read under their common names, and a node's place says which code ran it, in words that do not depend on where
/// in its file that code stands.
Trace for_alignment(const Script& script, const std::vector<Result>& results, Which side);

/// The `Place::path` that `for_alignment` gives a node.
std::string_view code_of(const Node& node, const Outline& outline);

}  // namespace lockstep::parity::script
