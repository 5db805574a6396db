#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_set>
#include <vector>

#include "lockstep/detail/tape.hpp"
#include "loop_history.hpp"

namespace lockstep::detail {

/// Runs the rounds of one loop on a tape: the user's, or one that takes a gradient. Its body is called for every round
/// in eager mode, and once where it is traced or has no round.
class LoopRun {
 public:
  /// `condition` is a branch's, or the cell that holds that of a `repeat`.
  LoopRun(Tape& tape, const Rounds& rounds, const Site& site, const Tensor* condition);
  /// Goes back through the rounds of `followed`, with the tensors of the `earlier` loops at hand.
  LoopRun(Tape& tape, const LoopHistory& followed, std::vector<std::shared_ptr<LoopHistory>> earlier);

  /// The body is told its round's place in the sequence.
  void run_rounds(const std::function<void(std::size_t round)>& body);
  /// Gives the cells their last values, and returns the stacked outputs by their numbers.
  std::map<std::size_t, Tensor> finish();

  // For the body.

  /// Makes a tensor that the caller holds part of the state, unless it is already. Each round finds in the cell what
  /// the last one left there. One that is not defined starts as zeros.
  void carry(Tensor& cell, const Type& type);
  Tensor slice(std::size_t number, const Tensor& sequence, int axis);
  /// In a round that leaves it out, the output is zeros.
  void emit(std::size_t number, const Tensor& value, int axis);

  std::uint64_t round_number() const { return open_.number; }
  const std::shared_ptr<LoopHistory>& history() const { return history_; }

 private:
  using Port = LoopHistory::Port;

  /// A port is null where nothing is recorded.
  struct Cell {
    Tensor* value;
    Tensor first;
    Port* port;
  };
  struct Sequence {
    Port* port = nullptr;
    Type part;
  };
  struct Output {
    Port* port = nullptr;
    int axis = 0;
    Type whole;
    /// Where the rounds are real, each copies its part into the buffer.
    std::shared_ptr<Buffer> buffer;
    std::vector<bool> has_round;
    Tensor traced;
  };

  void begin(const Rounds& rounds, const Site& site, bool has_rounds);
  bool is_real() const { return open_.body == 0 && !open_.dry; }
  void run_round(std::size_t round, const std::function<void(std::size_t)>& body);
  /// For ops that only move data in or out of the loop. Neither the tape nor what is stacked on it sees them.
  template <class Work>
  auto outside(const Work& work) const;
  Tensor stacked(const Output& output) const;

  Port* add_port(Port::Kind kind, const Type& type, int axis, const Tensor& source);
  Tensor entering(Port* port, Tensor value) const;
  void leaving(Port* port, const Tensor& value) const;
  Tensor result(Port* port, Tensor value) const;

  Tape& tape_;
  const Tensor* condition_ = nullptr;
  const LoopHistory* followed_ = nullptr;
  bool recording_ = context().recording;
  std::shared_ptr<LoopHistory> history_ = std::make_shared<LoopHistory>();
  OpenRound open_;
  std::size_t round_ = 0;
  std::vector<Cell> cells_;
  std::unordered_set<const Tensor*> carried_;
  std::map<std::size_t, Sequence> sequences_;
  std::map<std::size_t, Output> outputs_;
};

}  // namespace lockstep::detail
