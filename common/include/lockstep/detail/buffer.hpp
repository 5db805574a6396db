#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/detail/kernel.hpp"

namespace lockstep::detail {

/// Aligned, uninitialised memory. Large blocks come from a cache, since fresh pages cost more than most kernels.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

  /// The packed form of these bytes, made on first use and kept until `forget_packed`.
  std::shared_ptr<Buffer> packed(const Packing& packing);
  /// Counts a run that would gain from the packing. True once `runs_worth_packing` have come since `forget_packed`.
  bool worth_packing(const Packing& packing);
  /// Whoever writes to a buffer that others have seen calls this.
  void forget_packed();

 private:
  struct Packed {
    std::string key;
    int runs = 0;
    std::shared_ptr<Buffer> buffer;
  };

  Packed& entry(const Packing& packing);

  std::size_t size_;
  std::size_t capacity_;
  std::byte* data_;
  std::mutex mutex_;
  std::vector<Packed> packed_;
};

/// Keeps large buffers between uses, one for each thread that needs one at the same time.
class BufferPool {
 public:
  BufferPool();
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// Of at least that size.
  std::unique_ptr<Buffer> take(std::size_t bytes);
  void give_back(std::unique_ptr<Buffer> buffer);
  void clear();

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Buffer>> idle_;
};

/// Returns to the system what the cache and all pools hold, and what is freed until the next large allocation.
void release_cached_memory();

[[noreturn]] void fail_out_of_memory(std::string_view op);

/// Runs `work`. If any allocation fails in it, the caches are emptied and the failure becomes an `Error` of `op`.
template <class Work>
auto allocating(std::string_view op, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail_out_of_memory(op);
  }
}

/// A buffer to write in place of this one: itself if nobody shares it, since tensors are immutable, and else a new one,
/// with the same bytes if they are wanted.
std::shared_ptr<Buffer> unshared(const std::shared_ptr<Buffer>& buffer, bool with_bytes = true);

/// The packed form of a buffer, made anew.
std::shared_ptr<Buffer> pack(const Buffer& source, const Packing& packing);

struct MemoryUse {
  /// Of buffers, since the process began.
  std::uint64_t allocations = 0;
  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;
};

MemoryUse memory_use();
/// Lets `peak_bytes` start again from the bytes that are live now.
void reset_peak_memory();

}  // namespace lockstep::detail
