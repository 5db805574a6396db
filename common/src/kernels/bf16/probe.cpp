#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <random>

#include "core/float_environment.hpp"
#include "kernels/bf16/products.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/kernels.hpp"

namespace lockstep::detail::kernels {
namespace {

/// Ragged on every side, and deep enough for two passes.
constexpr std::int64_t probe_rows = 39;
constexpr std::int64_t probe_depth = 421;
constexpr std::int64_t probe_columns = 107;

/// The terms of a row differ in size, so that every addition rounds. By turns the rows give ordinary sums, sums around
/// the least normal number, denormal factors of ordinary products, and sums that overflow.
std::vector<float> probe_operand(std::int64_t rows) {
  constexpr std::array<int, 4> exponents{0, -68, -128, 60};
  std::minstd_rand random(rows);
  std::vector<float> values;
  for (std::int64_t index = 0; index < rows * probe_depth; ++index) {
    const auto digits = static_cast<float>(random() % 4096) / 2048 - 1;
    values.push_back(std::ldexp(digits, exponents[index / probe_depth % 4] + static_cast<int>(random() % 12) - 4));
  }
  return values;
}

std::vector<float> probe_product(const Bf16Instructions& instructions) {
  ScratchLayout layout;
  const Bf16Products products(probe_rows, probe_depth, probe_columns, layout, instructions);
  std::vector<float> scratch(layout.size);
  const std::vector<float> left = probe_operand(probe_rows);
  const std::vector<float> right = probe_operand(probe_columns);
  std::vector<float> result(probe_rows * probe_columns);
  products.multiply({.rows = probe_rows,
                     .depth = probe_depth,
                     .columns = probe_columns,
                     .left = {left.data(), probe_depth},
                     .right = {right.data(), probe_depth, true},
                     .result = result.data(),
                     .result_stride = probe_columns},
                    scratch.data());
  return result;
}

std::optional<Bf16Instructions> first_that_passes() {
  for (const Bf16Instructions& instructions : dot_instructions()) {
    if (passes_probe(instructions)) return instructions;
    log_info(text("bf16 products do without ", instructions.name, ", which gives other bits on this CPU"));
  }
  return std::nullopt;
}

}  // namespace

bool passes_probe(const Bf16Instructions& instructions) {
  const StandardFloats floats;
  const std::vector<float> found = probe_product(instructions);
  return std::memcmp(found.data(), probe_product(bf16_vectors().fma).data(), float_bytes(std::ssize(found))) == 0;
}

const Bf16Instructions& bf16_instructions() {
  if (instruction_set() != "avx512") return bf16_vectors().fma;
  static const std::optional<Bf16Instructions> best = first_that_passes();
  return best ? *best : bf16_vectors().fma;
}

}  // namespace lockstep::detail::kernels

std::string_view lockstep::matmul_instructions() { return detail::kernels::bf16_instructions().name; }
