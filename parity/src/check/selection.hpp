#pragma once

#include "diagnosis/findings.hpp"

namespace lockstep::parity {

/// Decides which tensors of two turns are compared.
class Selector {
 public:
  explicit Selector(const std::vector<std::string>& ignore) : ignored_(ignore) {}

  /// With `everything`, also counters, rates, metrics and results that are not scalars. The turns must outlive it.
  Selection of(const Turn& left, const Turn& right, bool everything);
  /// Says which groups were not compared, and which names were left out.
  void add_notes(std::vector<Note>& notes) const;

 private:
  const std::vector<std::string>& ignored_;
  /// Where a side is a record: the groups that each has had so far.
  Both<std::set<Group>> groups_;
};

}  // namespace lockstep::parity
