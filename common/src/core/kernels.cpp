#include "lockstep/kernels.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "kernels/dispatch.hpp"
#include "kernels/matmul/microkernels.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

namespace lockstep {
namespace {

thread_local Kernels chosen_kernels = Kernels::lockstep;
thread_local MatmulPrecision chosen_precision = MatmulPrecision::f32;

struct InstructionSet {
  std::string_view name;
  /// Highway's bit for it. Better targets have lower bits.
  std::int64_t target;
};

constexpr std::array<InstructionSet, 3> instruction_sets{
    {{"avx512", HWY_AVX3}, {"avx2", HWY_AVX2}, {"portable", HWY_STATIC_TARGET}}};

bool apply_limit() {
  const char* limit = std::getenv("LOCKSTEP_MAX_ISA");
  if (limit == nullptr || *limit == '\0') return false;
  const auto* found = std::ranges::find(instruction_sets, limit, &InstructionSet::name);
  if (found == instruction_sets.end()) {
    throw Error(detail::text("LOCKSTEP_MAX_ISA is \"", limit, "\", but must be avx512, avx2 or portable"));
  }
  hwy::DisableTargets(found->target - 1);
  return true;
}

}  // namespace

std::string_view to_string(Kernels kernels) { return kernels == Kernels::onednn ? "onednn" : "lockstep"; }

Kernels current_kernels() { return chosen_kernels; }

UseKernels::UseKernels(Kernels kernels) : previous_(std::exchange(chosen_kernels, kernels)) {}
UseKernels::~UseKernels() { chosen_kernels = previous_; }

std::string_view to_string(MatmulPrecision precision) { return precision == MatmulPrecision::bf16 ? "bf16" : "f32"; }

MatmulPrecision matmul_precision() { return chosen_precision; }

UseMatmulPrecision::UseMatmulPrecision(MatmulPrecision precision)
    : previous_(std::exchange(chosen_precision, precision)) {}
UseMatmulPrecision::~UseMatmulPrecision() { chosen_precision = previous_; }

std::string_view instruction_set() {
  const std::int64_t target = detail::kernels::microkernels().target;
  const auto covers = [&](const InstructionSet& set) { return target <= set.target; };
  return std::find_if(instruction_sets.begin(), instruction_sets.end() - 1, covers)->name;
}

void detail::kernels::choose_target() {
  [[maybe_unused]] static const bool limited = apply_limit();
  hwy::ChosenTarget& chosen = hwy::GetChosenTarget();
  // Nothing else may ask for the supported targets: that makes Highway choose the best of them, whatever the limit.
  if (!chosen.IsInitialized()) chosen.Update(hwy::SupportedTargets());
}

}  // namespace lockstep
