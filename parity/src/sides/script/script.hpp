#pragma once

#include "sides/script/digest.hpp"
#include "sides/script/lineage.hpp"
#include "sides/script/shadow.hpp"
#include "sides/script/update_counts.hpp"

namespace lockstep::parity::script {

struct ScriptSetup {
  /// What the user called it.
  std::string name;
  /// How many steps it first takes unjudged.
  std::int64_t skip = 0;
  bool compile = true;
  /// Whether its turns hold what finite differences need.
  bool differences = false;
  /// Whether the other side is the same script, which must then have the same bits.
  bool repeats = false;
  /// Starts it. If `nudged`, each float that it takes into Python is moved a little.
  std::function<std::unique_ptr<Channel>(bool nudged)> start;
};

/// One script and its shadow: the real run is only watched, and each of its turns is replayed in f64, from the state
/// that the replay of the turn before has left. It knows nothing of the other side.
class Script {
 public:
  explicit Script(ScriptSetup setup);

  /// Takes a turn and replays it. False once the script has ended. With `tail`, it stops short of its next update.
  bool advance(bool tail = false);
  /// Takes a turn without a shadow. `order` says how many are to follow. False once the script has ended.
  bool watch(const Order& order);
  /// Of the latest turn.
  const Digest& digest() const { return digest_; }
  /// If it has taken only its first turn, has the next `advance` give that again, and says so.
  bool rewind() { return rewound_ = requests_.size() == 1 && requests_[0].watch == 0 && !is_amended_; }
  /// Replays an amended form of the latest turn in its place. The shadow's losses then stand for the real ones.
  void retake(Step step);

  const Step& step() const { return steps_.exact; }
  const Step& as_run() const { return steps_.as_run; }
  /// Of a loss, of a scalar that the script has read, of any value of a `StateTensor`, or of what `look_at` was given.
  const Sketch& sketch(Value value) const { return sketches_.at(value); }
  void look_at(const std::vector<Value>& values) const;
  /// Of a traced output.
  const Rows& rows(Value output) const { return outputs_.at(output).first; }
  /// Adds values to the step, each of which holds runs of a traced output's elements, and gives them sketches.
  std::vector<Value> select(const std::vector<std::pair<Value, std::vector<std::int64_t>>>& spans);
  /// Equal exactly if the real run's tensors for the value have the same bits, where that is known.
  std::int64_t real_bits(Value value) const;

  const Shadow& shadow() const { return shadow_; }
  const ScriptSetup& setup() const { return setup_; }
  /// The turns that it has taken, without tails.
  std::int64_t turns() const { return turns_; }
  const UpdateCounts& updates() const { return updates_; }
  /// Where a parameter, or its master, was given its first values and its format.
  Source made_at(const std::string& parameter) const;

  /// How far a float that it has taken into Python may be from the shadow's, relative to its size.
  double read_error() const { return read_error_; }
  /// The numbers and data of the latest turn that change when such floats do. It takes a further run to find out.
  const Givens& resting_on_reads() const;

  /// Goes on from `other` in place of an own value that was found to be equal, so that two shadows do not drift apart.
  void adopt(Value own, const Carried& other);
  /// Null if later turns cannot use the value.
  const Carried* carried(Value value) const;
  /// Says that what is carried into the next turn, and was not adopted, may be this far from the other script's.
  void set_drift(double relative);

 private:
  void replay();
  void replay_outputs();
  void note_real_bits();
  void inherit_real_values();
  void note_updates();

  ScriptSetup setup_;
  std::unique_ptr<Channel> channel_;
  Shadow shadow_;
  Lineages lineages_;
  Steps steps_;
  Inheritance inheritance_;
  Digest digest_;
  /// By the digests of data, such as frozen weights, which comes again in every turn.
  std::map<std::int64_t, Sketch> data_sketches_;
  /// With their values in f64.
  std::map<Value, std::pair<Rows, std::shared_ptr<const Stored>>> outputs_;
  mutable std::map<Value, Sketch> sketches_;
  /// The references that each value of the step has.
  std::multimap<Value, Reference> references_;
  std::map<Value, std::int64_t> real_bits_;
  std::int64_t turns_ = 0;
  UpdateCounts updates_;
  std::map<std::string, Source> made_at_;
  double read_error_ = 0;
  bool rewound_ = false;
  /// Whether its shadow has been given another script's values.
  bool is_amended_ = false;

  /// How each turn so far was asked for, which the nudged run must repeat.
  std::vector<Order> requests_;
  mutable std::unique_ptr<Channel> nudged_;
  mutable std::size_t nudged_turns_ = 0;
  mutable Givens resting_on_reads_;
};

}  // namespace lockstep::parity::script
