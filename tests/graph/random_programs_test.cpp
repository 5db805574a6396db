#include <cmath>
#include <cstdlib>

#include "graph/random_program.hpp"
#include "support/both_modes.hpp"
#include "support/machines.hpp"

namespace lockstep {
namespace {

/// The results and the state after each of three steps.
Tensors run(unsigned seed, Mode mode, DType dtype, Control control = Control::in_graph) {
  constexpr std::array<std::int64_t, 8> row_counts{0, 1, 3, 7, 16, 53, 61, 131};
  const std::int64_t rows = seed % 97 == 0 ? 30011 : row_counts[seed % row_counts.size()];
  RandomProgram program(seed, mode, dtype, control);
  Sampler data(seed);
  Tensors seen;
  for (int step = 0; step < 3; ++step) {
    for (const Tensor& result : program.step(cast(data.normal({rows, RandomProgram::channels}), dtype)))
      seen.push_back(result);
    // A copy, since holding the variable's own buffer would keep the next step from writing in place.
    for (const auto& [name, value] : program.model.state()) seen.push_back(from_bytes(value.bytes(), value.type()));
  }
  return seen;
}

/// LOCKSTEP_RANDOM_PROGRAMS asks for a longer search.
unsigned program_count() {
  const char* asked = std::getenv("LOCKSTEP_RANDOM_PROGRAMS");
  return asked == nullptr ? 300 : static_cast<unsigned>(std::stoul(asked));
}

TEST(RandomPrograms, GiveTheSameBitsInBothModes) {
  for (unsigned seed = 1; seed <= program_count(); ++seed) {
    const DType dtype = seed % 7 == 0 ? DType::f64 : DType::f32;
    const Tensors eager = run(seed, Mode::eager, dtype);
    const Tensors graph = run(seed, Mode::graph, dtype);
    ASSERT_EQ(eager.size(), graph.size());
    for (std::size_t index = 0; index < eager.size(); ++index) {
      ASSERT_TRUE(same_bits(eager[index], graph[index])) << "seed " << seed << ", tensor " << index << ": "
                                                         << to_string(eager[index]) << ", " << to_string(graph[index]);
    }
  }
}

TEST(RandomPrograms, GiveTheSameF32BitsOnEveryMachine) {
  for (unsigned seed = 1; seed <= program_count() / 3; ++seed) {
    Tensors first;
    for (const Machine& machine : machines()) {
      on_machine(machine, [&] {
        const Tensors seen = run(seed, machine.mode, DType::f32);
        if (first.empty()) first = seen;
        for (std::size_t index = 0; index < seen.size(); ++index) {
          ASSERT_TRUE(same_bits(seen[index], first.at(index))) << "seed " << seed << ", tensor " << index;
        }
      });
    }
  }
}

TEST(RandomPrograms, MatchThemselvesUnrolledByHostCode) {
  for (unsigned seed = 1; seed <= program_count(); ++seed) {
    const Tensors looped = run(seed, Mode::graph, DType::f64);
    const Tensors unrolled = run(seed, Mode::eager, DType::f64, Control::on_host);
    ASSERT_EQ(looped.size(), unrolled.size());
    for (std::size_t index = 0; index < looped.size(); ++index) {
      const Tensor expected = cast(unrolled[index], DType::f64);
      const double error = norm2(cast(looped[index], DType::f64) - expected).item();
      ASSERT_LE(error, 1e-9 * (1 + norm2(expected).item())) << "seed " << seed << ", tensor " << index;
    }
  }
}

TEST(RandomPrograms, AgreeInF32AndF64) {
  for (unsigned seed = 1; seed <= program_count(); ++seed) {
    const Tensors narrow = run(seed, Mode::graph, DType::f32);
    const Tensors wide = run(seed, Mode::eager, DType::f64, Control::on_host);
    for (std::size_t index = 0; index < wide.size(); ++index) {
      const Tensor expected = cast(wide[index], DType::f64);
      // As a norm, one element that rounding moved across a kink counts for little among many.
      const double error = norm2(cast(narrow[index], DType::f64) - expected).item();
      ASSERT_LE(error, 1e-3 * (1 + norm2(expected).item())) << "seed " << seed << ", tensor " << index;
    }
  }
}

}  // namespace
}  // namespace lockstep
