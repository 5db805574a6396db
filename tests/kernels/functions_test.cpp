#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "kernels/arrays.hpp"
#include "kernels/elementwise.hpp"
#include "lockstep/error.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::detail {
namespace {

using enum Function;

struct Row {
  Function function;
  /// Operands and the result for them, worked out by hand or taken from tables.
  Doubles operands;
  double result;
  /// The error allowed to f32 over all floats, in units in the last place.
  double units = 0;
  double parameter = 0;
  /// Where the function crosses zero, errors are measured against this size.
  double floor = 0;
};

const std::vector<Row>& rows() {
  static const std::vector<Row> table{
      {copy, {-2.5}, -2.5},
      {negate, {2}, -2},
      {abs, {-3}, 3},
      {sign, {-0.25}, -1},
      {floor, {-1.5}, -2},
      {ceil, {-1.5}, -1},
      {round, {2.5}, 2},
      {square, {-3}, 9},
      {sqrt, {6.25}, 2.5},
      {rsqrt, {16}, 0.25, 1.5},
      {exp, {1}, 2.718281828459045, 1.5},
      {expm1, {1e-10}, 1.00000000005e-10, 2},
      {log, {10}, 2.302585092994046, 1.5},
      {log1p, {1e-10}, 0.99999999995e-10, 2},
      {sin, {1}, 0.8414709848078965, 2},
      {cos, {1}, 0.5403023058681398, 2},
      {tanh, {0.5}, 0.46211715726000974, 3},
      {erf, {1}, 0.8427007929497149, 3},
      {sigmoid, {-2}, 0.11920292202211755, 3},
      {softplus, {-1}, 0.31326168751822286, 3},
      {gelu, {-1}, -0.15865525393145707, 8},
      {silu, {2}, 1.7615941559557646, 4},
      {elu, {-1}, -0.9481808382428365, 3, 1.5},
      {relu, {-infinity}, 0},
      {relu, {-2}, -0.5, 0, 0.25},
      {power, {not_a_number}, 1, 0, 0},
      {power, {-7}, -7, 0, 1},
      {power, {-7}, 49, 0, 2},
      {power, {-2}, -8, 1.5, 3},
      {power, {-2}, -0.5, 1, -1},
      {power, {-2}, -1.0 / 128, 1, -7},
      {power, {2}, 4096, 1, 12},
      {power, {9}, 3, 1, 0.5},
      {power, {4}, 0.5, 1, -0.5},
      {power, {4}, 0.125, 1, -1.5},
      {power, {32}, 2, 1, 0.2},
      {is_finite, {infinity}, 0},
      {logical_not, {0}, 1},
      {add, {2, 3}, 5},
      {subtract, {2, 3}, -1},
      {multiply, {2, 3}, 6},
      {divide, {3, 2}, 1.5},
      {maximum, {2, 3}, 3},
      {maximum, {not_a_number, 3}, not_a_number},
      {minimum, {2, 3}, 2},
      {minimum, {2, not_a_number}, not_a_number},
      {pow, {2, -3}, 0.125, 1},
      {relu_gradient, {infinity, 0}, 0},
      {relu_gradient, {8, -1}, 2, 0, 0.25},
      {tanh_gradient, {2, 0.5}, 1.5, 4, 0, 1},
      {sigmoid_gradient, {2, 0.25}, 0.375, 2, 0, 1},
      {gelu_gradient, {2, 1}, 2.1666309411753726, 4, 0, 1},
      {silu_gradient, {2, 0}, 1, 4, 0, 1},

      {equal, {2, 2}, 1},
      {not_equal, {not_a_number, not_a_number}, 1},
      {less, {2, 2}, 0},
      {less_equal, {2, 2}, 1},
      {logical_and, {1, 0}, 0},
      {logical_or, {1, 0}, 1},
      {where, {0, 2, 3}, 3},
  };
  return table;
}

testing::Message name_of(const Row& row) {
  return testing::Message() << "function " << static_cast<int>(row.function) << ", parameter " << row.parameter;
}

Array run_reference(Function function, double parameter, const Arrays& inputs, DType dtype) {
  Types types;
  for (const Array& input : inputs) types.push_back({input.dtype, {input.count()}});
  const Type output{dtype, types[0].shape};
  return run_kernel(reference::elementwise(function, parameter, types, output), inputs, {output})[0];
}

Array run_f32(const Row& row, const Arrays& inputs) {
  const Type type{DType::f32, {inputs[0].count()}};
  const int arity = static_cast<int>(inputs.size());
  const Instruction instruction{row.function, {0, arity > 1 ? 1 : -1, arity > 2 ? 2 : -1}, row.parameter};
  return run_kernel(kernels::elementwise({type.shape, Types(arity, type), {instruction}, {{arity, DType::f32}}}),
                    inputs, {type})[0];
}

Doubles edge_values() {
  Doubles values{not_a_number};
  for (const double size :
       {0.0, 1e-45, 1e-40, 0x1p-126, 1e-20,    1e-8,  0.49999997, 0.5,       0.99999994, 1.0,          1.5,     2.0,
        2.5, 3.0,   80.0,  88.72283, 88.72284, 103.9, 104.1,      8388607.5, 1e20,       3.4028234e38, infinity}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

/// The edges, floats of every size and sign, and many where the functions bend.
Array all_kinds_of_floats() {
  Doubles values = edge_values();
  for (std::uint64_t bits = 0; bits < (1ULL << 32); bits += 214'729) {
    values.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  for (const double deviation : {0.5, 4.0, 60.0}) {
    const Doubles more = noise(8'000, 1, 0, deviation).values();
    values.insert(values.end(), more.begin(), more.end());
  }
  return f32(values);
}

Arrays operands_for(const Row& row) {
  static const Array floats = all_kinds_of_floats();
  if (row.operands.size() == 1) return {floats};
  if (row.function == gelu_gradient || row.function == silu_gradient) return {f32(Doubles(floats.count(), 1)), floats};
  if (row.floor > 0) return {noise(999, 2, 0, 0.5), noise(999, 3, 0, 0.3)};
  Doubles left;
  Doubles right;
  for (const double a : edge_values()) {
    for (const double b : edge_values()) {
      left.push_back(a);
      right.push_back(b);
    }
  }
  Arrays operands{f32(left), f32(right), noise(std::ssize(left), 4)};
  operands.resize(row.operands.size());
  return operands;
}

TEST(Functions, TheReferenceGivesKnownValues) {
  for (const Row& row : rows()) {
    SCOPED_TRACE(name_of(row));
    Arrays inputs;
    for (const double operand : row.operands) inputs.push_back(f64({operand}));
    expect_close(run_reference(row.function, row.parameter, inputs, DType::f64), {row.result}, 1e-14, 0);
  }
}

TEST(Functions, AreAccurateOverAllFloatsWithOneSetOfBitsEverywhere) {
  for (const Row& row : rows()) {
    SCOPED_TRACE(name_of(row));
    const Arrays inputs = operands_for(row);
    const Array expected = run_reference(row.function, row.parameter, widened(inputs), DType::f64);
    const Array results = run_f32(row, inputs);
    const WorstError worst = error_in_last_place(results, expected, row.floor);
    EXPECT_LE(worst.units, row.units) << "at " << inputs.front().values()[worst.index] << ", "
                                      << inputs.back().values()[worst.index];
    on_each_machine([&] { EXPECT_TRUE(run_f32(row, inputs) == results); });
  }
}

TEST(Functions, GiveAValueTheSameBitsAloneAsAmongOthers) {
  Doubles values = noise(37, 5, 0, 3).values();
  values.insert(values.begin() + 9, {0, 1e-40, 85, infinity});
  on_each_machine([&] {
    if (thread_count() > 1) return;
    for (const Row& row : rows()) {
      SCOPED_TRACE(name_of(row));
      Doubles alone;
      for (const double value : values)
        alone.push_back(run_f32(row, Arrays(row.operands.size(), f32({value}))).values()[0]);
      expect_close(run_f32(row, Arrays(row.operands.size(), f32(values))), alone, 0);
    }
  });
}

constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t smallest = std::numeric_limits<std::int64_t>::min();

TEST(Integers, AreExactAndWrapAround) {
  const auto result = [](Function function, const Arrays& inputs) {
    return run_reference(function, 0, inputs, DType::i64);
  };
  EXPECT_TRUE(result(add, {i64({largest - 2, largest}), i64({1, 1})}) == i64({largest - 1, smallest}));
  EXPECT_TRUE(result(subtract, {i64({smallest}), i64({1})}) == i64({largest}));
  EXPECT_TRUE(result(multiply, {i64({largest, -3}), i64({2, 4})}) == i64({-2, -12}));
  EXPECT_TRUE(result(abs, {i64({smallest, -3})}) == i64({smallest, 3}));
  EXPECT_TRUE(result(divide, {i64({7, -7, 7, -7, -6, smallest}), i64({2, 2, -2, -2, 2, -1})}) ==
              i64({3, -4, -4, 3, -3, smallest}));
  EXPECT_TRUE(result(where, {array_of(DType::boolean, {1, 0}), i64({largest - 1, 1}), i64({2, 3})}) ==
              i64({largest - 1, 3}));
  EXPECT_EQ(run_reference(less, 0, {i64({largest - 1}), i64({largest})}, DType::boolean).values(), Doubles{1});
}

TEST(Integers, ComeFromFloatsByTruncatingAndSaturating) {
  EXPECT_TRUE(run_reference(copy, 0, {f32({-2.75, 1e30, -infinity, not_a_number})}, DType::i64) ==
              i64({-2, largest, smallest, 0}));
}

TEST(Integers, RefuseDivisionByZeroAndFunctionsOfFloats) {
  const Type type{DType::i64, {2}};
  const Kernel division = reference::elementwise(divide, 0, {type, type}, type);
  EXPECT_THROW(run_kernel(division, {i64({4, 5}), i64({2, 0})}, {type}), Error);
  EXPECT_THROW(reference::elementwise(tanh, 0, {type}, type), Error);
}

}  // namespace
}  // namespace lockstep::detail
