#pragma once

#include <unordered_map>

#include "lockstep/model.hpp"
#include "sides/program/log.hpp"

namespace lockstep::parity {

/// The variables of one side: its model's, and any other that its steps have used. Layers make theirs in the middle of
/// a step, so a value that is meant for one waits here until it appears.
class VariableTable {
 public:
  struct Entry {
    Variable variable;
    std::shared_ptr<const VariableInfo> info;
    /// Whether it still has its own first value.
    bool fresh = true;
  };

  VariableTable(const Renames& renames, std::uint64_t seed) : renames_(renames), seed_(seed) {}

  /// Must come before the first read or write of a variable.
  const std::shared_ptr<const VariableInfo>& meet(const Variable& variable);
  void meet_all(const Model& model);

  /// Assigns the values whose keys and shapes fit, now or when their variables appear.
  void adopt(const Values& state);
  /// The values now. A `lean` snapshot leaves out the shared state, which a graph can then update in place.
  Values snapshot(bool lean = false);
  /// Since the last call: the first values of the variables that have appeared, and those that `adopt` has changed.
  Values take_newcomers() { return std::exchange(newcomers_, {}); }
  Values take_replaced() { return std::exchange(replaced_, {}); }
  /// Drops variables that no model and no program holds any more.
  void forget_abandoned();

  const std::map<Key, Entry>& entries() const { return by_key_; }
  /// The path that a layer is compared under.
  std::string_view path_for(std::string_view own) const {
    return renames_.empty() ? own : detail::intern(renamed(own, renames_));
  }
  std::uint64_t seed() const { return seed_; }

 private:
  void assign_if_it_fits(Entry& entry, const Tensor& value);

  const Renames& renames_;
  std::uint64_t seed_;
  std::map<Key, Entry> by_key_;
  std::unordered_map<const detail::VariableState*, std::shared_ptr<const VariableInfo>> by_address_;
  Values waiting_;
  Values newcomers_;
  Values replaced_;
};

}  // namespace lockstep::parity
