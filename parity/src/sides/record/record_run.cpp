#include "sides/record/record_run.hpp"

#include <algorithm>

#include "compare/bounds.hpp"
#include "lockstep/detail/files.hpp"
#include "lockstep/detail/log.hpp"
#include "lockstep/detail/text.hpp"
#include "sides/record/declared/diagnosis.hpp"

namespace lockstep::parity {
namespace {

using detail::printable;
using detail::text;

/// Each setting of an optimizer that is tried goes through all earlier gradients, which are held in memory meanwhile.
constexpr std::int64_t most_earlier_steps = 100;
constexpr double most_earlier_values = 1e8;
/// What the recorder replaced by less than this was only rounded otherwise.
constexpr double replaced_by_rounding = 1e-5;

void log_refusal(const Error& error) { detail::log_info(text("the records' scenario cannot be used: ", error.what())); }

}  // namespace

Plan plan_for(const Record& record, Scenario scenario, CheckOptions options) {
  // Another program's options mean nothing here, unless they are all this scenario's too.
  const auto is_ours = [&](const auto& entry) {
    return std::ranges::count(scenario.options.all(), entry.first, &Option::name) > 0;
  };
  if (record.header().scenario == scenario.name || std::ranges::all_of(record.header().options, is_ours))
    scenario.options = record.options_for(scenario.options);
  scenario.data = [&](const DataRequest& /*request*/) {
    return Data{[&](std::int64_t step) { return record.read(step).batch(); }, "the record's batches"};
  };
  const std::int64_t available = record.last() - record.start();
  options.steps = std::min(options.steps.value_or(available), available);
  options.seed = record.header().seed.value_or(options.seed);
  return {scenario, options};
}

RecordRun::RecordRun(const Record& record, std::int64_t start, Renames renames, bool strict)
    : record_(record),
      renames_(std::move(renames)),
      strict_(strict),
      start_(start),
      step_(start),
      file_(record.read(start, renames_)),
      state_(shared_state(file_.values)),
      only_gradients_(start == 0 && only(state_, Group::opt).empty()) {}

std::optional<Turn> RecordRun::step(const Cue& /*cue*/) {
  if (step_ == record_.last()) return std::nullopt;
  const RecordHeader& header = record_.header();
  Turn turn{.step = step_ + 1, .record = record_.folder().string(), .conditions = header.conditions};
  // Counters say where in the run this is. At the beginning a rate is the program's own: another one is a fault.
  for (const auto& [key, value] : step_ == start_ ? file_.values : Values()) {
    const bool counter = key.group == Group::random || key.group == Group::control;
    if (counter && (start_ > 0 || !is_floating(value.dtype()))) turn.counters.emplace(key, value);
  }
  file_ = record_.read(++step_, renames_);
  turn.batch = file_.batch();
  turn.after = file_.values;
  turn.before = std::exchange(state_, shared_state(turn.after));
  turn.precision = {dtype_of(turn.after), header.half_ulp, header.weight_half_ulp};
  if (only(turn.after, Group::grad).empty() || !only(turn.before, Group::opt).empty()) only_gradients_ = false;
  return turn;
}

/// Layer outputs are in the order of their calls, or else of their file, and come before all else but the batch.
FlowOrder RecordRun::order(const Turn& turn) const {
  FlowOrder order = Run::order(turn);
  std::vector<Key> keys;
  for (const declared::LayerCall& call : declared::read_declarations(file_.metadata).layers)
    keys.push_back(call.output.value_or(Key()));
  keys.insert(keys.end(), file_.keys.begin(), file_.keys.end());
  std::int64_t rank = -std::ssize(keys);
  for (const Key& key : keys) {
    if (key.group == Group::input) order.results.emplace(key, 2 * -std::ssize(keys));
    if (key.group != Group::output) continue;
    order.results.emplace(key, rank);
    order.layers.emplace(layer_of(key), rank++);
  }
  return order;
}

void RecordRun::inspect(const Turn& /*turn*/, Comparison& comparison, Diagnosis& /*diagnosis*/) {
  for (const auto& [key, relative] : declared::read_replacements(file_.metadata)) {
    replaced_.keys.insert(key);
    replaced_.relative = std::max(replaced_.relative, relative);
    if (strict_ && relative > replaced_by_rounding) comparison.condemn(key, {Remark::Kind::replaced, relative});
  }
}

Conventions RecordRun::conventions(Tolerance& tolerance) const {
  std::map<std::int64_t, Values> earlier;
  const auto gradients_of = [&](std::int64_t step) {
    const auto [place, first] = earlier.try_emplace(step);
    if (first) place->second = only(record_.read(step, renames_).values, Group::grad);
    return place->second;
  };
  double values = 0;
  for (const auto& [key, gradient] : tolerance.gradients()) values += static_cast<double>(gradient.count() * step_);
  const bool has_history = only_gradients_ && step_ <= most_earlier_steps && values <= most_earlier_values;
  return find_conventions(tolerance, has_history ? EarlierGradients(gradients_of) : nullptr);
}

void RecordRun::explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) {
  const Turn& other = tolerance.step()[opposite(side)];
  if (!other.record.empty() || other.replayer == nullptr || !diagnosis.findings.empty()) return;
  Conventions found = conventions(tolerance);
  diagnosis.findings = std::move(found.findings);
  diagnosis.complete = found.fits && std::ranges::all_of(comparison.gaps(), &Gap::on_both_sides);
}

