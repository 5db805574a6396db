#pragma once

#include "sides/script/script.hpp"

namespace lockstep::parity::script {

/// The generators of two devices, or two kernels' ways of using one, give other numbers for one seed. From the turn
/// that shows that on, the right's shadow takes the left's draws wherever seed, distribution and size are the same.
class SharedDraws {
 public:
  /// After both have taken a turn.
  void share(const Script& left, Script& right);
  bool is_on() const { return is_on_; }

 private:
  Both<std::set<std::string>> generators_;
  bool is_on_ = false;
};

}  // namespace lockstep::parity::script
