#pragma once

#include "diagnosis/differences.hpp"
#include "lockstep/parity/report.hpp"

namespace lockstep::parity {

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
    other_power,
    other_part,
    other_order,
    further_term,
    other_operand
  };

  Kind kind;
  Which side;
  std::string op;
  /// The one that was tried, if that is the change.
  std::optional<Attribute> setting;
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

/// What a finding rests on. Only `prove` can give it any.
class Support {
 public:
  Evidence evidence() const { return evidence_; }

 private:
  friend class Prover;
  Evidence evidence_ = Evidence::untested;
};

/// A difference between the sides, and where it is. It is a hypothesis until it is confirmed.
struct Finding {
  /// What the difference is part of.
  enum class Stage { step, first_values, data };

  Disagreement what;
  /// The layer's path; outside any layer, the step's name.
  std::string site;
  Both<Source> sources;
  /// The side that has it, if only one does. Its line is looked at first.
  Which side = Which::left;
  /// The line to look at first, where that is chosen otherwise, such as one that gives a constant its value.
  Source first_source;
  Source library_source;
  /// Further layers where the same line has the same effect; `site` may be among them.
  std::vector<std::string> other_sites;
  /// All lines that lead to it.
  Both<std::vector<Source>> leads;
  std::int64_t step = 0;
  /// The first that has it, if it lies in a loop.
  LoopRound round;
  /// The line of a branch or loop that it sends another way.
  Source diverts;
  Stage stage = Stage::step;
  /// The side whose part in it comes from a graph that an earlier call traced, or was compiled, if only one's does.
  std::optional<Which> reused;
  std::optional<Which> compiled;

  /// Each side's lines between where the two part and where they meet again.
  Both<std::vector<Source>> stretch;
  std::optional<Remedy> remedy;
  /// Whether the remedy gave the other side's output itself, and not only a value on the way to it.
  bool mends_output = false;
  /// Set in scripts that predict: whether the other side runs no line like the one to look at.
  std::optional<bool> is_in_own_code;
  /// Whether no experiment can show which line it is: both sides have several, or data has entered different.
  bool is_unlocated = false;

  /// What reruns have proved, or of an `Edited` that is not confirmed, what they have left.
  std::vector<SourceEdit> edits;
  /// The line of the op, where `first_source` is an edit's.
  Source op_source;
  Support support;

  bool confirmed() const { return support.evidence() != Evidence::untested; }
  template <class What>
  const What* as() const {
    return std::get_if<What>(&what);
  }
};

/// All that a check has found.
struct Diagnosis : Observations {
  std::vector<Finding> findings;
  /// Whether patching every finding brought the sides together.
  bool complete = false;
};

}  // namespace lockstep::parity
