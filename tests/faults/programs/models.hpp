#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "faults/programs/edit.hpp"
#include "lockstep/parity/program.hpp"

namespace lockstep::faults {

/// A program whose losses can be read without the checker.
class Subject : public parity::Program {
 public:
  using Program::Program;

  /// Of the latest turn.
  Named losses;
};

struct Specimen {
  std::string_view name;
  std::unique_ptr<Subject> (*make)(const parity::Setup& setup, const Version& version);
};

using Specimens = std::span<const Specimen>;

/// Those that the checker is developed against.
Specimens specimens();
/// Those that its rates are quoted from. One that a change of the checker is made for belongs with the others.
Specimens held_out_specimens();
/// Those whose layers all run inside `cond`, `while_loop` or `scan`.
Specimens looping_specimens();

/// One batch serves every specimen: each takes the tensors that it needs.
Named make_batch(std::uint64_t seed, std::int64_t step, DType dtype = DType::f32);

}  // namespace lockstep::faults
