#include "lockstep/detail/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>

#include "lockstep/detail/context.hpp"
#include "lockstep/detail/text.hpp"
#include "lockstep/error.hpp"

#if defined(__SANITIZE_ADDRESS__)
#define LOCKSTEP_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define LOCKSTEP_ADDRESS_SANITIZER
#endif
#endif

namespace lockstep::detail {
namespace {

#ifdef LOCKSTEP_ADDRESS_SANITIZER
// Rounded and recycled blocks would hide overruns and late uses from the sanitizer.
constexpr std::size_t least_cached = SIZE_MAX;
#else
constexpr std::size_t least_cached = 4096;
#endif
constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Null if there is no room.
std::byte* try_allocate_aligned(std::size_t bytes) {
  void* block = nullptr;
  return posix_memalign(&block, buffer_alignment, std::max<std::size_t>(bytes, 1)) == 0 ? static_cast<std::byte*>(block)
                                                                                        : nullptr;
}

/// Huge blocks, whose sizes are whole pages, are mapped by themselves: malloc's heap could not give them back.
std::byte* try_allocate(std::size_t bytes) {
  if (bytes < huge_page) return try_allocate_aligned(bytes);
  void* const mapped = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
  std::byte* const block = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(block + bytes, huge_page - before);
#ifdef MADV_HUGEPAGE
  madvise(block, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return block;
}

void free_block(std::byte* block, std::size_t bytes) {
  if (bytes < huge_page) return std::free(block);
  munmap(block, bytes);
}

#ifdef LOCKSTEP_ADDRESS_SANITIZER
std::byte* try_allocate_small(std::size_t bytes) { return try_allocate_aligned(bytes); }
void free_small(std::byte* data) { std::free(data); }
#else
/// Aligned by hand, with the distance to the block's start in the byte before the data. glibc's own aligned allocation
/// fragments the heap with blocks this small.
std::byte* try_allocate_small(std::size_t bytes) {
  auto* block = static_cast<std::byte*>(::operator new(bytes + buffer_alignment, std::nothrow));
  if (block == nullptr) return nullptr;
  const std::size_t distance = buffer_alignment - reinterpret_cast<std::uintptr_t>(block) % buffer_alignment;
  block[distance - 1] = static_cast<std::byte>(distance);
  return block + distance;
}

void free_small(std::byte* data) { ::operator delete(data - std::to_integer<std::size_t>(data[-1])); }
#endif

/// Eight sizes per doubling, so that tensors of nearly one size share blocks.
std::size_t size_class(std::size_t bytes) {
  const std::size_t unit = std::bit_floor(bytes) / 8;
  return (bytes + unit - 1) / unit * unit;
}

/// Keeps freed blocks while all blocks together stay within one and a half times the most that were in use at once.
class BlockCache {
 public:
  /// Null if there is no room.
  std::byte* take(std::size_t capacity) {
    const std::scoped_lock lock(mutex_);
    FreeList& list = free_lists_[capacity];
    list.last_use = ++clock_;
    if (list.first == nullptr) shrink_to(std::max(most_used_, used_ + capacity) * 3 / 2 - used_ - capacity);
    std::byte* block = list.first == nullptr ? try_allocate(capacity) : pop(list, capacity);
    if (block == nullptr) return nullptr;
    keeping_ = true;
    used_ += capacity;
    most_used_ = std::max(most_used_, used_);
    return block;
  }

  void give_back(std::byte* block, std::size_t capacity) {
    const std::scoped_lock lock(mutex_);
    used_ -= capacity;
    if (!keeping_) {
      most_used_ = used_;
      return free_block(block, capacity);
    }
    FreeList& list = free_lists_.find(capacity)->second;
    std::memcpy(block, static_cast<const void*>(&list.first), sizeof list.first);
    list.first = block;
    idle_ += capacity;
  }

  /// Frees all idle blocks, and those that come back until the next is taken: a call that has failed returns many.
  void release() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
    most_used_ = used_;
    keeping_ = false;
  }

 private:
  /// Linked through the blocks' first bytes, so that giving one back cannot fail.
  struct FreeList {
    std::byte* first = nullptr;
    std::uint64_t last_use = 0;
  };

  std::byte* pop(FreeList& list, std::size_t capacity) {
    std::byte* block = list.first;
    std::memcpy(static_cast<void*>(&list.first), block, sizeof list.first);
    idle_ -= capacity;
    return block;
  }

  void shrink_to(std::size_t bytes) {
    while (idle_ > bytes) {
      auto& [capacity, list] = *std::ranges::min_element(free_lists_, {}, [](const auto& entry) {
        return entry.second.first == nullptr ? UINT64_MAX : entry.second.last_use;
      });
      free_block(pop(list, capacity), capacity);
    }
  }

  std::mutex mutex_;
  std::map<std::size_t, FreeList> free_lists_;
  std::size_t used_ = 0;
  std::size_t most_used_ = 0;
  std::size_t idle_ = 0;
  std::uint64_t clock_ = 0;
  bool keeping_ = true;
};

BlockCache& block_cache() {
  // Never destroyed: tensors with static lifetime return their blocks at exit.
  static auto& cache = *new BlockCache;
  return cache;
}

struct AllPools {
  std::mutex mutex;
  std::set<BufferPool*> pools;
};

AllPools& all_pools() {
  // Never destroyed, like the cache.
  static auto& all = *new AllPools;
  return all;
}

std::byte* allocate(std::size_t bytes, std::size_t capacity) {
  const auto attempt = [&] { return bytes < least_cached ? try_allocate_small(bytes) : block_cache().take(capacity); };
  if (std::byte* data = attempt()) return data;
  release_cached_memory();
  if (std::byte* data = attempt()) return data;
  throw Error(text("out of memory: cannot allocate ", bytes, " bytes for a tensor"));
}

std::atomic<std::uint64_t> allocations{0};
std::atomic<std::size_t> live_bytes{0};
std::atomic<std::size_t> peak_bytes{0};

}  // namespace

Buffer::Buffer(std::size_t bytes)
    : size_(bytes), capacity_(bytes < least_cached ? bytes : size_class(bytes)), data_(allocate(bytes, capacity_)) {
  ++allocations;
  const std::size_t live = live_bytes += size_;
  for (std::size_t peak = peak_bytes; peak < live && !peak_bytes.compare_exchange_weak(peak, live);) {
  }
}

Buffer::~Buffer() {
  live_bytes -= size_;
  if (size_ < least_cached) {
    free_small(data_);
  } else {
    block_cache().give_back(data_, capacity_);
  }
}

Buffer::Packed& Buffer::entry(const Packing& packing) {
  for (Packed& known : packed_) {
    if (known.key == packing.key) return known;
  }
  return packed_.emplace_back(Packed{.key = packing.key});
}

std::shared_ptr<Buffer> Buffer::packed(const Packing& packing) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Buffer>& buffer = entry(packing).buffer;
  if (!buffer) buffer = pack(*this, packing);
  return buffer;
}

