#pragma once

#include "diagnosis/findings.hpp"
#include "sides/script/lines.hpp"
#include "sides/script/shadow.hpp"

namespace lockstep::parity::script {

/// One script and its shadow: the real run is only watched, and each of its turns is replayed in f64, from the state
/// that the replay of the turn before has left.
class Script {
 public:
  explicit Script(Launch launch) : process_(std::move(launch)), shadow_(process_) {}

  /// Takes a turn and replays it. False once the script has ended.
  bool advance();

  const Step& step() const { return step_; }
  /// Of a loss, of a scalar that the script has read, or of any value of a `StateTensor` that training has touched.
  const Sketch& sketch(Value value) const { return sketches_.at({value.node, value.output}); }
  const Shadow& shadow() const { return shadow_; }
  const Outline& outline() const { return outline_; }
  const Launch& launch() const { return process_.launch(); }
  const std::string& framework() const { return framework_; }
  int threads() const { return threads_; }

  /// Goes on from another script's value in place of an own one that was found to be equal, so that the two shadows
  /// do not drift apart.
  void adopt(Value own, const Script& other, Value theirs);
  /// Says that what is carried into the next turn, and was not adopted, may be this far from the other script's.
  void set_drift(double relative);

  /// The ops so far that were not computed in f64, with a line of each.
  const std::map<std::string, Source>& unjudged_ops() const { return unjudged_ops_; }

 private:
  void replay();
  void note_unjudged(const Node& node, const std::string& op);

  Process process_;
  Shadow shadow_;
  Outline outline_;
  Step step_;
  std::map<std::pair<int, int>, Sketch> sketches_;
  std::map<Reference, Carried> carried_;
  /// The references of `carried_` that each value of the step has.
  std::multimap<std::pair<int, int>, Reference> references_;
  std::map<std::string, Source> unjudged_ops_;
  std::string framework_;
  int threads_ = 0;
};

}  // namespace lockstep::parity::script