void RecordRun::finish(Which side, Diagnosis& diagnosis) {
  replaced_.side = side;
  if (!replaced_.keys.empty()) diagnosis.notes.emplace_back(replaced_);
}

SecondRecordRun::SecondRecordRun(const Record& record, const RecordRun& first, std::int64_t start, std::int64_t last,
                                 const CompareOptions& options)
    : RecordRun(record, start, {}, options.strict),
      first_(first),
      ignore_(options.ignore),
      start_(start),
      follows_(record.header().follows) {
  const RecordHeader& leader = first.record().header();
  if (!options.noise.empty()) {
    third_.emplace(options.noise);
    if (third_->start() > start || third_->last() < last || dtype_of(third_->read(start + 1).values) != DType::f64)
      throw Error(text(printable(options.noise.string()), ": to show the noise, it must hold steps ", start + 1, " to ",
                       last, " in f64"));
  }
  if (!leader.conditions.empty() && leader.conditions == record.header().conditions) return;
  if (const std::optional<Key> key = state_apart(first.state(), state());
      key && (!follows_ || start == first.record().start())) {
    throw Error(text("nothing to compare: ", printable(first.record().folder().string()), " and ",
                     printable(record.folder().string()), " do not start from the same state; they differ in ",
                     printable(to_string(*key))));
  }
  const auto scenario = std::ranges::find(options.scenarios, leader.scenario, &Scenario::name);
  if (third_ || scenario == options.scenarios.end()) return;
  const Side side{Mode::eager, dtype_of(record.read(start + 1).values)};
  try {
    scenario_.emplace(scenario->program, plan_.emplace(plan_for(first.record(), *scenario, {})),
                      ProgramOptions{side, true});
  } catch (const Error& error) {
    log_refusal(error);
  }
}

std::optional<Key> SecondRecordRun::state_apart(const Values& other, const Values& own) const {
  const Comparison states(other, own,
                          [&](const Key& key) { return key.group != Group::opt && !matches(ignore_, key); });
  const bool in_f64 = dtype_of(other) == DType::f64 && dtype_of(own) == DType::f64;
  for (const Gap& gap : states.gaps()) {
    if (gap.excusable && (in_f64 ? excess_in_f64(gap) > 0.01 : gap.rms > 32 * ulp * gap.magnitude)) return gap.key;
  }
  return std::nullopt;
}

bool SecondRecordRun::follow_with_scenario(const Turn& led) {
  try {
    scenario_turn_ = *scenario_->step({&led, true, true});
  } catch (const Error& error) {
    log_refusal(error);
    return false;
  }
  const Values weights = only(led.after, Group::param);
  return !weights.empty() && std::ranges::all_of(weights, [&](const auto& entry) {
    const Tensor* own = find(scenario_turn_.after, entry.first);
    return own != nullptr && own->shape() == entry.second.shape();
  });
}

