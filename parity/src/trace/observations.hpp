#pragma once

#include <variant>

#include "lockstep/parity/report.hpp"
#include "trace/turn.hpp"

// What can be said of one side, or of how it was run, without a search. report/ alone turns these into words.
namespace lockstep::parity {

/// Damage that one side's number format does.
struct Rounding {
  enum class Kind {
    error,         ///< a value is off by `number` of its size
    merged,        ///< whole numbers above `number` fall together
    underflow,     ///< the share `number` of some values becomes zero
    overflow,      ///< the share `number` becomes infinite
    stuck,         ///< the share `number` of the weights does not move
    other_update,  ///< an update has `number` times its length
  };

  Kind kind = Kind::error;
  Which side = Which::left;
  /// Such as "bfloat16", and what the user called.
  std::string format;
  std::string op;
  /// Whether it is the conversion of what goes into `op`, or comes out of it.
  bool is_cast = false;
  bool in_backward = false;
  /// Whether the script does not train, so that `harm` is to its outputs.
  bool of_outputs = false;
  /// Whether the update is that of an average of the weights.
  bool of_average = false;
  double number = 0;
  /// How far it alone moves the gradients, or the update, relative to their size.
  double harm = 0;

  bool is_of_update() const { return kind == Kind::stuck || kind == Kind::other_update; }
};

struct ScriptNote {
  enum class Kind {
    shared_draws,
    shared_start,
    other_generators,
    unaudited,
    beyond_capture,
    uncompiled,
    unwatched,
    unjudged_op,
    never_updated,
    ended,
    failed,
    regrouped,
    losses_apart,
    losses_scaled,
    by_hand,
    ranks,
    nothing_compiled,
    no_differences,
    ignored_gradient,
    unseen_write,
    unreproduced,
    unseeded,
    uncompared,
    overflow,
    other_packages,
    first_output,
    output_gap,
    uncompared_outputs,
    tie,
    shared_drift,
    late_doubt,
    fed_back,
    too_many_late,
    listing,
    only_predicts,
    out_of_reruns,
    edits_do_not_mend,
    edits_mend_the_start,
  };
  Kind kind;
  Which side = Which::left;
  std::string name;
  Source source;
  std::int64_t number = 0;
  std::vector<std::string> names;
  std::vector<double> numbers;

  friend bool operator==(const ScriptNote&, const ScriptNote&) = default;
};

/// The op that made a value that is not finite, or the data that brought it into the step.
struct NonFiniteOrigin {
  Place place;
  /// Of a variable or a tensor of the batch.
  std::optional<Key> key;
  bool is_constant = false;
  bool is_nan = false;
  /// For a NaN that was made from an infinity: where that came from.
  std::shared_ptr<const NonFiniteOrigin> infinity;
};

/// Something that is wrong with one side, whatever the other does.
struct Symptom {
  HealthKind kind;
  Key key;
  std::int64_t step = 0;
  /// The level that a loss or gradient had, and the one that it has fallen to.
  double from = 0;
  double to = 0;
  std::vector<std::string> layers;
  Source source;
  std::optional<NonFiniteOrigin> origin;
  Which side = Which::left;
  std::optional<Rounding> rounding;
};

/// What stands beside the verdict.
namespace note {

enum class Hint {
  no_optimizer_state,
  replicas_differ,
  ranks_need_means,
  found_in_one_process,
};
struct CheckpointLacks {
  std::vector<std::string> names;
};
struct EndsFirst {
  Which side;
  std::int64_t step;
};
struct StatesParted {
  std::int64_t after_step;
};
struct GroupLacking {
  Group group;
  Which side;
};
struct Ignored {
  std::set<std::string> patterns;
};
/// A side started from the other's values, though its own were different.
struct Replaced {
  Which side = Which::right;
  std::set<Key> keys;
  /// The largest difference over the largest value, where that is known.
  double relative = 0;
};
struct ReplayFailed {
  std::string error;
};

}  // namespace note

using Note = std::variant<note::Hint, note::CheckpointLacks, note::EndsFirst, note::StatesParted, note::GroupLacking,
                          note::Ignored, note::Replaced, note::ReplayFailed, ScriptNote>;

struct Observations {
  std::vector<Symptom> symptoms;
  std::vector<Note> notes;
};

}  // namespace lockstep::parity
