#pragma once

#include <list>

#include "sides/script/script.hpp"

// Two scripts need have no name in common, so what is compared with what is settled by the values.
namespace lockstep::parity::script {

struct Result {
  Key key;
  /// Empty on a side that lacks it.
  Both<std::vector<Value>> values;
  /// Whose they are; null for a loss, and for tensors that are regrouped.
  Both<const StateTensor*> tensors{};
  /// Whether it is an average of weights that was paired as a leftover.
  bool is_average = false;
  /// Of an output or a prediction: a hash of its real values, its line, and its step and first row there.
  Both<std::int64_t> bits{};
  Both<Source> lines;
  Both<std::pair<std::int64_t, std::int64_t>> places;
};

using StateTensors = std::list<const StateTensor*>;

struct Matches {
  std::vector<Result> results;
  /// State that is neither among the results nor feeds one.
  Both<std::set<std::string>> uncompared;
  /// The names of the layers' tensors that were paired, and of those that were regrouped.
  std::vector<Both<std::string>> pairs;
  Both<std::set<std::string>> regrouped;
};

/// Whether two tensors are the same, as far as it takes to pair them.
bool alike(const Sketch& left, const Sketch& right);
/// Zeros and ones say nothing of whose they are.
bool is_uniform(const Sketch& tensor);
bool is_in_trained_model(const Step& step, const StateTensor& tensor);

/// The losses, and each gradient, weight, slot and other state that either script's turn has written or that no loss
/// would show, under the left's names.
Matches pair_results(const Both<const Script*>& scripts, bool by_name = false);
/// Adds what models of one size have given for equal inputs, where both sides have called them without gradients.
void pair_predictions(const Both<const Script*>& scripts, Matches& matches);
/// What two tails have changed, paired as it was in the `last` step.
Matches pair_tails(const Both<const Script*>& scripts, const Matches& last);

/// The script's trace, with a result node for each of `results`.
Trace with_results(Trace trace, const std::vector<Result>& results, Which side);

/// The same computation in a form that lines up with the other side's: each value is a node's first output, parameters
/// are read under their common names, and a node's place says which code ran it, in words that do not depend on where
/// in its file that code stands.
Trace for_alignment(const Script& script, const std::vector<Result>& results, Which side);

/// The `Place::path` that `for_alignment` gives a node.
std::string_view code_of(const Node& node);

}  // namespace lockstep::parity::script