std::optional<Turn> SecondRecordRun::step(const Cue& cue) {
  std::optional<Turn> turn = RecordRun::step(cue);
  if (!turn) return turn;
  turn->parted = !follows_ && turn->step > start_ + 1 && state_apart(cue.other->before, turn->before);
  if (third_ && !turn->parted) turn->exact = third_->read(turn->step).values;
  if (scenario_ && (turn->parted || !follow_with_scenario(*cue.other))) scenario_.reset();
  if (!scenario_) return turn;
  turn->replayer = scenario_turn_.replayer;
  turn->make_trace = [this](const Turn& /*own*/) { return scenario_turn_.trace(); };
  return turn;
}

void SecondRecordRun::compare_conventions(const StepPair& step, Diagnosis& diagnosis) const {
  // By setting and layer. A record that has no finding there has the scenario's value.
  std::map<std::tuple<Convention::Kind, std::string_view, std::string>, std::size_t> places;
  diagnosis.complete = true;
  for (const Which side : both_sides) {
    Turn recorded = step[side];
    recorded.replayer = nullptr;
    if (step.left.precision.dtype != step.right.precision.dtype) recorded.precision.dtype = DType::f32;
    Tolerance tolerance({scenario_turn_, recorded, Which::right, true, false, step.selection});
    const Conventions found = first_.conventions(tolerance);
    diagnosis.complete = diagnosis.complete && found.fits;
    for (const Finding& finding : found.findings) {
      const auto& [kind, attribute, values] = std::get<Convention>(finding.what);
      const auto [place, first] = places.try_emplace({kind, attribute, finding.site}, diagnosis.findings.size());
      if (first) {
        diagnosis.findings.push_back(finding);
        diagnosis.findings.back().what = Convention{kind, attribute, {values.left, values.left}};
        diagnosis.findings.back().sources = {};
      }
      std::get<Convention>(diagnosis.findings[place->second].what).values[side] = values.right;
    }
  }
  std::erase_if(diagnosis.findings, [](const Finding& finding) {
    return std::get<Convention>(finding.what).values.left == std::get<Convention>(finding.what).values.right;
  });
}

void SecondRecordRun::explain(Which side, const Comparison& comparison, Tolerance& tolerance, Diagnosis& diagnosis) {
  const StepPair& step = tolerance.step();
  if (scenario_) compare_conventions(step, diagnosis);
  if (!diagnosis.findings.empty()) return;
  const auto declared_by = [&](Which which) {
    const RecordRun& run = which == side ? *this : first_;
    return declared::Side{run.record().header().framework, step[which].before, step[which].after,
                          step[step.shared ? step.leader : which].after, declared::read_declarations(run.metadata())};
  };
  declared::diagnose(declared_by(Which::left), declared_by(Which::right), comparison, diagnosis);
}

RecordWriter::RecordWriter(std::filesystem::path folder, std::string scenario, const ProgramRun& program)
    : folder_(std::move(folder)), scenario_(std::move(scenario)), program_(program) {
  prepare_record_folder(folder_);
}

std::optional<Turn> RecordWriter::step(const Cue& cue) {
  const Turn& turn = *cue.other;
  const auto write = [&](std::int64_t step, Values values) {
    std::erase_if(values, [&](const auto& entry) {
      return entry.first.group == Group::result || turn.incomparable.contains(entry.first);
    });
    write_step(folder_, step, values);
  };
  // Layers make their variables in the first step, so only now is the state before it known.
  if (!std::exchange(begun_, true)) {
    write_header(folder_, scenario_, program_.setup(), program_.fingerprint(turn));
    write(turn.step - 1, turn.before);
  }
  Values results = turn.after;
  for (const auto& [name, tensor] : turn.batch)
    results.emplace(Key{Group::input, name}, in_dtype(tensor, turn.precision.dtype));
  write(turn.step, std::move(results));
  return MirrorRun::step(cue);
}

}  // namespace lockstep::parity
