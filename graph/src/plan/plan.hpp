#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/compute.hpp"
#include "trace/graph.hpp"

namespace lockstep::detail {

/// One run of a kernel.
struct Task {
  std::shared_ptr<const Kernel> kernel;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  ValueId scratch = no_value;
  /// It may throw, or wait for another process.
  bool effect = false;
  /// The tasks of its body report their own times and errors.
  bool is_loop = false;
  KernelCaller caller;
};

/// Where a value lies during a call.
struct Place {
  enum class Kind { unused, arena, input, constant, variable, result };

  Kind kind = Kind::unused;
  /// An offset into the arena, or an index into the list of that kind.
  std::size_t index = 0;

  friend bool operator==(const Place&, const Place&) = default;
};

/// The packed form of a variable that the plan only reads. It stays with the variable's buffer from call to call.
struct KeptPacking {
  ValueId value;
  std::size_t variable;
  Packing packing;
};

/// A graph with its kernels prepared and its memory laid out.
struct Plan {
  /// Without its nodes.
  Graph graph;
  std::vector<Task> tasks;
  /// They are the inputs that follow the graph's own.
  std::vector<KeptPacking> kept;
  /// A body works on a copy of its state, which an error may leave half written.
  bool is_body = false;
  /// How many of the first tasks need to run only in a loop's first round, and how many operands they have.
  std::size_t prologue = 0;
  std::size_t prologue_operands = 0;
  /// By value. Packed inputs and scratch memory are values too.
  std::vector<std::size_t> sizes;
  std::vector<Place> places;
  /// The places of each task's inputs, outputs and scratch, task after task. A long plan does not fit in the cache, and
  /// this it can stream.
  std::vector<Place> operands;
  /// The most inputs and outputs that one task has.
  std::size_t most_operands = 0;
  std::size_t arena_bytes = 0;
  /// The tasks' names point into these.
  std::vector<Op> ops;
};

/// Prepares the kernels, with a task for each packing that is not at hand yet.
Plan schedule(Graph graph);
/// The same, with all that is equal in every round as the prologue.
Plan schedule_body(const Body& body);

/// Gives each value a place. Variables are written in place only after the last task that may throw.
Plan plan_memory(Plan plan);

/// Where the places of each kind lie during a run.
struct Memory {
  std::byte* arena;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> variables;
  std::vector<std::byte*> results;
  /// Of the current task; kept from round to round.
  std::vector<void*> operands;
};

/// Leaves the results and the variables' last values in their places.
void run_tasks(const Plan& plan, Memory& memory, bool with_prologue);

/// Runs the tasks and updates the variables. `arena` has at least `arena_bytes`; it allocates the results and
/// what loops save for their gradients, and a variable that it writes if someone else still holds its value.
Tensors run_plan(const Plan& plan, TensorSpan arguments, TensorSpan captured, const Buffer& arena);

}  // namespace lockstep::detail
