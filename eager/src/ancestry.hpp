#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "lockstep/detail/executor.hpp"
#include "loop_history.hpp"

namespace lockstep::detail {

/// The ops that lie between the sources and the targets of a request.
class Ancestry {
 public:
  /// Points into a tensor or history that the request's targets keep alive.
  using Recorded = const std::shared_ptr<History>*;

  struct Source {
    bool reached = false;
    Tensor gradient;
  };

  /// It looks at no op older than the identity `oldest`. The tape has recorded `end` ops.
  Ancestry(const GradientRequest& request, std::uint64_t oldest, std::size_t end);

  /// The positions that such ops may have.
  std::size_t begin() const { return end_ - ops_.size(); }
  std::size_t end() const { return end_; }
  /// Null unless the op at that position lies on the way.
  Recorded at(std::size_t position) const;
  bool made_on_the_way(const TensorData& data) const;

  /// The sources that the tensor is: as itself, and as a read of a variable.
  std::array<Source*, 2> sources_at(const TensorData& data);
  /// Also marks the sources that it finds as reached.
  bool leads_to_source(const TensorData& data);

  std::unordered_map<std::uint64_t, Source> tensors;
  std::unordered_map<const VariableState*, Source> variables;

 private:
  struct Ancestor {
    Recorded op = nullptr;
    bool depends = false;
  };

  void collect(const GradientRequest& request, std::uint64_t oldest);
  void mark_dependent();
  void note_cut(const History& junction, std::uint64_t oldest) const;

  std::size_t end_;
  /// By how many positions they lie before the last.
  std::vector<Ancestor> ops_;
};

/// Within a body a gradient stops at what the round was given, since a graph has no earlier rounds to go back through.
/// Once the loop has ended, this fails if that has left out part of a gradient.
void require_whole_gradients(LoopHistory& loop);

}  // namespace lockstep::detail
