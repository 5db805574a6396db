#pragma once

#include "diagnosis/findings.hpp"

namespace lockstep::parity {

/// The part of a step that a setting acts on.
enum class Stage { network, statistics, update };

/// Something that another framework may have otherwise, wherever it has one value.
struct Setting {
  enum class Kind { attribute, learning_rate, padding, inner_gradient, factor, optimizer_factor };
  /// What to expect of a real number: a size may be off by a round factor, and a share stays below 1.
  enum class Range { any, size, share };

  Stage stage;
  Kind kind;
  std::vector<int> nodes;
  AttributeValue value;
  /// All that is worth trying, or for a real number the common values.
  std::vector<AttributeValue> choices;
  std::string_view attribute;
  Range range = Range::any;
  bool whole_model = true;

  bool is_real() const { return std::holds_alternative<double>(value); }
};

/// Of a trace of Lockstep's ops: first those for the whole model, then those for single layers or optimizers.
std::vector<Setting> settings_of(const Trace& trace);

Trace with_value(Trace trace, const Setting& setting, const AttributeValue& value);

/// With the trace's value on the left and `value` on the right.
Finding finding_for(const Trace& trace, const Setting& setting, const AttributeValue& value);

}  // namespace lockstep::parity
