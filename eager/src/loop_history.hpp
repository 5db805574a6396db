#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "history.hpp"
#include "lockstep/detail/loop.hpp"

namespace lockstep::detail {

/// One run of a loop on the tape. The ops of its rounds are recorded like any others, with one round for all where it
/// is traced. Its results own it.
struct LoopHistory : std::enable_shared_from_this<LoopHistory> {
  struct Round {
    std::uint64_t number = 0;
    /// The positions of its ops.
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  /// Where floats cross the edge of the body. All that comes out of a port, in any round or at the end, has its
  /// `junction` as history. So a sweep finds the same paths through one traced round as through many real ones.
  struct Port {
    enum class Kind { state, sequence, output };

    Port(Kind given, int along, const Site& site);
    /// What the round handed to the port; null if it did not.
    const TensorData* exit_of(std::size_t round) const {
      return round + 1 < junction.inputs.size() && junction.inputs[round + 1].identity != 0
                 ? &junction.inputs[round + 1]
                 : nullptr;
    }

    Kind kind;
    int axis;
    /// Its inputs are the first state or the sequence, and then each round's exit. Its output is the loop's result.
    History junction;
    /// By round, the identity of the tensor that it got.
    std::vector<std::uint64_t> entries;
  };

  /// What gradients within the body were taken by, when they stopped at a port.
  struct Cut {
    std::set<const VariableState*> variables;
    std::set<std::uint64_t> tensors;
    /// Nothing older than this identity can depend on them.
    std::uint64_t oldest = UINT64_MAX;
    Site site;
  };

  Rounds kind;
  Site site;
  /// As in its `OpenRound`s.
  std::uint64_t number = 0;
  int body = 0;
  bool dry = false;
  bool ended = false;
  /// The identities from this one on were made after it began.
  std::uint64_t first_identity = 0;
  /// The positions of its ops and junctions.
  std::size_t begin = 0;
  std::size_t end = 0;
  /// The loop that it ran in, or null.
  LoopHistory* outer = nullptr;
  /// For a loop that takes a gradient: those whose rounds it opens again, oldest first.
  std::vector<std::shared_ptr<LoopHistory>> earlier;
  /// By their place in the sequence, whichever way it ran.
  std::vector<Round> rounds;
  std::deque<Port> ports;
  /// By the place of a port.
  std::map<std::size_t, Cut> cuts;
};

}  // namespace lockstep::detail
