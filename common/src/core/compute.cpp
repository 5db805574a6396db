#include "lockstep/detail/compute.hpp"

#include <algorithm>
#include <chrono>

#include "core/float_environment.hpp"
#include "lockstep/detail/buffer.hpp"
#include "lockstep/detail/tensor_data.hpp"
#include "lockstep/kernels.hpp"
#include "lockstep/profile.hpp"
#include "lockstep/threads.hpp"

namespace lockstep::detail {
namespace {

constexpr std::size_t most_cached_kernels = 4096;
constexpr std::size_t most_cached_table_bytes = 64 << 20;

Kernel prepare(const Op& op, TypeSpan inputs, TypeSpan outputs) {
  if (std::ranges::all_of(outputs, [](const Type& type) { return type.shape.count() == 0; })) {
    return {.run = [](const Operands&) {}};
  }
  const StandardFloats floats;
  return op.prepare(inputs, outputs);
}

/// Runs `work` with standard arithmetic, and enters it into the thread's profile if there is one.
template <class Work>
void profiled(const KernelCaller& caller, const std::string& algorithm, double flops, const Work& work) {
  const StandardFloats floats;
  Profile* profile = context().profile;
  if (profile == nullptr) return work();
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  profile->add({std::string(caller.site.path), std::string(caller.op), algorithm, 1, time.count(), flops,
                static_cast<double>(caller.bytes)});
}

/// A variable's packed form stays with its buffer until the next write; any other is used once.
std::shared_ptr<Buffer> packed_input(const TensorData& input, const Packing& packing) {
  std::shared_ptr<Buffer> packed;
  profiled({"pack", context().site, input.type.bytes() + packing.bytes}, {}, 0,
           [&] { packed = input.variable != nullptr ? input.buffer->packed(packing) : pack(*input.buffer, packing); });
  return packed;
}

/// Eager mode cannot know how often a variable will be used before its next write, so it goes by the uses so far.
std::shared_ptr<const Kernel> by_reuse(std::shared_ptr<const Kernel> kernel, TensorSpan inputs) {
  if (!kernel->for_reuse) return kernel;
  const Packing& packing = kernel->for_reuse->packings.front();
  const TensorData& input = data_of(inputs[packing.input]);
  return input.variable != nullptr && input.buffer->worth_packing(packing) ? kernel->for_reuse : kernel;
}

}  // namespace

void append_key(std::string& key, const Type& type) {
  key += static_cast<char>(type.dtype);
  key += static_cast<char>(type.shape.rank());
  key.append(reinterpret_cast<const char*>(type.shape.begin()), type.shape.rank() * sizeof(std::int64_t));
}

void append_kernel_settings(std::string& key) {
  key += std::to_string(thread_count());
  key += to_string(current_kernels());
}

std::shared_ptr<const Kernel> KernelCache::find_or_prepare(const Op& op, TypeSpan inputs, TypeSpan outputs) {
  key_.clear();
  append_kernel_settings(key_);
  key_ += ' ';
  op.append_key(key_);
  for (const Type& input : inputs) append_key(key_, input);
  if (const auto found = kernels_.find(key_); found != kernels_.end()) return found->second;
  if (kernels_.size() >= most_cached_kernels || table_bytes_ >= most_cached_table_bytes) {
    kernels_.clear();
    table_bytes_ = 0;
  }
  auto kernel = std::make_shared<Kernel>(prepare(op, inputs, outputs));
  table_bytes_ += kernel->table_bytes;
  return kernels_.emplace(key_, std::move(kernel)).first->second;
}

void run_kernel(const Kernel& kernel, const Operands& operands, const KernelCaller& caller) {
  // A collective tells the other ranks where it is.
  const Override<Site> at_caller(context().site, caller.site);
  const Override<bool> pinned(context().pinned, true);
  try {
    profiled(caller, kernel.algorithm, kernel.flops, [&] { kernel.run(operands); });
  } catch (const Error& error) {
    fail_as_called(caller.op, error.what(), caller.site);
  }
}

std::shared_ptr<const Kernel> prepared_kernel(const Op& op, TypeSpan inputs, TypeSpan outputs) {
  thread_local KernelCache kernels;
  return kernels.find_or_prepare(op, inputs, outputs);
}

Tensors compute(const Op& op, TensorSpan inputs, TypeSpan outputs) {
  const Context& current = context();
  if (op.traits().view) return {make_tensor(outputs[0], data_of(inputs[0]).buffer, current.step)};

  // Kernels never call ops, so one set of lists serves the thread.
  thread_local struct {
    Types types;
    std::vector<const void*> inputs;
    std::vector<void*> outputs;
  } reused;
  auto& [types, input_addresses, output_addresses] = reused;
  types.clear();
  input_addresses.clear();
  output_addresses.clear();

  KernelCaller caller{op.name(), current.site};
  for (const Tensor& input : inputs) {
    const TensorData& data = data_of(input);
    types.push_back(data.type);
    input_addresses.push_back(data.buffer->data());
    caller.bytes += data.buffer->size();
  }
  const std::shared_ptr<const Kernel> kernel = by_reuse(prepared_kernel(op, types, outputs), inputs);

  std::vector<std::shared_ptr<Buffer>> packed;
  for (const Packing& packing : kernel->packings) {
    input_addresses[packing.input] = packed.emplace_back(packed_input(data_of(inputs[packing.input]), packing))->data();
  }
  Tensors results;
  results.reserve(outputs.size());
  for (const Type& type : outputs) {
    auto buffer = std::make_shared<Buffer>(type.bytes());
    output_addresses.push_back(buffer->data());
    caller.bytes += buffer->size();
    results.push_back(make_tensor(type, std::move(buffer), current.step));
  }
  std::optional<Buffer> scratch;
  if (kernel->scratch_bytes != 0) scratch.emplace(kernel->scratch_bytes);
  run_kernel(*kernel, {input_addresses.data(), output_addresses.data(), scratch ? scratch->data() : nullptr}, caller);
  return results;
}

}  // namespace lockstep::detail
