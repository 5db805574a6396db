#pragma once

#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "lockstep/detail/executor.hpp"
#include "lockstep/optimizer.hpp"

namespace lockstep::detail {

/// Whether averages stand in the parameters' places.
enum class Exchange { none, by_swap_weights, in_use };

/// The place in a model of an optimizer, or of anything else that remembers something of each parameter of some
/// modules. Names follow from the order of construction, never from that of first use, which a resumed run may change.
class Slots : public Module {
 public:
  /// Makes a child of the first module, named `kind`, or `kind` and a number if that name is taken.
  static Slots& add_to(const Modules& modules, std::string_view kind, Line line);

  Slots(Modules modules, std::string_view kind);

  const std::string& kind() const { return kind_; }
  /// Each once, even where the modules overlap.
  Variables covered_parameters() const;
  Variables covered_trainable_parameters() const;
  /// Fails as `op` unless each gradient fits a parameter of the modules, and none has two.
  void check(const Gradients& gradients, std::string_view op) const;

  /// opt/PATH/NAME, which starts as zeros, with a number after it if earlier ones of this kind cover the parameter.
  Variable slot(const Variable& parameter, std::string_view name, const Type& type);

  /// Says that an update found nothing to do, so that its slots may be yet to come.
  void note_idle() { was_idle_ = true; }
  void note_update() { has_updated_ = true; }
  bool has_updated() const { return has_updated_; }
  /// Whether a later update may make the slot `name`, with its number, for the parameter.
  bool may_make(const Variable& parameter, std::string_view name) const;

  /// For a `WeightAverage`: an `Exchange`.
  const Setting exchange = make_setting();

 private:
  bool covers(const Module* module) const;
  std::string numbered_for(const Module& owner, std::string_view name) const;
  Variables collect(Variables (Module::*list)() const) const;

  Modules modules_;
  std::string kind_;
  std::unordered_set<const Module*> roots_;
  std::vector<const Slots*> earlier_;
  /// The names of the slots that it has made, without their numbers.
  std::set<std::string, std::less<>> names_;
  bool was_idle_ = false;
  bool has_updated_ = false;
};

/// All of a model, in no particular order.
std::vector<const Slots*> all_slots(const Module& model);

bool is_frozen(const Variable& parameter);

}  // namespace lockstep::detail
