#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/op.hpp"

// Preparing and running kernels. Both modes come through here, which is why they have the same bits.
namespace lockstep::detail {

/// Appends bytes that are equal exactly when two types are.
void append_key(std::string& key, const Type& type);

/// Appends what a prepared kernel depends on besides its op and types: the thread count and the choice of kernels.
void append_kernel_settings(std::string& key);

/// Prepared kernels by op, input types and settings. Bounded in number and memory; for one thread at a time.
class KernelCache {
 public:
  std::shared_ptr<const Kernel> find_or_prepare(const Op& op, TypeSpan inputs, TypeSpan outputs);

 private:
  std::unordered_map<std::string, std::shared_ptr<const Kernel>> kernels_;
  std::size_t table_bytes_ = 0;
  std::string key_;
};

/// Who runs a kernel, for errors and the profile.
struct KernelCaller {
  std::string_view op;
  Site site;
  /// The sizes of the inputs and outputs.
  std::size_t bytes = 0;
};

void run_kernel(const Kernel& kernel, const Operands& operands, const KernelCaller& caller);

/// From this thread's cache.
std::shared_ptr<const Kernel> prepared_kernel(const Op& op, TypeSpan inputs, TypeSpan outputs);

/// Runs the op now, into new buffers.
Tensors compute(const Op& op, TensorSpan inputs, TypeSpan outputs);

}  // namespace lockstep::detail