bool Buffer::worth_packing(const Packing& packing) {
  const std::scoped_lock lock(mutex_);
  int& runs = entry(packing).runs;
  if (runs < runs_worth_packing) ++runs;
  return runs == runs_worth_packing;
}

void Buffer::forget_packed() {
  const std::scoped_lock lock(mutex_);
  packed_.clear();
}

BufferPool::BufferPool() {
  const std::scoped_lock lock(all_pools().mutex);
  all_pools().pools.insert(this);
}

BufferPool::~BufferPool() {
  const std::scoped_lock lock(all_pools().mutex);
  all_pools().pools.erase(this);
}

std::unique_ptr<Buffer> BufferPool::take(std::size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    // So that `give_back`, which follows a call's writes, seldom has to allocate.
    idle_.reserve(1);
    if (!idle_.empty()) {
      std::unique_ptr<Buffer> buffer = std::move(idle_.back());
      idle_.pop_back();
      if (buffer->size() >= bytes) return buffer;
    }
  }
  return std::make_unique<Buffer>(bytes);
}

void BufferPool::give_back(std::unique_ptr<Buffer> buffer) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(buffer));
}

void BufferPool::clear() {
  const std::scoped_lock lock(mutex_);
  idle_.clear();
}

void release_cached_memory() {
  block_cache().release();
  const std::scoped_lock lock(all_pools().mutex);
  for (BufferPool* pool : all_pools().pools) pool->clear();
}

void fail_out_of_memory(std::string_view op) {
  release_cached_memory();
  fail(op, "out of memory");
}

std::shared_ptr<Buffer> unshared(const std::shared_ptr<Buffer>& buffer, bool with_bytes) {
  if (buffer.use_count() == 1) return buffer;
  auto own = std::make_shared<Buffer>(buffer->size());
  if (with_bytes) std::memcpy(own->data(), buffer->data(), buffer->size());
  return own;
}

std::shared_ptr<Buffer> pack(const Buffer& source, const Packing& packing) {
  auto result = std::make_shared<Buffer>(packing.bytes);
  const void* input = source.data();
  void* output = result->data();
  packing.run({&input, &output, nullptr});
  return result;
}

MemoryUse memory_use() { return {allocations, live_bytes, peak_bytes}; }
void reset_peak_memory() { peak_bytes = live_bytes.load(); }

}  // namespace lockstep::detail
