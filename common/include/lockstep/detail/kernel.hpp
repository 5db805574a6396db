#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::detail {

inline constexpr std::size_t buffer_alignment = 64;

/// The memory of one kernel run. Every buffer is dense, row-major and aligned to `buffer_alignment`. Outputs and
/// scratch arrive dirty, and nothing may be read or written past a buffer's end.
struct Operands {
  const void* const* inputs;
  void* const* outputs;
  std::byte* scratch;

  template <class Element = float>
  const Element* input(std::size_t index) const {
    return static_cast<const Element*>(inputs[index]);
  }
  template <class Element = float>
  Element* output(std::size_t index) const {
    return static_cast<Element*>(outputs[index]);
  }
};

using KernelFunction = std::function<void(const Operands&)>;

/// A pure rearrangement of one input, such as transformed weights. The executor runs it once per value and hands the
/// kernel the result in that input's place.
struct Packing {
  std::size_t input = 0;
  /// Packings with equal keys turn equal bytes into equal bytes, so kernels may share the result.
  std::string key;
  std::size_t bytes = 0;
  /// One input, one output, no scratch.
  KernelFunction run;
};

/// An output that may be given the very buffer of an input of the same size.
struct Overwrite {
  std::size_t output;
  std::size_t input;
};

/// An op made ready for one set of shapes and one thread count. Its bits depend on nothing but the inputs' values. It
/// keeps no state between runs, so several threads may run it at once. It is not run when all its outputs are empty.
struct Kernel {
  KernelFunction run;
  std::size_t scratch_bytes = 0;
  std::vector<Packing> packings;
  /// In order of preference. An executor uses each input and each output at most once.
  std::vector<Overwrite> overwrites;
  /// For the profile: the arithmetic of the textbook algorithm, and the name of the one that is used.
  double flops = 0;
  std::string algorithm;
  /// A faster kernel with the same bits and one packing, which pays only if several runs share it. Optional.
  std::shared_ptr<const Kernel> for_reuse;
  /// About how much memory its tables or generated code hold, where that can be more than a few pages.
  std::size_t table_bytes = 0;
};

/// How many runs must want the same packing of one value before an executor takes `Kernel::for_reuse`.
inline constexpr int runs_worth_packing = 4;

}  // namespace lockstep::detail
