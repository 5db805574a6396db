#include "kernels/arrays.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <new>
#include <numeric>

#include "lockstep/threads.hpp"
#include "reference/cursor.hpp"

namespace lockstep::detail {
namespace {

/// All NaN. A margin shows writes past the end, except under AddressSanitizer, which sees reads too without one.
class DirtyMemory {
 public:
  explicit DirtyMemory(std::size_t bytes)
      : bytes_(bytes), data_(static_cast<char*>(operator new(bytes + margin, alignment))) {
    std::fill_n(data_, bytes + margin, dirt);
  }
  DirtyMemory(const DirtyMemory&) = delete;
  DirtyMemory& operator=(const DirtyMemory&) = delete;
  ~DirtyMemory() {
    EXPECT_TRUE(std::all_of(data_ + bytes_, data_ + bytes_ + margin, [](char byte) { return byte == dirt; }))
        << "a write past the end of a buffer";
    operator delete(data_, alignment);
  }

  char* data() const { return data_; }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t margin = 0;
#else
  static constexpr std::size_t margin = 256;
#endif
  static constexpr std::align_val_t alignment{buffer_alignment};
  static constexpr char dirt = '\xFF';

  std::size_t bytes_;
  char* data_;
};

double root_mean_square(const Doubles& values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return values.empty() ? 0 : std::sqrt(squares / static_cast<double>(values.size()));
}

/// Each overwrite alone, and then as many at once as an executor would take.
void expect_same_in_place(const Kernel& kernel, const Arrays& inputs, const Types& outputs, const Arrays& results) {
  std::vector<Overwrite> together;
  for (const Overwrite& overwrite : kernel.overwrites) {
    EXPECT_TRUE(run_kernel(kernel, inputs, outputs, {overwrite}) == results)
        << "output " << overwrite.output << " over input " << overwrite.input;
    const auto clashes = [&](Overwrite other) {
      return other.input == overwrite.input || other.output == overwrite.output;
    };
    if (std::ranges::none_of(together, clashes)) together.push_back(overwrite);
  }
  if (together.size() < 2) return;
  EXPECT_TRUE(run_kernel(kernel, inputs, outputs, together) == results) << "all outputs in place";
}

}  // namespace

Doubles Array::values() const {
  return reference::with_element(dtype, [&]<class Element>(Element) {
    const auto* elements = reinterpret_cast<const Element*>(bytes.data());
    return Doubles(elements, elements + count());
  });
}

bool Array::operator==(const Array& other) const = default;

Array array_of(DType dtype, const Doubles& values) {
  Array array{dtype, std::vector<char>(values.size() * size_of(dtype))};
  reference::with_element(dtype, [&]<class Element>(Element) {
    std::ranges::transform(values, reinterpret_cast<Element*>(array.bytes.data()),
                           [](double value) { return static_cast<Element>(value); });
  });
  return array;
}

Array i64(const std::vector<std::int64_t>& values) {
  const auto* bytes = reinterpret_cast<const char*>(values.data());
  return {DType::i64, {bytes, bytes + values.size() * sizeof(std::int64_t)}};
}

Array noise(std::int64_t count, unsigned seed, double mean, double deviation) {
  std::mt19937 random(seed);
  Doubles values = widen(normal_values(count, random));
  for (double& value : values) value = mean + deviation * value;
  return f32(values);
}

Arrays widened(const Arrays& arrays) {
  Arrays wide;
  for (const Array& array : arrays) wide.push_back(array.dtype == DType::f32 ? f64(array.values()) : array);
  return wide;
}

Types vectors(DType dtype, const std::vector<std::int64_t>& counts) {
  Types types;
  for (const std::int64_t count : counts) types.push_back({dtype, {count}});
  return types;
}

Arrays run_kernel(const Kernel& kernel, const Arrays& inputs, const Types& outputs,
                  const std::vector<Overwrite>& overwrites) {
  std::deque<DirtyMemory> memory;
  std::vector<void*> sources;
  std::vector<void*> targets;
  for (const Array& input : inputs) {
    sources.push_back(memory.emplace_back(input.bytes.size()).data());
    std::ranges::copy(input.bytes, memory.back().data());
  }
  for (const Type& output : outputs) targets.push_back(memory.emplace_back(output.bytes()).data());
  for (const Overwrite& overwrite : overwrites) targets.at(overwrite.output) = sources.at(overwrite.input);
  kernel.run(
      {sources.data(), targets.data(), reinterpret_cast<std::byte*>(memory.emplace_back(kernel.scratch_bytes).data())});

  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const std::vector<char>& bytes = inputs[index].bytes;
    if (std::ranges::count(targets, sources[index]) > 0) continue;
    EXPECT_TRUE(std::equal(bytes.begin(), bytes.end(), memory[index].data())) << "input " << index << " was changed";
  }
  Arrays results;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const auto* data = static_cast<const char*>(targets[index]);
    results.push_back({outputs[index].dtype, {data, data + outputs[index].bytes()}});
  }
  return results;
}

