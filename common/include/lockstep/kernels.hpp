#pragma once

#include <string_view>

namespace lockstep {

/// Whose kernels do the f32 convolutions and matmuls. With either, eager and graph mode give the same bits.
enum class Kernels {
  lockstep,  ///< the same bits on any number of threads and with any instruction set
  onednn,    ///< an independent answer, whose bits hold for one thread count and CPU only
};

std::string_view to_string(Kernels kernels);

/// `Kernels::lockstep`, unless a `UseKernels` lives on this thread.
Kernels current_kernels();

/// Changes `current_kernels` for this thread while it lives.
class UseKernels {
 public:
  explicit UseKernels(Kernels kernels);
  UseKernels(const UseKernels&) = delete;
  UseKernels& operator=(const UseKernels&) = delete;
  ~UseKernels();

 private:
  Kernels previous_;
};

/// How matmuls, attention, recurrences and convolutions that are plain products multiply f32 tensors.
enum class MatmulPrecision {
  f32,
  bf16,  ///< operands are rounded to bf16; sums and tensors stay f32, with the same bits on every CPU
};

std::string_view to_string(MatmulPrecision precision);

/// `MatmulPrecision::f32`, unless a `UseMatmulPrecision` lives on this thread.
MatmulPrecision matmul_precision();

/// Changes `matmul_precision` for this thread while it lives. An op keeps the precision that it was called with, and
/// its gradients have the same.
class UseMatmulPrecision {
 public:
  explicit UseMatmulPrecision(MatmulPrecision precision);
  UseMatmulPrecision(const UseMatmulPrecision&) = delete;
  UseMatmulPrecision& operator=(const UseMatmulPrecision&) = delete;
  ~UseMatmulPrecision();

 private:
  MatmulPrecision previous_;
};

/// What bf16 products run on: "amx", "avx512-bf16" or "fma".
std::string_view matmul_instructions();

/// What Lockstep's kernels run on: "avx512", "avx2" or "portable". It is the best that the CPU has, up to the one that
/// the environment variable LOCKSTEP_MAX_ISA names.
std::string_view instruction_set();

}  // namespace lockstep
