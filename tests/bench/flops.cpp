// `flops peak` prints the GFLOP/s of fused multiply-adds alone on one core, times the kernels' threads; `flops SIZE`
// those of Lockstep's product of two square matrices.
#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "lockstep/lockstep.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/flops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

/// Returns how many operations it did.
double multiply_and_add() {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr hn::CappedTag<float, 16> tag;
  constexpr int chains = 12;
  constexpr int turns = 4'000'000;
  static volatile float opaque = 0.5F;
  const auto factor = hn::Set(tag, opaque);
  hn::Vec<decltype(tag)> sums[chains];
  for (auto& sum : sums) sum = hn::Set(tag, opaque);
  for (int turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  auto total = hn::Zero(tag);
  for (const auto& sum : sums) total = hn::Add(total, sum);
  // Each chain ends at 1.
  return 2.0 * turns * hn::GetLane(hn::SumOfLanes(tag, total));
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
namespace {

HWY_EXPORT(multiply_and_add);

/// Of 11 runs, rising.
std::vector<double> rates_of(double operations, const std::function<void()>& work) {
  std::vector<double> rates(11);
  for (double& rate : rates) {
    const auto start = std::chrono::steady_clock::now();
    work();
    rate = operations / std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(rates);
  return rates;
}

double peak_rate() {
  // Applies LOCKSTEP_MAX_ISA.
  static_cast<void>(instruction_set());
  const auto work = [] { return HWY_DYNAMIC_DISPATCH(multiply_and_add)(); };
  return thread_count() * rates_of(work(), work).back();
}

double matmul_rate(std::int64_t size) {
  Sampler sampler(1);
  const Tensor left = sampler.normal({size, size});
  const Tensor right = sampler.normal({size, size});
  return rates_of(2 * static_cast<double>(size * size * size), [&] { matmul(left, right); })[5];
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) try {
  const std::string asked = argc == 2 ? argv[1] : "";
  std::cout << (asked == "peak" ? lockstep::peak_rate() : lockstep::matmul_rate(std::stoll(asked))) << '\n';
} catch (const std::exception&) {
  std::cerr << "usage: flops peak | SIZE\n";
  return 2;
}
#endif
