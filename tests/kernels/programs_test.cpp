#include <gtest/gtest.h>

#include "kernels/arrays.hpp"
#include "kernels/elementwise.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::detail {
namespace {

struct Case {
  ElementwiseProgram program;
  Arrays inputs;
};

Array values_for(const Type& type, unsigned seed) {
  Array values = noise(type.shape.count(), seed);
  if (type.dtype == DType::f32) return values;
  Doubles truths = values.values();
  for (double& truth : truths) truth = truth > 0 ? 1 : 0;
  return array_of(DType::boolean, truths);
}

TEST(Programs, TheReferenceBroadcasts) {
  const Type output{DType::f64, {2, 3}};
  const Kernel kernel = reference::elementwise(Function::add, 0, {{DType::f64, {2, 1}}, {DType::f64, {3}}}, output);
  EXPECT_EQ(run_kernel(kernel, {f64({10, 20}), f64({1, 2, 3})}, {output})[0].values(),
            (Doubles{11, 12, 13, 21, 22, 23}));
}

TEST(Programs, BroadcastAlongAnyAxes) {
  for (const Shape& shape : {Shape{3, 5, 7, 2}, Shape{41, 9, 33, 3}, Shape{2, 3, 1, 1100}, Shape{5, 40, 1, 32}}) {
    for (int kept = 0; kept < 16; ++kept) {
      Shape narrow = shape;
      for (int axis = 0; axis < 4; ++axis) narrow[axis] = (kept >> axis & 1) == 1 ? shape[axis] : 1;
      SCOPED_TRACE(to_string(narrow) + " to " + to_string(shape));
      const Types types{{DType::boolean, narrow}, {DType::f32, shape}, {DType::f32, narrow}};
      const ElementwiseProgram program{shape, types, {{Function::where, {0, 1, 2}}}, {{3, DType::f32}}};
      expect_like_reference(
          [&] { return kernels::elementwise(program); },
          reference::elementwise(Function::where, 0, {types[0], {DType::f64, shape}, {DType::f64, narrow}},
                                 {DType::f64, shape}),
          {values_for(types[0], kept), values_for(types[1], 20), values_for(types[2], 21)}, {shape.count()}, 0);
    }
  }
}

/// Its functions keep finite values finite, since the bits of a NaN are not promised.
Case random_case(unsigned seed) {
  using enum Function;
  const std::vector<std::pair<Function, int>> functions{
      {tanh, 1}, {negate, 1},   {relu, 1},     {gelu, 1},    {sigmoid, 1}, {cos, 1},           {logical_not, 1},
      {add, 2},  {subtract, 2}, {multiply, 2}, {maximum, 2}, {less, 2},    {relu_gradient, 2}, {where, 3}};
  std::mt19937 random(seed);
  const auto below = [&](std::size_t bound) { return static_cast<int>(random() % bound); };
  Case made{{.shape = {1 + below(9), 1 + below(30), 1 + below(50)}}};
  ElementwiseProgram& program = made.program;
  for (int count = 1 + below(5); count > 0; --count) {
    Shape shape;
    const bool dense = below(2) == 0;
    for (int axis = dense ? 0 : below(4); axis < 3; ++axis)
      shape.push_back(dense || below(2) == 0 ? program.shape[axis] : 1);
    program.inputs.push_back({below(5) == 0 ? DType::boolean : DType::f32, shape});
    made.inputs.push_back(values_for(program.inputs.back(), random()));
  }
  std::size_t values = program.inputs.size();
  for (int count = below(33); count > 0; --count, ++values) {
    const auto [function, arity] = functions[below(functions.size())];
    Instruction& instruction = program.instructions.emplace_back(Instruction{.function = function, .parameter = 0.2});
    for (int operand = 0; operand < arity; ++operand) instruction.operands[operand] = below(values);
  }
  for (int count = 1 + below(4); count > 0; --count) {
    program.outputs.push_back({below(values), below(5) == 0 ? DType::boolean : DType::f32});
  }
  return made;
}

Arrays run_one_at_a_time(const Case& whole) {
  Types types = whole.program.inputs;
  Arrays values = whole.inputs;
  const auto run_alone = [&](Instruction instruction, DType dtype) {
    ElementwiseProgram program{.shape = whole.program.shape};
    Arrays inputs;
    for (int& operand : instruction.operands) {
      if (operand < 0) continue;
      program.inputs.push_back(types[operand]);
      inputs.push_back(values[operand]);
      operand = static_cast<int>(inputs.size()) - 1;
    }
    program.instructions = {instruction};
    program.outputs = {{static_cast<int>(inputs.size()), dtype}};
    return run_kernel(kernels::elementwise(program), inputs, {{dtype, program.shape}})[0];
  };
  for (const Instruction& instruction : whole.program.instructions) {
    values.push_back(run_alone(instruction, DType::f32));
    types.push_back({DType::f32, whole.program.shape});
  }
  Arrays outputs;
  for (const auto& [operand, dtype] : whole.program.outputs)
    outputs.push_back(run_alone({.operands = {operand, -1, -1}}, dtype));
  return outputs;
}

TEST(Programs, FusedInstructionsGiveTheBitsOfSeparateOnes) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Case whole = random_case(seed);
    Types outputs;
    for (const ElementwiseOutput& output : whole.program.outputs)
      outputs.push_back({output.dtype, whole.program.shape});
    Arrays expected;
    on_each_machine([&] {
      if (thread_count() == 1) expected = run_one_at_a_time(whole);
      const Kernel kernel = kernels::elementwise(whole.program);
      EXPECT_TRUE(run_kernel(kernel, whole.inputs, outputs) == expected);
      if (thread_count() != 2) return;
      for (const Overwrite& overwrite : kernel.overwrites) {
        EXPECT_TRUE(run_kernel(kernel, whole.inputs, outputs, {overwrite}) == expected);
      }
    });
  }
}

TEST(Programs, OutputsMayTakeEachOthersInputs) {
  const Type type{DType::f32, {2}};
  const Kernel swap = kernels::elementwise({type.shape, {type, type}, {}, {{1, DType::f32}, {0, DType::f32}}});
  EXPECT_EQ(swap.overwrites.size(), 4U);
  EXPECT_TRUE(run_kernel(swap, {f32({1, 2}), f32({3, 4})}, {type, type}, {{0, 0}, {1, 1}}) ==
              (Arrays{f32({3, 4}), f32({1, 2})}));
}

}  // namespace
}  // namespace lockstep::detail