void expect_close(const Array& actual, const Doubles& expected, double tolerance, double floor) {
  const Doubles values = actual.values();
  ASSERT_EQ(values.size(), expected.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double value = values[index];
    const double wanted = expected[index];
    if (value == wanted || (std::isnan(value) && std::isnan(wanted))) continue;
    ASSERT_TRUE(std::isfinite(wanted) && std::abs(value - wanted) <= tolerance * (std::abs(wanted) + floor))
        << "element " << index << " is " << value << ", not " << wanted;
  }
}

void expect_results(const std::function<Kernel()>& prepare, const Arrays& inputs, const Arrays& expected,
                    double tolerance, double floor) {
  Types outputs;
  for (const Array& array : expected)
    outputs.push_back({array.dtype == DType::f64 ? DType::f32 : array.dtype, {array.count()}});
  Arrays first;
  on_each_machine([&] {
    const Kernel kernel = prepare();
    const Arrays results = run_kernel(kernel, inputs, outputs);
    if (thread_count() == 2) expect_same_in_place(kernel, inputs, outputs, results);
    if (!first.empty()) {
      EXPECT_TRUE(results == first) << "the bits depend on the thread count or the instruction set";
      return;
    }
    first = results;
    for (std::size_t index = 0; index < results.size(); ++index) {
      SCOPED_TRACE(testing::Message() << "output " << index);
      const Doubles wanted = expected[index].values();
      expect_close(results[index], wanted, tolerance, root_mean_square(wanted) + floor);
    }
  });
}

void expect_like_reference(const std::function<Kernel()>& prepare, const Kernel& reference, const Arrays& inputs,
                           const std::vector<std::int64_t>& counts, double tolerance, double floor) {
  expect_results(prepare, inputs, run_kernel(reference, widened(inputs), vectors(DType::f64, counts)), tolerance,
                 floor);
}

WorstError error_in_last_place(const Array& actual, const Array& expected, double floor) {
  const Doubles values = actual.values();
  const Doubles exact = expected.values();
  WorstError worst;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double value = values[index];
    const double wanted = exact.at(index);
    if (std::isnan(value) && std::isnan(wanted)) continue;
    const bool same_sign = std::signbit(value) == std::signbit(wanted);
    if (value == static_cast<float>(wanted) && (same_sign || floor > 0)) continue;
    double units = infinity;
    if (std::isfinite(value) && std::isfinite(wanted) && (same_sign || floor > 0)) {
      units = std::ldexp(std::abs(value - wanted), 23 - std::ilogb(std::max({std::abs(wanted), floor, 0x1p-126})));
    }
    if (units > worst.units) worst = {units, index};
  }
  return worst;
}

Doubles finite_differences(const std::function<Arrays(const Arrays&)>& function, Arrays inputs, std::size_t index,
                           const Arrays& weights) {
  constexpr double step = 1e-5;
  const Doubles center = inputs[index].values();
  const auto sum_at = [&](std::size_t element, double shift) {
    Doubles moved = center;
    moved[element] += shift;
    inputs[index] = f64(moved);
    const Arrays results = function(inputs);
    double sum = 0;
    for (std::size_t result = 0; result < weights.size(); ++result) {
      const Doubles factors = weights[result].values();
      sum = std::inner_product(factors.begin(), factors.end(), results[result].values().begin(), sum);
    }
    return sum;
  };
  Doubles gradient(center.size());
  for (std::size_t element = 0; element < center.size(); ++element) {
    gradient[element] = (sum_at(element, step) - sum_at(element, -step)) / (2 * step);
  }
  return gradient;
}

}  // namespace lockstep::detail
