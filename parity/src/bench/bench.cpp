#include "bench/bench.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <optional>

#include "lockstep/detail/step_observer.hpp"
#include "lockstep/graph_dump.hpp"
#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/threads.hpp"
#include "sides/ranks/job.hpp"

namespace lockstep::parity {
namespace {

/// Enough that the model cannot just fit one batch, few enough not to count in the peak memory.
constexpr std::int64_t batch_count = 2;
constexpr std::int64_t warm_up_steps = 2;
constexpr std::int64_t fewest_timed_steps = 5;
constexpr std::int64_t most_timed_steps = 1'000'000;

/// Runs every step in one mode, as the checker does, and keeps the latest losses.
class ModeKeeper final : public detail::StepObserver {
 public:
  explicit ModeKeeper(Mode mode) : mode_(mode) {}

  std::optional<Mode> forced_mode() const override { return mode_; }
  Note around_host_code(std::span<const Tensor> /*arguments*/,
                        const std::function<const detail::StepResult&()>& run) override {
    run();
    return nullptr;
  }
  void after_call(const detail::ObservedCall& call, const detail::StepResult& result, const Note& /*note*/) override {
    had_to_force = had_to_force || call.options.mode != mode_;
    for (std::size_t index = 0; index < result.tensors.size(); ++index) {
      const Tensor& tensor = result.tensors[index];
      const std::string& name = result.layout->names[index];
      if (!tensor.defined() || tensor.rank() != 0 || (name.empty() && result.tensors.size() > 1)) continue;
      losses.set(name.empty() ? "loss" : name, tensor);
    }
  }

  bool had_to_force = false;
  Named losses;

 private:
  Mode mode_;
};

/// A program that trains on a few batches in turn.
class Trainer {
 public:
  Trainer(const Scenario& scenario, const Setup& setup, const std::vector<Named>& batches)
      : program_(scenario.program(setup)), batches_(batches) {}

  /// Returns the milliseconds that it took.
  double step() {
    const Named& whole = batches_[steps_++ % batches_.size()];
    const Named batch = rank_count() == 1 ? whole : detail::current_replica()->shard(whole);
    const auto start = std::chrono::steady_clock::now();
    program_->train(batch);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::unique_ptr<Program> program_;
  const std::vector<Named>& batches_;
  std::size_t steps_ = 0;
};

std::vector<Named> load_batches(const Scenario& scenario, const CheckOptions& run, Benchmark& result) {
  const Data data = scenario.data({.options = result.options, .seed = run.seed, .path = run.data});
  result.data = data.description;
  std::vector<Named> batches(batch_count);
  for (std::int64_t index = 0; index < batch_count; ++index) {
    for (const auto& [name, tensor] : data.batch(index + 1)) {
      batches[index].set(name, is_floating(tensor.dtype()) ? cast(tensor, run.left.dtype) : tensor);
    }
  }
  return batches;
}

detail::Traffic traffic_so_far() {
  return rank_count() == 1 ? detail::Traffic() : detail::current_replica()->ranks.traffic();
}

void warm_up(Trainer& trainer, const BenchOptions& options, Benchmark& result) {
  std::optional<GraphDump> dump;
  if (options.dump_graph) dump.emplace();
  for (std::int64_t step = 0; step < warm_up_steps; ++step) {
    const detail::Traffic before = traffic_so_far();
    trainer.step();
    const detail::Traffic after = traffic_so_far();
    result.traffic = {after.collectives - before.collectives, after.calls - before.calls,
                      after.bytes_sent - before.bytes_sent};
  }
  if (dump) result.graph = dump->text();
}

double quantile(const std::vector<double>& sorted, double share) {
  const double position = share * static_cast<double>(sorted.size() - 1);
  const double below = std::floor(position);
  return std::lerp(sorted[static_cast<std::size_t>(below)], sorted[static_cast<std::size_t>(std::ceil(position))],
                   position - below);
}

void time_steps(Trainer& trainer, const CheckOptions& run, double seconds, Benchmark& result) {
  std::vector<double> times;
  double spent_ms = 0;
  std::int64_t total = 0;
  do {
    times.push_back(trainer.step());
    spent_ms += times.back();
    ++result.steps;
    const double fitting = std::ceil(static_cast<double>(result.steps) * 1e3 * seconds / spent_ms);
    const auto bounded = static_cast<std::int64_t>(std::min<double>(fitting, most_timed_steps));
    total = run.steps.value_or(std::max({bounded, fewest_timed_steps, result.steps}));
    total = from_first_rank("the number of steps to time", total);
    result.interrupted = !all_carry_on(run.progress, result.steps, total);
  } while (result.steps < total && !result.interrupted);

  std::ranges::sort(times);
  result.step_ms = quantile(times, 0.5);
  result.min_ms = times.front();
  result.p10_ms = quantile(times, 0.1);
  result.p90_ms = quantile(times, 0.9);
  result.max_ms = times.back();
}

void profile_steps(Trainer& trainer, Benchmark& result) {
  const Profile profile;
  result.profiled_steps = (result.steps + 2) / 3;
  for (std::int64_t step = 0; step < result.profiled_steps; ++step) trainer.step();
  result.profile = profile.rows();
  result.profile_table = profile.table(result.profiled_steps);
}

double peak_rss_mb() {
  // getrusage also counts the peak of the process that started this one, from before the exec.
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kilobytes) return kilobytes / 1024;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

}  // namespace

Benchmark bench(const Scenario& scenario, const CheckOptions& run, const BenchOptions& options) {
  if (!scenario.program || !scenario.data) throw Error("the scenario '" + scenario.name + "' lacks a program or data");
  Benchmark result{.scenario = scenario.name,
                   .options = with_rank_options(scenario.options),
                   .side = run.left,
                   .threads = thread_count(),
                   .ranks = rank_count()};
  for (const auto& [name, text] : run.set) result.options.parse(name, text);
  const std::vector<Named> batches = load_batches(scenario, run, result);
  const Setup setup{.mode = run.left.mode,
                    .dtype = run.left.dtype,
                    .seed = run.seed,
                    .options = result.options,
                    .kernels = run.left.kernels,
                    .matmul_precision = run.left.matmul_precision};
  const DefaultDType dtype(setup.dtype);
  const UseKernels kernels(run.left.kernels);
  const UseMatmulPrecision precision(run.left.matmul_precision);
  const NormChoice norms(setup.options);

  // Only an observer sees the losses, and a step keeps a plan for each observer. So the first step has a program of its
  // own, which is gone before the timed one allocates.
  ModeKeeper keeper(setup.mode);
  {
    const detail::Observing observing(&keeper);
    result.first_step_ms = Trainer(scenario, setup, batches).step();
  }
  for (const auto& [name, loss] : keeper.losses) result.first_losses.emplace_back(name, whole_loss(name, loss).item());

  const detail::Observing observing(keeper.had_to_force ? &keeper : nullptr);
  Trainer trainer(scenario, setup, batches);
  warm_up(trainer, options, result);
  time_steps(trainer, run, options.seconds, result);
  result.peak_rss_mb = peak_rss_mb();
  if (options.profile && !result.interrupted) profile_steps(trainer, result);
  return result;
}

}  // namespace lockstep::parity
