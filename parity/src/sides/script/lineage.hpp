#pragma once

#include "sides/script/turn_reader.hpp"

namespace lockstep::parity::script {

/// Finds a script's state by the flow of data, wherever the script keeps it: a tensor is state if it is made from one
/// of its size that the last turn left, and that is gone since.
class Lineages {
 public:
  /// Fills in `Step::kept`, and the `StateTensor::lineage` of all state, in both forms.
  void follow(Steps& steps);

 private:
  struct Known {
    /// A weight's, a gradient's or a slot's successor is compared as that.
    bool is_training = false;
    bool feeds = false;
    Source written_at;
  };

  std::map<Reference, Known> known_;
  /// The layers' tensors that have fed the training so far, by name.
  std::set<std::string> feeding_;
};

}  // namespace lockstep::parity::script
