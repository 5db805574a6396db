#include "lockstep/parity/check.hpp"

#include <algorithm>

#include "check/run_sides.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/text.hpp"
#include "pairing/second_record.hpp"
#include "report/build.hpp"
#include "sides/ranks/ranks_run.hpp"
#include "sides/record/record_run.hpp"

// Makes the sides for each kind of check, and hands them to the one driver.
namespace lockstep::parity {
namespace {

using detail::printable;
using detail::text;
using Other = RanksRun::Other;

std::unique_ptr<ProgramRun> program_run(const ProgramFactory& factory, const Plan& plan, const ProgramOptions& options,
                                        Other other, const ProgramRun* twin = nullptr) {
  if (rank_count() == 1) return std::make_unique<ProgramRun>(factory, plan, options);
  return std::make_unique<RanksRun>(factory, plan, options, other, dynamic_cast<const RanksRun*>(twin));
}

Pairing pairing_for(const Plan& plan, const CheckOptions& options, Sharing sharing) {
  return {
      .sharing = sharing,
      .steps = plan.steps(),
      .ignore = options.ignore,
      .require = options.require,
      .progress = [&](std::int64_t done, std::int64_t total) { return all_carry_on(options.progress, done, total); },
      .agree = [](bool diverged) { return from_first_rank("the verdict of a step", diverged ? 1 : 0) != 0; }};
}

/// Rank 0 gets the whole report, the others only its verdict.
Report report_on(CheckResult result, const Plan& plan) {
  plan.describe(result.report);
  const auto verdict =
      static_cast<Verdict>(from_first_rank("the verdict", static_cast<std::int64_t>(result.report.verdict)));
  return is_first_rank() ? build_report(std::move(result), rank_count() > 1) : Report{.verdict = verdict};
}

Report check_programs(const Scenario& scenario, const CheckOptions& options) {
  const Plan plan(scenario, options);
  const NormChoice norms(plan.options());
  const bool same_bits = !scenario.other_program && options.left.dtype == options.right.dtype &&
                         options.left.kernels == options.right.kernels &&
                         options.left.matmul_precision == options.right.matmul_precision;
  Pairing pairing = pairing_for(plan, options, same_bits ? Sharing::first_state : Sharing::until_divergence);
  pairing.one_program = !scenario.other_program;
  // A program that reads values on the host can feed its own rounding back in as constants.
  pairing.look_under_noise =
      !pairing.one_program || options.left.mode == Mode::graph || options.right.mode == Mode::graph;
  // While the sides have the same bits one snapshot serves both, and an eager side's costs nothing.
  const bool lean_left = options.left.mode == Mode::graph && options.right.mode == Mode::eager;
  const auto left = program_run(scenario.program, plan, {.side = options.left, .lean = lean_left}, Other::ranks);
  const auto right =
      program_run(pairing.one_program ? scenario.program : scenario.other_program, plan,
                  {.side = options.right, .lean = !lean_left}, Other::ranks, same_bits ? left.get() : nullptr);
  return report_on(check_runs(*left, *right, pairing), plan);
}

Report check_against_single(const Scenario& scenario, const CheckOptions& options) {
  if (rank_count() == 1)
    throw Error("a comparison with a single process needs several ranks: build with MPI, and start with mpirun -n 2");
  const Plan plan(scenario, options);
  const NormChoice norms(plan.options());
  RanksRun left(scenario.program, plan, {options.left}, Other::itself_in_one_process);
  std::unique_ptr<Run> right = std::make_unique<MirrorRun>();
  if (is_first_rank()) {
    const Alone alone;
    right = std::make_unique<ProgramRun>(scenario.program, plan, ProgramOptions{.side = options.left});
  }
  Pairing pairing = pairing_for(plan, options, Sharing::until_divergence);
  pairing.one_program = true;
  return report_on(check_runs(left, *right, pairing), plan);
}

Report check_against_record(const Scenario& scenario, const CheckOptions& options) {
  if (!options.checkpoint.empty())
    throw Error("a record supplies the first state, so a checkpoint cannot be used with it");
  const Record record(options.record);
  if (record.header().follows)
    throw Error(
        text(printable(options.record.string()), ": its steps began from another record's states, so follow that one"));
  const Plan plan = plan_for(record, scenario, options);
  const NormChoice norms(plan.options());
  Pairing pairing = pairing_for(plan, options, Sharing::always);
  pairing.leader = Which::right;
  pairing.ignore.insert(pairing.ignore.end(), record.header().ignore.begin(), record.header().ignore.end());
  RecordRun right(record, record.start(), plan.renames());
  CheckResult result =
      check_runs(*program_run(scenario.program, plan, {.side = options.left}, Other::record), right, pairing);
  if (options.steps > plan.steps()) result.diagnosis.notes.emplace_back(note::EndsFirst{Which::right, record.last()});
  return report_on(std::move(result), plan);
}

std::int64_t record_steps(const Scenario& scenario, const std::filesystem::path& folder, const CheckOptions& options) {
  const Plan plan(scenario, options);
  const NormChoice norms(plan.options());
  const auto program = program_run(scenario.program, plan, {.side = options.left, .lean = true}, Other::record);
  const std::unique_ptr<Run> writer =
      is_first_rank() ? std::make_unique<RecordWriter>(folder, scenario.name, *program) : std::make_unique<MirrorRun>();
  return step_runs(*program, *writer, pairing_for(plan, options, Sharing::first_state));
}

/// Gives `work` the scenario as this job has it. Layers make their variables on first use, so a run fails at the first
/// that its checkpoint does not fit; the error then lists them all.
template <class Work>
auto run_scenario(Scenario scenario, const CheckOptions& options, const Work& work) {
  scenario.options = with_rank_options(scenario.options);
  try {
    return work(scenario);
  } catch (const Error&) {
    if (options.checkpoint.empty() || !options.record.empty()) throw;
    const Alone alone;
    const Plan unloaded(scenario, {.seed = options.seed, .set = options.set, .data = options.data});
    ProgramRun spare(scenario.program, unloaded, {options.left});
    spare.step({});
    Plan(scenario, options).refuse_other_shapes(spare.model());
    throw;
  }
}

}  // namespace

Report check(const Scenario& scenario, const CheckOptions& options) {
  const auto kind = options.against_single   ? check_against_single
                    : options.record.empty() ? check_programs
                                             : check_against_record;
  return run_scenario(scenario, options, [&](const Scenario& own) { return kind(own, options); });
}

Report check(const ProgramFactory& program, const Batches& batches, const CheckOptions& options) {
  return check(program, {}, batches, options);
}

Report check(const ProgramFactory& left, const ProgramFactory& right, const Batches& batches,
             const CheckOptions& options) {
  const auto data = [&](const DataRequest& /*request*/) { return Data{batches}; };
  return check(Scenario{.data = data, .program = left, .other_program = right}, options);
}

std::int64_t record(const Scenario& scenario, const std::filesystem::path& folder, const CheckOptions& options) {
  if (!options.record.empty()) throw Error("a run that is being recorded cannot follow another record");
  return run_scenario(scenario, options, [&](const Scenario& own) { return record_steps(own, folder, options); });
}

Report compare(const std::filesystem::path& left, const std::filesystem::path& right, const CompareOptions& options) {
  const Both<Record> records{Record(left), Record(right)};
  const std::int64_t start = std::max(records.left.start(), records.right.start());
  const std::int64_t last = std::min(records.left.last(), records.right.last());
  if (start >= last)
    throw Error(text("nothing to compare: ", printable(left.string()), " and ", printable(right.string()),
                     " have no step in common"));
  CompareOptions all = options;
  for (const Which side : both_sides)
    all.ignore.insert(all.ignore.end(), records[side].header().ignore.begin(), records[side].header().ignore.end());

  const Which leader = records.left.header().follows ? Which::right : Which::left;
  const Record& follower = records[opposite(leader)];
  RecordRun first(records[leader], start, {}, options.strict);
  SecondRecordRun second(follower, first, start, last, all);
  const Pairing pairing{.sharing = follower.header().follows ? Sharing::always : Sharing::nothing,
                        .leader = leader,
                        .steps = last - start,
                        .ignore = all.ignore,
                        .require = options.require,
                        .progress = options.progress};
  CheckResult result = leader == Which::left ? check_runs(first, second, pairing) : check_runs(second, first, pairing);
  if (records.left.last() != records.right.last())
    result.diagnosis.notes.emplace_back(
        note::EndsFirst{records.left.last() == last ? Which::left : Which::right, last});
  result.report.scenario = records[leader].header().scenario;
  result.report.data = "the records' batches";
  for (const auto& [name, value] : records[leader].header().options)
    result.report.options.add({name, value, "", INT64_MIN});
  return build_report(std::move(result));
}

}  // namespace lockstep::parity
