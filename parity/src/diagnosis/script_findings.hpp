#pragma once

#include <string>
#include <vector>

#include "lockstep/parity/report.hpp"
#include "trace/turn.hpp"

// What the checker can find in scripts. Names and values are as the scripts' own language writes them.
namespace lockstep::parity {

struct HostSetting {
  std::string name;
  Both<std::string> values;
};

/// One small change to an op of one side, with which a replay has given the other side's values.
struct Remedy {
  enum class Kind {
    other_reduction,
    other_sign,
    other_setting,
    left_out,
    exchanged,
    other_factor,
    other_op,
    other_operand
  };

  Kind kind;
  Which side;
  std::string op;
};

struct ScriptDifference {
  enum class Kind {
    settings,     ///< of the layer, optimizer or function `owner`
    convention,   ///< a setting of `owner` in two frameworks, each in its own terms
    layer_class,  ///< `names` has each side's
    optimizer_class,
    phase,         ///< `side` is the one that is not training
    ops,           ///< `names` has each side's, and may be empty on one
    operand,       ///< `owner` is given another tensor; `names` says what made each
    data,          ///< `names` says what each side has
    distribution,  ///< of a draw; `names` has each side's
    seed,
    draw_order,       ///< `side` has drawn numbers that the other has not
    gradient_stop,    ///< on `side`, by `owner`
    gradient_kept,    ///< `side` adds to the gradient of an earlier step
    gradient_rule,    ///< the backward passes differ; `names` has each side's ops
    not_updated,      ///< `side` leaves the parameter `owner` alone
    optimizer_state,  ///< `side` does not go on from the state that the other does
    recomputed,       ///< `side` writes statistics again when it recomputes `owner`
    redrawn,          ///< `side` draws other numbers when it recomputes `owner`
    further_call,     ///< `side` updates the statistics of `owner` in a call where the other does not
    part_weights,     ///< `side` splits the batch; `numbers` has each part's weight on each side
    mixes_examples,   ///< `side` splits the batch, and `owner` works across it
    other_examples,   ///< `side` splits the batch, into parts that are not the other's examples
    unreduced,        ///< `side` runs on ranks, and no collective lies between their gradients and the update
    loader,           ///< other batches, from loaders with other `settings`
    broadcast,        ///< `owner` on `side` spreads two shapes to a third; `names` has the three
    scaled_loss,      ///< `side` multiplies its loss by `factor`; `owner`, if any, takes the gradients before they are
                      ///< divided
    untied,           ///< `side` trains the two `names` apart, which are one tensor on the other
    wrong_gradient,   ///< of `owner`; `numbers` has the slopes by the backward pass and by differences
    inaccurate,       ///< `owner` on `side`; `numbers` has its error and its noise, relative to its size
  };
  /// What the difference is part of.
  enum class Stage { step, first_values, data };
  /// Why a parameter is not updated.
  enum class Idle { absent, frozen, no_gradient, no_optimizer };

  Kind kind;
  std::string owner;
  std::vector<HostSetting> settings;
  Both<std::vector<std::string>> names;
  Which side = Which::right;
  Both<std::vector<double>> numbers;
  Stage stage = Stage::step;
  /// If the right's result there is a multiple of the left's.
  std::optional<double> factor;
  /// Whether it has the left's elements in another order.
  bool reordered = false;
  /// Of ops that only one side seems to run: whether the other runs that function too, where it changes nothing.
  bool is_idle_on_other = false;
  /// Of a wrong gradient: whether `side` alone has it.
  bool is_against_other = false;
  Idle idle = Idle::absent;
  /// The side whose optimizer has loaded a state and has a schedule, if only one's has.
  std::optional<Which> resumed;
  /// The side whose part in it was compiled, if only one's was.
  std::optional<Which> compiled;
  std::optional<Remedy> remedy;
  /// Each side's lines between where the two part and where they meet again.
  Both<std::vector<Source>> stretch;
  /// Whether a replay cannot show which line it is: both have several of those, or data has entered different.
  bool is_unlocated = false;
};

/// A change between two versions of one program.
struct SourceEdit {
  EditKind kind = EditKind::lines;
  /// Empty on a side that lacks it.
  Both<std::string> texts;
  /// Of lines: the first, or without any the one before which they would stand, and how many there are.
  Both<Source> sources;
  Both<int> counts{};

  bool holds(Which side, const Source& line) const {
    return line.file == sources[side].file && line.line >= sources[side].line &&
           line.line < sources[side].line + counts[side];
  }
};

/// A difference of which nothing is known but the finding's edits.
struct Edited {};

}  // namespace lockstep::parity
