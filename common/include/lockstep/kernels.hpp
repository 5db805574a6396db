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

/// What Lockstep's kernels run on: "avx512", "avx2" or "portable". It is the best that the CPU has, up to the one that
/// the environment variable LOCKSTEP_MAX_ISA names.
std::string_view instruction_set();

}  // namespace lockstep
