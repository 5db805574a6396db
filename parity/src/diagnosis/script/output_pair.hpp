#pragma once

#include "compare/tolerance.hpp"
#include "diagnosis/script/stories.hpp"

namespace lockstep::parity::script {

/// One output that differs between two scripts, and all that leads to it on each side.
struct OutputPair {
  OutputPair(const Scripts& both, Tolerance& tolerance, const Key& key);

  const Shadow& shadow(Which side) const { return scripts.sides[side]->shadow(); }

  const Scripts& scripts;
  Both<Trace> traces;
  /// Of each side: the other's value of the output.
  Both<Sketch> wanted;
  /// How far apart those are, and how near a replay must come to give one.
  double gap = 0;
  double within = 0;
};

/// Of a trace with one result.
Value output_of(const Trace& trace);
bool is_whole(const Trace& trace, int node);

/// The first output that differs, and of floats if there is one. Null for scripts that train.
const Result* first_differing_output(const Scripts& scripts, Tolerance& tolerance);

}  // namespace lockstep::parity::script
