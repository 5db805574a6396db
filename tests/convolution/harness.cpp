#include "convolution/harness.hpp"

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <limits>
#include <new>

#include "lockstep/threads.hpp"

namespace lockstep::detail {
namespace {

/// Aligned memory that is all NaN, and ends as near to a forbidden page as its alignment allows.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes) : bytes_(bytes) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t usable = (bytes + page - 1) / page * page;
    mapped_ = usable + page;
    void* memory = mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    start_ = static_cast<std::byte*>(memory);
    end_ = start_ + usable;
    mprotect(end_, page, PROT_NONE);
    std::fill(start_, end_, dirt);
    data_ = start_ + (usable - bytes) / buffer_alignment * buffer_alignment;
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    const auto untouched = [](std::byte value) { return value == dirt; };
    EXPECT_TRUE(std::all_of(start_, data_, untouched) && std::all_of(data_ + bytes_, end_, untouched))
        << "a write outside a buffer";
    munmap(start_, mapped_);
  }

  std::byte* data() const { return data_; }

 private:
  static constexpr std::byte dirt{0xFF};

  std::size_t bytes_;
  std::size_t mapped_;
  std::byte* start_;
  std::byte* data_;
  std::byte* end_;
};

template <class Element>
std::vector<Element> run_on(const Kernel& kernel, const std::vector<Floats>& inputs, std::int64_t count,
                            bool in_place) {
  std::deque<Buffer> buffers;
  std::vector<void*> pointers;
  for (const Floats& input : inputs) {
    pointers.push_back(buffers.emplace_back(input.size() * sizeof(Element)).data());
    std::copy(input.begin(), input.end(), static_cast<Element*>(pointers.back()));
  }
  for (const Packing& packing : kernel.packings) {
    void* const packed = buffers.emplace_back(packing.bytes).data();
    packing.run({&pointers[packing.input], &packed, nullptr});
    pointers[packing.input] = packed;
  }
  void* const output =
      in_place ? pointers[kernel.overwrites.at(0).input] : buffers.emplace_back(count * sizeof(Element)).data();
  kernel.run({pointers.data(), &output, buffers.emplace_back(kernel.scratch_bytes).data()});
  return {static_cast<Element*>(output), static_cast<Element*>(output) + count};
}

}  // namespace

Floats normal_values(std::int64_t count, std::mt19937& random) {
  Floats values(count);
  std::normal_distribution<float> normal;
  for (float& value : values) value = normal(random);
  return values;
}

Doubles widen(const Floats& values) { return {values.begin(), values.end()}; }

Floats run(const Kernel& kernel, const std::vector<Floats>& inputs, std::int64_t count, bool in_place) {
  return run_on<float>(kernel, inputs, count, in_place);
}

Doubles run_f64(const Kernel& kernel, const std::vector<Floats>& inputs, std::int64_t count) {
  return run_on<double>(kernel, inputs, count, false);
}

double worst_error(const Doubles& actual, const Doubles& expected) {
  double worst = 0;
  double squares = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const double difference = std::abs(actual.at(index) - expected[index]);
    if (!std::isfinite(difference)) return std::numeric_limits<double>::infinity();
    worst = std::max(worst, difference);
    squares += expected[index] * expected[index];
  }
  return worst == 0 ? 0 : worst / std::sqrt(squares / static_cast<double>(expected.size()));
}

bool same_bits(const Floats& left, const Floats& right) {
  return left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size() * sizeof(float)) == 0;
}

void on_each_machine(const std::function<void()>& body) {
  const std::int64_t supported = hwy::SupportedTargets();
  for (const std::int64_t target : {std::int64_t{HWY_AVX3}, std::int64_t{HWY_AVX2}, std::int64_t{HWY_STATIC_TARGET}}) {
    if ((supported & target) == 0) continue;
    // Better targets have lower bits.
    hwy::DisableTargets(target - 1);
    for (const int threads : {1, 2, 3}) {
      // The portable code is slow.
      if (target == HWY_STATIC_TARGET && (supported & HWY_AVX2) != 0 && threads != 2) continue;
      SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << ", " << threads << " threads");
      set_thread_count(threads);
      body();
    }
  }
  hwy::DisableTargets(0);
  set_thread_count(0);
}

}  // namespace lockstep::detail
