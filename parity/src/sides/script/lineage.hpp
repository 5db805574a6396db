#pragma once

#include "sides/script/turn_reader.hpp"

namespace lockstep::parity::script {

/// Finds a script's state by the flow of data, wherever the script keeps it: a tensor is state if it is made from one
/// of its size that the last turn left, and that is gone since.
class Lineages {
 public:
  /// Fills in `Step::kept`, and the `StateTensor::lineage` of all state, in both forms. Only the real run has
  /// formats, and so masters.
  void follow(Steps& steps);

 private:
  struct Known {
    /// A weight's, a gradient's or a slot's successor is compared as that.
    bool is_training = false;
    bool feeds = false;
    Source written_at;
  };

  void note_replaced(Steps& steps);
  void find_masters(Step& as_run);

  std::map<Reference, Known> known_;
  /// By name: the value that each tensor had at the end of the last turn, and that which it was last copied from.
  std::map<std::string, Reference> values_;
  std::map<std::string, std::optional<Reference>> masters_;
  /// The layers' tensors that have fed the training so far, by name.
  std::set<std::string> feeding_;
};

}  // namespace lockstep::parity::script
